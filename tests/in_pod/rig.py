"""Middleware around a scripted server, in virtual time and with no sockets."""

import asyncio
import functools
import inspect
import json
import random
from contextlib import nullcontext

from tests.cluster.clock import VirtualLoop
from vllm_fleet.api.names import POD_HEADER, REQUEST_LOG_PATH
from vllm_fleet.in_pod.request_log.middleware import RequestLog
from vllm_fleet.manifests.drain import copy_setting
from vllm_fleet.rollout.analysis.request_log import Page

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PROMPT = {"model": "chat", "messages": [{"role": "user", "content": "a private question"}]}
STREAM = PROMPT | {"stream": True}
SSE, JSON = "text/event-stream; charset=utf-8", "application/json"
DONE = b"data: [DONE]\n\n"
HANG = 1e6


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=lambda: VirtualLoop(0)) as runner:
            runner.run(test(*args, **kwargs))

    del run.__wrapped__
    run.__signature__ = inspect.signature(test)
    return run


def encoded(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def event(document):
    return b"data: " + encoded(document) + b"\n\n"


def delta(finish=None, index=0, **fields):
    return event({"choices": [{"index": index, "delta": fields, "logprobs": None, "finish_reason": finish}]})


def answer(*steps, status=200, kind=SSE, **headers):
    """A number waits for so many seconds, bytes are sent, and an exception is raised."""
    named = {"content-type": kind} | {name.replace("_", "-"): value for name, value in headers.items()}
    start = {"status": status, "headers": [(name.encode(), value.encode()) for name, value in named.items()]}
    begins = (
        0 if kind == SSE else next(i for i, step in enumerate(steps) if not isinstance(step, int | float))
    )
    return [*steps[:begins], start, *steps[begins:]]


def whole(document, status=200, after=0):
    return answer(after, encoded(document), status=status, kind=JSON)


GOOD = answer(delta(role="assistant", content=""), 0.5, delta(content="a secret"), 1, delta("stop"), DONE)
BAD_REQUEST = whole({"error": {"message": "a private question", "code": 400}}, 400)


class Server:
    """Like vLLM, it checks the key before it reads the body, and stops when its client hangs up."""

    def __init__(self, key):
        self.key, self.script, self.health = key, GOOD, 200
        self.seen, self.working = [], 0

    async def __call__(self, scope, receive, send):
        headers = dict(scope["headers"])
        if scope["path"] == "/health":
            return await play(whole({}, self.health), send)
        if (
            self.key
            and scope["path"].startswith("/v1")
            and headers.get(b"authorization") != b"Bearer " + self.key.encode()
        ):
            return await play(whole({"error": "Unauthorized"}, 401), send)
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        self.seen.append((scope["path"], headers, body))
        self.working += 1
        tasks = [asyncio.ensure_future(each) for each in (play(self.script, send), receive())]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self.working -= 1
        for task in pending:
            task.cancel()
        for task in done:
            task.result()
        return None


async def play(script, send):
    for step in script:
        match step:
            case dict():
                await send({"type": "http.response.start", **step})
            case bytes():
                await send({"type": "http.response.body", "body": step, "more_body": True})
            case Exception():
                raise step
            case _ if step:
                await asyncio.sleep(step)
    await send({"type": "http.response.body"})


class Process:
    """One API server process of a pod."""

    def __init__(self, root, name, network, key, flags, environ):
        self.files, self.run, self.name = root / name / "pod", root / name / "run", name
        self.files.mkdir(parents=True, exist_ok=True)
        self.run.mkdir(exist_ok=True)
        self.uid, self.server = f"uid-{name}", Server(key)
        self.write(uid=self.uid, traffic="serving")
        self.app = network[name] = RequestLog(
            lambda *call: self.server(*call),
            files=self.files,
            run=self.run,
            argv=["vllm", "serve", "org/model", "--served-model-name", "chat", *flags],
            environ={"VLLM_API_KEY": key or "", **environ},
            clock=asyncio.get_running_loop().time,
            random=network.random.randbytes,
            connect=network.connect,
        )

    def write(self, **files):
        for name, text in files.items():
            (self.files / name).write_text(text)

    def copy(self, mode, *peers, **more):
        self.write(copy=copy_setting(mode, [(peer.name, peer.uid) for peer in peers], **more))

    async def ask(self, body=STREAM, path=CHAT, patience=HANG * 2, headers=(), **scope):
        """Returns the status and the body that the client got."""
        body, sent = body if isinstance(body, bytes) else encoded(body), []
        parts = [(body[len(body) // 2 :], False), (body[: len(body) // 2], True)]

        async def receive():
            if parts:
                return dict(zip(("body", "more_body"), parts.pop(), strict=True), type="http.request")
            await asyncio.sleep(patience)
            return {"type": "http.disconnect"}

        async def send(message):
            sent.append(message)

        pairs = [(name.encode(), value.encode()) for name, value in dict(headers).items()]
        usual = {"type": "http", "method": "POST", "path": path, "headers": pairs, "client": ("client", 1)}
        await self.app(usual | scope, receive, send)
        return sent and sent[0]["status"], b"".join(each.get("body", b"") for each in sent)

    async def start(self, *args, **kwargs):
        """Returns once the server has the request."""
        task = asyncio.ensure_future(self.ask(*args, **kwargs))
        await asyncio.sleep(0.001)
        return task

    async def read_log(self, after=0):
        query = f"after={after}".encode()
        return await self.ask(
            b"", REQUEST_LOG_PATH, headers={POD_HEADER: self.uid}, method="GET", query_string=query
        )

    async def page(self, after=0):
        status, body = await self.read_log(after)
        assert status == 200
        return Page.model_validate_json(body)

    async def records(self):
        """After every copy has ended."""
        await asyncio.sleep(1000)
        found = []
        while (page := await self.page(found[-1].number if found else 0)).requests:
            found += page.requests
        assert page.open == []
        return found

    async def record(self, script, *args, **kwargs):
        self.server.script = script
        await self.ask(*args, **kwargs)
        return (await self.records())[-1]


class Network(dict):
    """The middleware at each address."""

    def __init__(self, root):
        self._root, self._started, self.random = root, [], random.Random(0)

    def connect(self, ip):
        return nullcontext(self[ip])

    def start(self, name="old", *flags, key=None, **environ):
        self._started.append(Process(self._root, name, self, key, flags, environ))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.app.close()
