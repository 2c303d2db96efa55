"""A kubelet whose pods run: with an address, volumes, Secrets, restarts and logs."""

import asyncio
import base64
import json
import math
import random
import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from e2e.lab.nodes import HARDWARE_ANNOTATION
from tests.cluster.clock import Process
from tests.cluster.container import Container, field_of
from tests.cluster.kubernetes import LOAD_SECONDS
from tests.cluster.objects import is_terminating, name_of

_PROPAGATION_SECONDS = 15
_LONGEST_BACK_OFF = 300


@dataclass
class Traits:
    """What an image or a node brings to its containers, unseen by the spec."""

    env: dict = field(default_factory=dict)
    defects: list = field(default_factory=list)
    gpu: dict = field(default_factory=dict)


class Kubelet:
    def __init__(self, api, loop, network, folder):
        self.api, self.loop, self.network, self.folder = api, loop, network, folder
        self.traits = defaultdict(Traits)
        """By an image's digest, or a node's name."""
        self.load_seconds = LOAD_SECONDS
        self.volume_seconds = 2
        """How long a change to a pod takes to reach its downward API volume."""
        self.sandboxes = {}
        """By pod name, including those that have ended."""
        self.process = Process(loop, None)

    def sync(self, pods):
        live = {name_of(pod): pod for pod in pods if "nodeName" in pod["spec"]}
        for name, pod in live.items():
            if name not in self.sandboxes:
                self.sandboxes[name] = Sandbox(self, pod, f"10.0.0.{len(self.sandboxes) + 1}")
        for name, sandbox in self.sandboxes.items():
            sandbox.sync(live.get(name))

    def log(self, pod, previous):
        containers = self.sandboxes[pod].containers
        return containers[-2 if previous and not containers[-1].exit.done() else -1].log

    async def stop(self):
        await self.process.kill()


class Sandbox:
    def __init__(self, kubelet, pod, address):
        self.pod, self.address, self.containers = pod, address, []
        self._kubelet, self._api, self._stopping = kubelet, kubelet.api, None
        self._status = {"name": "vllm", "imageID": self._spec["image"]}
        self._ready = {}
        self._life = kubelet.process.spawn(self._live())

    @property
    def container(self):
        return self.containers[-1]

    @property
    def is_ready(self):
        return self._status.get("ready", False)

    def sync(self, pod):
        if pod is None:
            self._life.cancel()
            return
        if pod["metadata"] != self.pod["metadata"]:
            self._kubelet.loop.call_later(self._kubelet.volume_seconds, self._project, pod)
        self.pod = pod
        if is_terminating(pod) and not self._stopping:
            self._stopping = self._kubelet.process.spawn(self._stop())

    def set_ready(self, ready):
        if self._ready.get("status") != str(ready):
            self._ready = {"type": "Ready", "status": str(ready), "lastTransitionTime": self._api.timestamp()}
        self._report(conditions=[self._ready], ready=ready)

    async def _live(self):
        listeners = self._kubelet.network.listeners
        try:
            for restarts in count():
                listeners[self.address] = None
                ended = await self._run_once(restarts)
                if self._stopping:
                    return
                self._status |= {"state": {"terminated": ended}}
                self.set_ready(False)
                await asyncio.sleep(1)
                self._status |= {"lastState": {"terminated": ended}}
                if restarts:
                    self._report(state={"waiting": {"reason": "CrashLoopBackOff"}})
                    await asyncio.sleep(min(5 * 2**restarts, _LONGEST_BACK_OFF))
        finally:
            del listeners[self.address]

    async def _run_once(self, restarts):
        kubelet, started = self._kubelet, self._api.timestamp()
        container = Container(kubelet.loop, kubelet.network, self.address, self._root(restarts))
        self.containers.append(container)
        self._mount()
        self._status |= {"restartCount": restarts, "state": {"running": {"startedAt": started}}}
        self.set_ready(False)
        traits = kubelet.traits[self._spec["image"].partition("@")[2]], kubelet.traits[self.node]
        argv = [self._spec["command"][-1], *self._spec["args"]]
        env = traits[0].env | traits[1].env | self._env()

        def defects():
            return (defect for each in traits for defect in each.defects)

        try:
            if await container.process.spawn(container.start(argv, env, defects, kubelet.load_seconds)):
                self.set_ready(True)
            code, reason = await asyncio.shield(container.exit)
            # Before the process is ended: one that is killed writes nothing more, and holds no lock.
            shutil.copytree(container.root, self._root(restarts + 1))
        finally:
            await container.kill()
        times = {"startedAt": started, "finishedAt": self._api.timestamp()}
        return {"exitCode": code, "reason": reason, "message": container.log, **times}

    async def _stop(self):
        """As the preStop hook, which sleeps and so cannot run here."""
        grace = self.pod["metadata"]["deletionGracePeriodSeconds"]
        if self.is_ready:
            await asyncio.sleep(min(_PROPAGATION_SECONDS, grace))
            for _ in range(math.ceil(grace - _PROPAGATION_SECONDS)):
                if not self.container.requests.tasks:
                    break
                await asyncio.sleep(1)
        self._life.cancel()
        if self._api.get("Pod", *self._key):
            self._api.delete("Pod", *self._key, grace=0)

    @property
    def node(self):
        return self.pod["spec"]["nodeName"]

    @property
    def _spec(self):
        return self.pod["spec"]["containers"][0]

    @property
    def _key(self):
        return name_of(self.pod), self.pod["metadata"]["namespace"]

    def _root(self, restarts):
        return self._kubelet.folder / name_of(self.pod) / str(restarts)

    def _report(self, conditions=None, **status):
        self._status |= status
        if self._api.get("Pod", *self._key):
            running = {"phase": "Running", "podIP": self.address, "containerStatuses": [{**self._status}]}
            running |= {"conditions": conditions} if conditions else {}
            self._api.patch("Pod", *self._key, {"status": running})

    def _env(self):
        hardware = self._api.get("Node", self.node)["metadata"]["annotations"][HARDWARE_ANNOTATION]
        gpu = json.loads(hardware) | self._kubelet.traits[self.node].gpu
        env = {"LAB_GPU": json.dumps(gpu), "LAB_SEED": str(random.getrandbits(32))}
        for variable in self._spec["env"]:
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    encoded = self._api.get("Secret", name, self._key[1])["data"][key]
                    env[variable["name"]] = base64.b64decode(encoded).decode()
                case {"fieldRef": {"fieldPath": path}}:
                    env[variable["name"]] = field_of(self.pod, path)
                case _:
                    env[variable["name"]] = variable.get("value", "")
        return env

    def _mounts(self):
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        for mount in self._spec["volumeMounts"]:
            yield self.container.root / mount["mountPath"].lstrip("/"), volumes[mount["name"]]

    def _mount(self):
        for folder, _ in self._mounts():
            folder.mkdir(parents=True, exist_ok=True)
        self._project(self.pod)

    def _project(self, pod):
        if self._life.done():
            return
        for folder, volume in self._mounts():
            for item in volume.get("downwardAPI", {}).get("items", ()):
                path, text = folder / item["path"], field_of(pod, item["fieldRef"]["fieldPath"])
                if not path.exists() or path.read_text() != text:
                    path.parent.mkdir(exist_ok=True)
                    # A new file takes the old one's place, as on a real kubelet.
                    (fresh := path.with_name("..new")).write_text(text)
                    fresh.replace(path)
