import json
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from tests.in_pod.rig import Network
from tests.manifests.samples import spec, template
from tests.simulation.conftest import RunningEngine
from vllm_fleet.api.rollout import Drain
from vllm_fleet.manifests.drain import with_drain
from vllm_fleet.manifests.revision import Revision

UID = "uid-of-the-pod"


class Pod:
    """The drain's volumes as the kubelet would project them, with engines and hooks on loopback."""

    def __init__(self, stack, root):
        self._stack = stack
        self.files, self.run = root / "pod", root / "run"
        self.run.mkdir()
        manifest = with_drain(template(), Drain(), Revision(spec()))
        (self._container,) = manifest["spec"]["containers"]
        fields = manifest["metadata"]["annotations"] | {
            "vllmfleet.io/traffic": "serving",
            "metadata.uid": UID,
        }
        (volume,) = (each["downwardAPI"] for each in manifest["spec"]["volumes"] if "downwardAPI" in each)
        for item in volume["items"]:
            file = self.files / item["path"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(fields.get(re.sub(".*'(.*)'.*", r"\1", item["fieldRef"]["fieldPath"]), ""))

    def configure(self, propagation, timeout=600):
        (self.files / "settings").write_text(json.dumps({"propagation": propagation, "timeout": timeout}))

    def serve(self, *flags, middleware=True, **env):
        ours = self._container["args"][-4:] if middleware else ()
        return RunningEngine(self._stack, *flags, *ours, PYTHONPATH=str(self.files), **env)

    def connect(self, engine):
        return self._stack.enter_context(closing(HTTPConnection(engine.url.partition("//")[2], timeout=30)))

    def stop(self, engine, limit=600, **env):
        """Starts the preStop hook."""
        hook = self._container["lifecycle"]["preStop"]["exec"]["command"][1:-2]
        command = [sys.executable, *hook, engine.url.rpartition(":")[2], str(limit)]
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
