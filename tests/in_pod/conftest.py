import json
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from e2e.framework.pod_files import PodFiles
from tests.in_pod.rig import Network
from tests.simulation.conftest import RunningEngine


class Pod(PodFiles):
    """With engines and hooks on loopback."""

    def __init__(self, stack, root):
        super().__init__(root)
        self._stack = stack

    def configure(self, propagation, timeout=600):
        (self.files / "settings").write_text(json.dumps({"propagation": propagation, "timeout": timeout}))

    def serve(self, *flags, middleware=True, **env):
        ours = self.flags if middleware else ()
        return RunningEngine(self._stack, *flags, *ours, PYTHONPATH=str(self.files), **env)

    def connect(self, engine):
        return self._stack.enter_context(closing(HTTPConnection(engine.url.partition("//")[2], timeout=30)))

    def stop(self, engine, limit=600, proxies=(), **env):
        """Starts the preStop hook."""
        hook = self.container["lifecycle"]["preStop"]["exec"]["command"][1:-2]
        ports = ",".join([engine.url.rpartition(":")[2], *map(str, proxies)])
        command = [sys.executable, *hook, ports, str(limit)]
        process = self._stack.enter_context(subprocess.Popen(command, env={"PYTHONPATH": self.files, **env}))
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def pod(tmp_path):
    with ExitStack() as stack:
        yield Pod(stack, tmp_path)


@pytest.fixture
def network(tmp_path):
    with closing(Network(tmp_path)) as network:
        yield network
