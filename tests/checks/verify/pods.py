"""Simulated engines on a virtual clock, reached over TCP in memory."""

import asyncio
import json
from functools import partial
from itertools import count

import aiohttp
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from e2e.engine.app import Api
from e2e.engine.asgi import json_response, read_body
from e2e.engine.config import Config
from e2e.engine.core import Engine
from e2e.engine.generation import Sampling
from tests.cluster.clock import Process
from tests.cluster.network import Connector, Network
from vllm_fleet.api.rollout import Thresholds, Verify
from vllm_fleet.checks.verify import verify
from vllm_fleet.checks.verify.reference import record_reference
from vllm_fleet.clients.vllm.endpoint import Endpoint

H100 = {"product": "NVIDIA H100", "driver": "580.65.06", "capability": "9.0"}
UNTIMED = Verify(skip=["Benchmark"])


def error(status, message):
    return json_response({"error": {"message": message, "code": status}}, status)


class Pod:
    """`intercept(path, request)` may answer in the engine's place, and `edit` may change a JSON reply too."""

    def __init__(self, endpoint, config):
        self.endpoint, self.engine, self.requests = endpoint, Engine(config), []
        self.intercept = self.edit = lambda *_: None
        self._api = Api(self.engine)

    async def __call__(self, scope, receive, send):
        body = await read_body(receive)
        request, unread = json.loads(body or "{}"), [{"body": body}]
        self.requests.append(request)

        async def receive_again():
            return unread.pop() if unread else await receive()

        async def send_edited(message):
            if message["type"] == "http.response.start":
                message["headers"] = message["headers"][:1]  # Its length may change.
            elif message["body"].startswith(b"{"):
                reply = json.loads(message["body"])
                self.edit(scope["path"], request, reply)
                message["body"] = json.dumps(reply).encode()
            await send(message)

        if response := self.intercept(scope["path"], request):
            await response.send_to(send)
        else:
            await self._api(scope, receive_again, send_edited)

    async def serve_client(self, tokens):
        await self.engine.complete(self.engine.accept([5, 6, 7, 8], Sampling(tokens, ignore_eos=True)))


class Pods:
    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self.network, self.all = Network(self._loop), []
        self._operator, self._numbers = Process(self._loop, "192.0.2.1"), count(2)

    def start(self, *flags, model="org/model", served="chat", version="0.33.0", gpu=None, pod=None, **knobs):
        number = next(self._numbers)
        env = {"LAB_GPU": json.dumps(H100 | (gpu or {})), "LAB_BUILD": json.dumps({"vllm": version})}
        env |= {f"LAB_{name.upper()}": str(value) for name, value in ({"seed": number} | knobs).items()}
        address = f"192.0.2.{number}"
        facts = {"load_seconds": 12.0, "node": f"node-{number}"} | (pod or {})
        config = Config.read(["serve", model, "--served-model-name", *served.split(), *flags], env)
        started = Pod(Endpoint(f"pod-{number}", f"http://{address}:8000", **facts), config)
        started.address = address
        settings = uvicorn.Config(started, interface="asgi3", ws="none", log_config=None, access_log=False)
        settings.load()
        accept = partial(H11Protocol, settings, ServerState(), {})
        self.network.listeners[address] = Process(self._loop, address), accept
        self.all.append(started)
        return started

    def old(self, *flags, version="0.32.0", **more):
        return self.start(*flags, version=version, **more)

    async def verify(self, target, stable, **given):
        """The checks by name. It leaves the benchmark out unless given options."""
        defaults = {"options": UNTIMED, "thresholds": Thresholds(), "prompts": None, "same_model": True}
        sides = {"target": target.endpoint, "stable": stable and stable.endpoint}
        return {check.name: check for check in await self._call(verify, **sides, **defaults | given)}

    async def reference(self, pod):
        return await self._call(record_reference, endpoint=pod.endpoint)

    async def _call(self, function, **arguments):
        async def in_session():
            async with aiohttp.ClientSession(connector=Connector(limit=0)) as session:
                return await function(session, **arguments)

        return await self._operator.spawn(in_session())


def verdict(checks):
    """The name and result of the check that decides the step, or "Pass" if it goes on."""
    for result in ("Fail", "Error", "Inconclusive"):
        for check in checks.values():
            if check.result == result:
                return check.name, result
    return "Pass"
