"""One run of a pod's container: the simulated engine behind the middleware that the pod carries."""

import asyncio
import os
import pkgutil
import re
import sys
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from e2e.engine.config import Config
from e2e.engine.core import Engine
from e2e.engine.truth import startup_error
from tests.cluster.clock import Process
from tests.cluster.defects import DefectiveApi

_FAILING_SECONDS = 5
_WATCHDOG_SECONDS = 3
_STARTED = "INFO Application startup complete.\n"
_FIELD = re.compile(r"metadata\.(\w+)(?:\['(.*)'\])?")


def field_of(pod, path):
    """A value of the downward API."""
    name, key = _FIELD.fullmatch(path).groups()
    value = pod["metadata"].get(name, {})
    return value if key is None else value.get(key, "")


class Container:
    """`root` is the folder that stands for its file system."""

    def __init__(self, loop, network, address, root):
        self.root, self.log = root, ""
        self.process = Process(loop, address)
        self.exit = loop.create_future()
        """The exit code, and the kubelet's reason."""
        self.requests = ServerState()
        self._network, self._middlewares = network, []

    async def start(self, argv, env, defects, load_seconds):
        """Returns whether it came to listen."""
        config = Config.read(argv, env)
        if error := startup_error(config):
            await asyncio.sleep(_FAILING_SECONDS)
            self.end(1, log=f"Traceback (most recent call last):\n{error}\n")
            return False
        await asyncio.sleep(load_seconds)
        self.engine = Engine(config)
        app = DefectiveApi(self, defects)
        with self._interpreter(argv, env):
            for path in config.flags.middleware:
                app = pkgutil.resolve_name(":".join(path.rsplit(".", 1)))(app)
                self._middlewares.append(app)
        settings = uvicorn.Config(
            app, interface="asgi3", ws="none", log_config=None, access_log=False, proxy_headers=False
        )
        settings.load()
        accept = partial(H11Protocol, settings, self.requests, {})
        self.requests.default_headers = [(k.encode(), v.encode()) for k, v in config.reply_headers]
        self._network.listeners[self.process.address] = self.process, accept
        self.log += _STARTED
        self.process.spawn(self._end_with_the_engine())
        return True

    async def _end_with_the_engine(self):
        await self.engine.died.wait()
        await asyncio.sleep(_WATCHDOG_SECONDS)
        self.end(
            0, "Completed", f"ERROR EngineCore encountered a fatal error.\n{self.engine.cause_of_death}\n"
        )

    def end(self, code, reason="Error", log=""):
        if not self.exit.done():
            self.log += log
            self.exit.set_result((code, reason))

    async def kill(self):
        self._network.listeners[self.process.address] = None
        logs = [each for each in self._middlewares if hasattr(each, "close")]
        for each in logs:
            each.close()  # A process that is killed records nothing more.
        await self.process.kill()
        for drain in (each for each in self._middlewares if each not in logs):
            for flag in vars(drain).values():
                if type(flag).__name__ == "Flag":
                    os.close(flag._file)

    @contextmanager
    def _interpreter(self, argv, env):
        """What the pod carries is imported afresh, since each container has modules of its own."""
        folders = [f"{self.root}{folder}" for folder in env.get("PYTHONPATH", "").split(":")]
        own = {"argv": ["vllm", *argv], "path": folders + sys.path}
        own["path_importer_cache"] = dict(sys.path_importer_cache)
        try:
            with patch.multiple(sys, dont_write_bytecode=True, **own), patch.object(os, "environ", env):
                yield
        finally:
            for name in [name for name in sys.modules if name.startswith("vllm_fleet_")]:
                del sys.modules[name]
