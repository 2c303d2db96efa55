"""Plays a row: an install, clients, a new image, and the row's events."""

import gc
import re
from collections import Counter
from contextlib import contextmanager
from string import ascii_lowercase

from tests.cluster.api import merged
from tests.cluster.clients import MODEL
from tests.cluster.kubelet import Traits
from tests.cluster.objects import REVISION, TRAFFIC, is_ready, is_terminating, label
from tests.cluster.resource import Resource
from tests.cluster.serving import ServingSimulation
from tests.cluster.simulation import EPOCH
from tests.promotion import released
from tests.promotion.row import HELD, PROMOTED, ROLLED_BACK, Node

KEY_SECRET = "api-key"
FIRST_KEY = "the-first-key"

_HISTORY_SECONDS = 120
_LONGEST_SECONDS = 4 * 3600


class Scene:
    def __init__(self, stage, row):
        self.stage, self.row, self.api = stage, row, stage.api

    @property
    def status(self):
        return self.chat.status

    @property
    def rollout(self):
        rollout = self.status.get("rollout", {})
        return {} if rollout.get("revision") == self.old_revision else rollout

    @property
    def outcome(self):
        """None while the rollout is under way."""
        if self.status["phase"] == "RolledBack" or self.rollout.get("failure"):
            return ROLLED_BACK
        return PROMOTED if self.status["stable"]["revision"] != self.old_revision else None

    @property
    def reason(self):
        return next(each["reason"] for each in self.status["conditions"] if each["type"] == "Ready")

    @property
    def serving(self):
        """The revision of each pod that takes traffic."""
        pods = filter(is_ready, self.api.list("Pod"))
        return [label(pod, REVISION) for pod in pods if label(pod, TRAFFIC) == "serving"]

    def account(self):
        """What happened, for whoever reads a failed test."""
        changes, lines, last = self.api.history["VLLMDeployment"], [], None
        for change in changes:
            status = change.object.get("status", {})
            now = status.get("phase"), status.get("rollout", {}).get("step"), status.get("message", "")
            if (gist := re.sub(r"[\d.]+", "", str(now[2])), *now[:2]) != last:
                lines.append("{:6.0f} s  {} at step {}: {}".format(change.at - changes[0].at, *now))
            last = gist, *now[:2]
        lines += (" | ".join(map(str, check.values())) for check in self.rollout.get("checks", ()))
        answers = Counter((each.revision, each.problem or "whole") for each in self.stage.clients.answers)
        return "\n".join([*lines, f"The old revision is {self.old_revision}. Clients got: {dict(answers)}"])

    def sandboxes(self, *, new):
        """Those of one revision's pods, oldest first, including the pods that have gone."""
        every = self.stage.kubelet.sandboxes.values()
        return [each for each in every if (label(each.pod, REVISION) != self.old_revision) == new]

    def running(self, *, new):
        present = [pod["metadata"]["uid"] for pod in self.api.list("Pod") if not is_terminating(pod)]
        return [each for each in self.sandboxes(new=new) if each.pod["metadata"]["uid"] in present]

    def run(self, seconds):
        self.stage.run(seconds)
        gc.collect(0)

    def play(self):
        self._prepare()
        self._install()
        self.old_revision = self.status["stable"]["revision"]
        for client in self.row.clients:
            self.stage.clients.add(client)
        if "target" not in self.status:
            self.run(_HISTORY_SECONDS)
            if self.row.before:
                self.row.before(self)
            self.chat.edit(**{"image": self.stage.new_image} | self.row.new.spec)
        for event in self.row.events:
            self._wait(lambda event=event: event.when(self))
            assert event.when(self), f"The moment for an event never came: {self.status['message']}"
            self.run(event.after)
            event.action(self)
        self._wait(lambda: self.outcome)
        self.run(self.row.afterwards)
        return self.outcome or HELD

    def _prepare(self):
        stage, row = self.stage, self.row
        stage.set_secret(KEY_SECRET, key=FIRST_KEY)
        for name, gpus in zip(ascii_lowercase, row.gpus, strict=False):
            stage.add_node(name, "r580", gpus=gpus, card=row.nodes.get(name, Node()).card)
        for image, build in ((stage.old_image, row.old), (stage.new_image, row.new)):
            stage.traits_of(image).env |= build.env
            stage.traits_of(image).defects += build.defects
        for name, node in row.nodes.items():
            stage.kubelet.traits[name] = Traits(defects=[*node.defects], gpu=node.gpu)

    def _install(self):
        stage, row = self.stage, self.row
        if row.released:
            released.restore(stage, row.released)
            spec = self.api.get("VLLMDeployment", MODEL, stage.namespace)["spec"]
        else:
            model = {"name": "Qwen/Qwen2.5-7B-Instruct", "servedName": MODEL}
            spec = merged({"image": stage.old_image, "model": model, "replicas": row.replicas}, row.old.spec)
        self.chat = Resource(stage, "VLLMDeployment", MODEL, stage.namespace, spec)
        if not row.released:
            self.chat.wait_phase("Healthy")

    def _wait(self, condition):
        """Gives up once the rollout has stood at one step for long."""
        clock = self.stage.loop.time
        deadline, step, since = clock() + _LONGEST_SECONDS, None, None
        while not condition() and clock() < deadline:
            if since is None or step != self.rollout.get("step"):
                step, since = self.rollout.get("step"), clock()
            if self.row.outcome == HELD and clock() - since > self.row.held_for:
                return
            if self.row.outcome != HELD and self.status["phase"] == "Paused":
                return
            if self.outcome == ROLLED_BACK or (self.outcome and "previous" not in self.status):
                return
            self.run(1)


@contextmanager
def played(row, seed=0):
    epoch = released.stored_at(row.released)["at"] if row.released else EPOCH
    with ServingSimulation(seed, epoch=epoch) as stage:
        scene = Scene(stage, row)
        yield scene, scene.play()
