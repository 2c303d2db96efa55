"""A toy cluster for the state machine: ReplicaSets, a scheduler that counts GPUs, pods and a clock.

Nothing but status and the objects passes from one decision to the next, so each is as after a restart.
"""

import itertools
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.commands import COMMAND_ANNOTATION
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.api.status import Status
from vllm_fleet.cluster.pod_failures import crash_finding
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.diagnosis.crashes import crash_of
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.manifests.routers.httproute import RouteState
from vllm_fleet.rollout.analysis import Observation
from vllm_fleet.rollout.commands import lessons_in_force, recalled_revisions
from vllm_fleet.rollout.due_checks import due_monitoring, due_verification
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.machine import decide
from vllm_fleet.rollout.nodes.exclusions import without_suspects
from vllm_fleet.rollout.state import RolloutState

GPU = "nvidia.com/gpu"
TICK = timedelta(seconds=10)
LOAD_TIME = DRAIN_TIME = 3 * TICK
STEPS = [{"verify": {}}, {"weight": 25}, {"pause": {"duration": "1m"}}, {"weight": 50}, {"pause": {}}]

_NO_ROOM = Finding(code="Unschedulable", message="No room.", fix="")
_CRASH = Finding(code="PodCrashed", message="It exited with code 1.", fix="")


@dataclass
class Life:
    pod: PodInfo
    since: datetime


class Cluster:
    """An image's name says how it behaves: crash, stuck (never ready), garbage (fails verify), or well."""

    name, namespace = "chat", "default"

    def __init__(self, nodes, **fields):
        """`nodes` maps a name to its GPUs. The name's first letter is its pool."""
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.nodes = dict(nodes)
        self.fields = {"image": "old", "replicas": 4, "rollout": {"steps": STEPS}} | fields
        self.status = Status()
        self.generation = 1
        self.annotations = {}
        self.revisions = {}
        self.replica_sets = {}
        self.lives = {}
        self.strangers = []
        self.prefetches = ()
        self.cordoned = frozenset()
        self.route = RouteState()
        self.gateway_works = True
        self.overrides = {}
        self.observe = self._nothing_new
        self.decision = None
        self.trace = []
        """After each tick: what serves by image, and how many pods there are."""
        self._names = itertools.count()
        self._blueprints = {}

    def edit(self, **fields):
        self.fields |= fields
        self.generation += 1

    def edit_rollout(self, **fields):
        self.edit(rollout=self.fields["rollout"] | fields)

    def command(self, action, revision=None):
        revision = revision or (self.status.target or self.status.stable).revision
        command = {"id": f"c{next(self._names)}", "action": action, "revision": revision}
        self.annotations = {COMMAND_ANNOTATION: json.dumps(command)}
        self.reconcile()
        return self.status.last_command

    def lose_node(self, name):
        """Its pods stay Terminating, since no kubelet is there to confirm their end."""
        del self.nodes[name]
        for pod in (pod for pod in self.pods() if pod.node == name):
            self.delete_pod(replace(pod, ready=False))

    def pods(self, image=None):
        """Those that are not terminating."""
        pods = (life.pod for life in self.lives.values() if not life.pod.terminating)
        return [pod for pod in pods if image in (None, self.image_of(pod.revision))]

    def image_of(self, revision):
        return self.revisions[revision].inputs.image

    @property
    def serving(self):
        images = [self.image_of(pod.revision) for pod in self.pods() if pod.serves]
        return {image: images.count(image) for image in sorted(set(images))}

    def run(self, ticks=1):
        for _ in range(ticks):
            self.reconcile()
            self.now += TICK
            self._run_pods()
            self.trace.append((self.serving, len(self.lives)))
        return self

    def until(self, holds, ticks=400):
        for _ in range(ticks):
            self.run()
            if holds():
                return self
        raise AssertionError(f"Stuck as {self.status.phase}: {self.status.message} {self.serving}")

    def until_phase(self, phase, reason=None):
        return self.until(lambda: self.status.phase == phase and reason in (None, self.status.reason))

    def settle(self):
        """Runs until no pod is loading or draining, and nothing has changed for a while."""
        return self.until(lambda: len(self.trace) > 8 and all(t == self.trace[-1] for t in self.trace[-8:]))

    def reconcile(self):
        """Until it has nothing more to write, as the controller is woken by its own writes."""
        for _ in range(20):
            before = (self.status, dict(self.replica_sets), self.pods(), self.route)
            self._decide_and_apply()
            if before == (self.status, self.replica_sets, self.pods(), self.route):
                return
        raise AssertionError(f"It never stops writing: {self.status.message}")

    def _nothing_new(self, _):
        weight = self.status.rollout and self.status.rollout.achieved_weight
        return Observation(RolloutState(self._world()).evidence or Evidence(), weight, None)

    def verify(self, pod):
        is_bad = "garbage" in self.image_of(pod.revision)
        return Check(name="outputs", result=Result.FAIL if is_bad else Result.PASS, target="9.9")

    def _decide_and_apply(self):
        world = self._world()
        if verification := due_verification(RolloutState(world)):
            world = replace(world, verification=[self.verify(verification.target.pods[0])])
        if monitoring := due_monitoring(RolloutState(world)):
            world = replace(world, observation=self.observe(monitoring))
        self.decision = decide(replace(world, **self.overrides))
        self.status = Status.model_validate(json.loads(json.dumps(self.decision.status.manifest())))
        assert self.status == self.decision.status
        self.replica_sets = {
            name: (want.replicas, want.initial_traffic) for name, want in self.decision.revisions.items()
        }
        for want in self.decision.revisions.values():
            for name, traffic in want.traffic.items():
                self._change(name, traffic=traffic)
        for name in sorted(self.decision.misplaced):
            self.delete_pod(self.lives[name].pod)
        if self.status.route:
            is_unchanged = self.route.weights == self.status.route.weights
            is_accepted = is_unchanged and (self.gateway_works or self.route.accepted)
            self.route = RouteState(
                self.status.route.weights, self.route.attached or is_accepted, is_accepted
            )
        self._scale()
        self._schedule()

    def _world(self):
        deployment = VLLMDeployment(
            metadata=Metadata(name="chat", generation=self.generation, annotations=self.annotations),
            spec=spec(**self.fields),
            status=self.status,
        )
        wanted = Revision(deployment.spec, pin=ImagePin(digest=DIGEST, env={"amd64": env()}))
        self.revisions[wanted.hash] = wanted
        names = {wanted.hash} | self.replica_sets.keys() | self.status.started_revisions
        names |= recalled_revisions(deployment) & self.revisions.keys()
        states = {name: without_suspects(self._state(name)) for name in sorted(names)}
        usage = GpuUsage()
        for pod in (*self.strangers, *(life.pod for life in self.lives.values())):
            usage.replace(None, pod)
        return RolloutInput(
            self.now, deployment, self._fleet(), states, states[wanted.hash], usage=usage, route=self.route
        )

    def _fleet(self):
        return fleet(
            *(
                node(name, labels(pool=name[0]), gpus, unschedulable=name in self.cordoned)
                for name, gpus in self.nodes.items()
            )
        )

    def _blueprint(self, revision):
        metadata = Metadata(name="chat", annotations=self.annotations)
        lessons = lessons_in_force(VLLMDeployment.model_construct(metadata=metadata, status=self.status))
        key = (revision, tuple(self.nodes.items()), self.cordoned, repr(lessons))
        if key not in self._blueprints:
            self._blueprints[key] = resolved(
                "chat", self.revisions[revision], PolicySpec(), self._fleet(), lessons=lessons
            )
        return self._blueprints[key]

    def _state(self, revision):
        pods = [life.pod for life in self.lives.values() if life.pod.revision == revision]
        return RevisionState(
            self._blueprint(revision),
            pods=tuple(pod for pod in pods if not pod.terminating),
            terminating=tuple(pod for pod in pods if pod.terminating),
            scale=self.replica_sets.get(revision, (None,))[0],
            prefetches=self.prefetches,
        )

    def _change(self, name, **changes):
        self.lives[name].pod = replace(self.lives[name].pod, **changes)

    def delete_pod(self, pod):
        self.lives[pod.name] = Life(replace(pod, terminating=True), self.now)
        if pod.node is None:
            del self.lives[pod.name]

    def _scale(self):
        for revision, inputs in ((name, revision.inputs) for name, revision in self.revisions.items()):
            replicas, traffic = self.replica_sets.get(revision, (0, None))
            pods = [pod for pod in self.pods() if pod.revision == revision]
            pods.sort(key=lambda pod: (pod.node is not None, pod.ready, int(pod.traffic.value[1])))
            for pod in pods[: max(len(pods) - replicas, 0)]:
                self.delete_pod(pod)
            for _ in range(replicas - len(pods)):
                name, gpus = f"pod-{next(self._names):04}", ((GPU, inputs.gpus.count),)
                owner = {"namespace": self.namespace, "deployment": self.name}
                stamp = self._blueprint(revision).affinity_stamp
                pod = PodInfo(
                    name, devices=gpus, revision=revision, traffic=traffic, affinity_stamp=stamp, **owner
                )
                self.lives[name] = Life(pod, self.now)

    def _schedule(self):
        for pod in (pod for pod in self.pods() if pod.node is None):
            free = dict(self.nodes)
            for other in (*self.strangers, *(life.pod for life in self.lives.values())):
                if other.node in free:
                    free[other.node] -= other.devices[0][1]
            eligible = [
                n for group in self._blueprint(pod.revision).groups if group.eligible for n in group.nodes
            ]
            best = max(eligible, key=free.get, default=None)
            if best and free[best] >= pod.devices[0][1]:
                self.lives[pod.name] = Life(replace(pod, node=best, failure=None), self.now)
            else:
                self._change(pod.name, failure=_NO_ROOM)

    def _run_pods(self):
        for name, life in list(self.lives.items()):
            pod, age, image = life.pod, self.now - life.since, self.image_of(life.pod.revision)
            if pod.terminating:
                if age >= DRAIN_TIME and pod.node in self.nodes:
                    del self.lives[name]
            elif pod.node and "crash" in image:
                self._change(name, restarts=pod.restarts + 1, is_down_again=pod.restarts > 0, failure=_CRASH)
            elif pod.node and "stuck" not in image and not pod.failure:
                self._change(name, ready=age >= LOAD_TIME)
        self._scale()
        self._schedule()

    def blip(self, pod):
        self._change(pod.name, ready=False)

    def exit_with(self, pod, error):
        crash = crash_of({"name": "vllm", "state": {"terminated": {"exitCode": 1, "message": error}}})
        self._change(
            pod.name,
            ready=False,
            restarts=pod.restarts + 1,
            is_down_again=pod.restarts > 0,
            crash=crash,
            failure=crash_finding(pod.name, crash),
        )

    def crash(self, pod):
        self._change(pod.name, ready=False, restarts=2, is_down_again=True, failure=_CRASH)


def serving(nodes, **fields):
    """A cluster on which the image `old` is Healthy."""
    cluster = Cluster(nodes, **fields).until_phase("Healthy")
    cluster.trace.clear()
    return cluster


def stranger(on, gpus, **fields):
    return PodInfo(f"stranger-{on}", "other", on, ((GPU, gpus),), **fields)


def warm_stranger(on, gpus):
    return stranger(on, gpus, deployment="other", traffic=TrafficState.WARM)
