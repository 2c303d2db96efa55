"""Clients that go through the Service or the Gateway, and count what they got."""

import asyncio
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import orjson

from tests.cluster.clock import Process
from tests.cluster.objects import REVISION, is_ready, label, selects

MODEL = "chat"
TICKET = "ticket"
"""In every client's prompt, and in none of the operator's."""

_WORDS = ("refund", "order", "late", "parcel", "invoice", "broken", "please", "address", "change", "when")
_INSTRUCTIONS = "You answer the customers of a small shop, kindly and in few words."


def text(draw, words=12):
    about = " ".join(draw.choices(_WORDS, k=draw.randint(words // 2, 3 * words // 2)))
    return f"{TICKET} {draw.getrandbits(32)}: {about}"


def chat(words=12, tokens=8, **fields):
    def request(draw):
        messages = [
            {"role": "system", "content": _INSTRUCTIONS},
            {"role": "user", "content": text(draw, words)},
        ]
        length = {"max_tokens": draw.randint(tokens // 2, 3 * tokens // 2), "ignore_eos": True}
        return "/v1/chat/completions", {"messages": messages, "stream": True, **length, **fields}

    return request


_SHORT_CHAT = chat()


def post(path, field, **fields):
    return lambda draw: (path, {field: text(draw), **fields})


@dataclass(frozen=True)
class Client:
    request: Callable = _SHORT_CHAT
    """Draws a path and a body."""
    rate: float | Callable = 0.5
    """Arrivals a second, or that as a function of the seconds since the client began."""
    burst: int = 1
    """The requests of each arrival."""
    patience: float = 60
    key: str | Callable | None = None
    """Its API key, or that as a function of the pod that it calls."""
    is_at_fault: bool = False
    """Whether its requests would fail on any build."""


@dataclass(frozen=True)
class Answer:
    at: float
    revision: str | None
    """None if no pod was there to take the request."""
    problem: str | None


class Clients:
    def __init__(self, api, loop, namespace, seed):
        self.answers = []
        """Those of clients that are not at fault."""
        self._api, self._loop, self._namespace, self._seed = api, loop, namespace, seed
        self._processes, self._proxies = [], {}
        self.is_proxy_broken = False
        """Whether a Service that leads to any port but vLLM's gets no request through."""

    def add(self, client):
        number = len(self._processes) + 1
        self._processes.append(process := Process(self._loop, f"10.1.0.{number}"))
        process.spawn(self._keep_asking(client, random.Random(f"{self._seed} {number}")))

    async def stop(self):
        for process in (*self._processes, *self._proxies.values()):
            await process.kill()

    async def _keep_asking(self, client, draw):
        began = self._loop.time()
        while True:
            # A Poisson process whose rate may change from one second to the next.
            rate = client.rate(self._loop.time() - began) if callable(client.rate) else client.rate
            wait = draw.expovariate(rate) if rate else 1
            await asyncio.sleep(min(wait, 1))
            for _ in range(client.burst if wait < 1 else 0):
                pod, has_proxy = self._route(draw)
                caller = self._proxy_in(pod) if pod and has_proxy else Process.current()
                caller.spawn(self._ask(client, pod, *client.request(draw)))

    def _proxy_in(self, pod):
        """It calls vLLM from the pod's own address."""
        address = pod["status"]["podIP"]
        return self._proxies.setdefault(address, Process(self._loop, address))

    def _route(self, draw):
        api, service = self._api, MODEL
        for route in api.list("HTTPRoute", self._namespace):
            backends = route["spec"]["rules"][0]["backendRefs"]
            service = draw.choices(backends, [each["weight"] for each in backends])[0]["name"]
        entrance = api.get("Service", service, self._namespace)
        has_proxy = entrance and entrance["spec"]["ports"][0]["targetPort"] != "http"
        if has_proxy and self.is_proxy_broken:
            return None, has_proxy
        pods = [pod for pod in api.list("Pod") if entrance and selects(entrance, pod) and is_ready(pod)]
        return draw.choice(pods) if pods else None, has_proxy

    async def _ask(self, client, pod, path, body):
        try:
            async with asyncio.timeout(client.patience):
                problem = _problem(await _exchange(client, pod, path, body)) if pod else "no endpoint"
        except OSError as error:
            problem = type(error).__name__
        if not client.is_at_fault:
            self.answers.append(Answer(self._loop.time(), pod and label(pod, REVISION), problem))


async def _exchange(client, pod, path, body):
    """In HTTP/1.0, whose replies come without chunks and end with the connection."""
    content = orjson.dumps({"model": MODEL} | body)
    head = [f"POST {path} HTTP/1.0", "Content-Type: application/json", f"Content-Length: {len(content)}"]
    if key := client.key(pod) if callable(client.key) else client.key:
        head.append(f"Authorization: Bearer {key}")
    reader, writer = await asyncio.open_connection(pod["status"]["podIP"], 8000)
    with closing(writer):
        writer.write("\r\n".join([*head, "", ""]).encode() + content)
        return await reader.read()


def _problem(reply):
    head, _, body = reply.partition(b"\r\n\r\n")
    if (status := head[9:12].decode()) != "200":
        return f"HTTP {status}" if status else "no reply"
    events = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")]
    documents = list(map(orjson.loads, events if b"text/event-stream" in head else [body]))
    if any("error" in each for each in documents):
        return "error event"
    if any(each.get("data") or each.get("results") for each in documents):
        return None
    choices = [choice for each in documents for choice in each.get("choices", ())]
    if not any(choice.get("finish_reason") in ("stop", "length", "tool_calls") for choice in choices):
        return "cut"
    parts = (choice.get("delta") or choice.get("message") or choice for choice in choices)
    return None if any(p.get("content") or p.get("text") or p.get("tool_calls") for p in parts) else "empty"
