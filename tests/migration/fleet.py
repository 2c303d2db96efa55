"""A toy fleet: several toy deployments on shared nodes, a registry, and the migrations' loop.

Nothing but status and the objects passes between decisions. Every tick checks the promises that always hold.
"""

import hashlib
import itertools
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import spec
from tests.rollout.cluster import LOAD_TIME, Cluster
from vllm_fleet.api.commands import COMMAND_ANNOTATION
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.migration_status import MigrationStatus, PoolState, State
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.direction import direction_for, oldest_first
from vllm_fleet.migration.machine import decide
from vllm_fleet.migration.orders import delivery, is_delivered
from vllm_fleet.migration.patches import patched
from vllm_fleet.migration.plan import changes, image_request, plan, started_keys
from vllm_fleet.migration.redaction import restored
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.migration.state import MigrationInput
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.commands import recalled_revisions
from vllm_fleet.rollout.input import RolloutInput
from vllm_fleet.rollout.selection import draft_revision, settle_revision

# An image's name says how it behaves, as in the toy cluster. Its tag says its CUDA.
OLD, NEW, BAD = "example.com/vllm:cu12", "example.com/vllm:cu13", "example.com/garbage:cu13"
MISSING = "example.com/missing:cu13"
# A node's first letter is its pool: a has an old driver, v has V100s, and any other runs everything.
_NODES = {"a": {"cuda": "12.9", "driver": "575.57.08"}, "v": {"capability": "7.0"}}
STEPS = [{"verify": {}}, {"weight": 50}, {"pause": {"duration": "30s"}}]
MOVE = {"images": [{"from": OLD, "to": NEW}], "pools": [{"from": "a", "to": "b"}]}
PIN = {"owner": "search", "until": "2027-06-01"}
EAGER = {"extraArgs": ["--enforce-eager"]}
both_modes = pytest.mark.parametrize("mode", ["Patch", "External"])
REFUSAL = Finding(code="VLLMDeploymentRefused", message="A webhook denies it.", fix="")


class Stopped(Exception):
    """The operator has died."""


class Model(Cluster):
    """One VLLMDeployment, whose revisions are chosen, kept and pruned as the controller does."""

    def __init__(self, home, name, namespace="default", labels=None, **fields):
        rollout = {"steps": STEPS} | fields.pop("rollout", {})
        usual = {"image": OLD, "replicas": 2, "placement": {"pools": ["a"]}, "rollout": rollout}
        super().__init__({}, **usual | fields)
        self.home, self.name, self.namespace, self.labels = home, name, namespace, labels or {}
        self.uid, self.nodes, self.now, self._names = f"uid-{next(home.ids)}", home.nodes, home.now, home.ids
        self.records, self.managed_fields = {}, []
        self.spec = spec(**self.fields)
        self._seen = None

    def edit(self, **patch):
        """A merge patch."""
        if (fields := patched(self.fields, patch)) != self.fields:
            self.fields, self.spec, self.generation = fields, spec(**fields), self.generation + 1

    def command(self, action, revision=None):
        others = self.annotations
        answer = super().command(action, revision)
        self.annotations = others | self.annotations
        return answer

    @property
    def subject(self):
        identity = {"name": self.name, "namespace": self.namespace, "uid": self.uid, "labels": self.labels}
        identity["managedFields"] = self.managed_fields
        metadata = Metadata(**identity, generation=self.generation, annotations=self.annotations)
        deployment = VLLMDeployment(metadata=metadata, spec=self.spec, status=self.status)
        pods = [life.pod for life in self.lives.values()]
        return DeploymentView(
            deployment, {"kubernetes.io/metadata.name": self.namespace}, dict(self.records), pods
        )

    @property
    def digests(self):
        return {self.revisions[pod.revision].digest for pod in self.pods() if pod.serves}

    @property
    def is_rolling(self):
        return self.status.stable is not None and self.subject.is_rolling

    def wake(self):
        """Reconciles unless it is at rest and nothing that it depends on has changed."""
        wake_at = self.decision and self.decision.wake_at
        if self._facts() != self._seen or (wake_at and wake_at <= self.now):
            self.reconcile()
            self._seen = self._facts()

    def _facts(self):
        watched = self.home.pods() if self.decision and self.decision.counts_gpus else self.subject.pods
        return self.generation, self.annotations, watched, self._direction(), self._fleet()

    def _direction(self):
        return direction_for(self.subject, self.home.migrations.values())

    def _world(self):
        deployment, kept = self.subject.deployment, self.records.values()
        started = self.replica_sets.keys() | self.status.started_revisions
        draft = draft_revision(deployment, kept, started)
        if draft.pin.env is None:
            draft = replace(draft, pin=self.home.look_up(draft.image))
        wanted = settle_revision(draft, deployment, kept, PolicySpec(), self._fleet(), is_running=False)
        self.revisions[wanted.hash] = self.records[wanted.hash] = wanted
        names = {wanted.hash} | (started | recalled_revisions(deployment)) & self.records.keys()
        remembered = names | {entry.revision for entry in self.status.history}
        self.records = {name: record for name, record in self.records.items() if name in remembered}
        states = {name: self._state(name) for name in sorted(names)}
        facts = {"usage": self.home.usage(), "direction": self._direction()}
        return RolloutInput(self.now, deployment, self._fleet(), states, states[wanted.hash], **facts)

    def _fleet(self):
        return self.home.fleet

    def _blueprint(self, revision):
        self.cordoned = (frozenset(self.home.cordoned), self.revisions[revision].digest)  # The cache's key.
        return super()._blueprint(revision)

    def _schedule(self):
        self.strangers = [pod for pod in self.home.pods() if pod.name not in self.lives]
        super()._schedule()


class Fleet:
    def __init__(self, nodes, *names, **fields):
        """`nodes` maps a name to its GPUs. Each of `names` is a deployment that serves OLD on the pool a."""
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.ids = itertools.count()
        self.nodes, self.cordoned, self.strangers = dict(nodes), {}, []
        self.models, self.migrations, self.pushes = {}, {}, {}
        self.version = "v1.34.0"
        self.refuses = set()
        """The deployments that the API server lets no migration write to."""
        self.unreadable = set()
        """The deployments whose spec the operator cannot parse."""
        self.writes, self.dies_after = 0, None
        self.is_paced = True
        """False where something else starts rollouts, so that waves and maxConcurrent do not hold."""
        self.most_at_once = 0
        self._refused, self._node_work, self._fleets = {}, set(), {}
        self._seen = None
        self.add(*names, **fields)

    def __getitem__(self, name):
        return self.models[name]

    def add(self, *names, **fields):
        self.models |= {name: Model(self, name, **fields) for name in names}
        while any(self[name].status.phase != "Healthy" for name in names):
            assert all(self[name].status.phase != "Blocked" for name in names)
            self._run_models()
        return self

    def migrate(self, name="cuda13", mode="Patch", **fields):
        stamp = {"uid": f"uid-{next(self.ids)}", "creationTimestamp": self.now.isoformat()}
        metadata = {"name": name, "generation": 1, "resourceVersion": "0", **stamp}
        manifest = {"metadata": metadata, "spec": MOVE | {"specChanges": mode} | fields}
        self.migrations[name] = CUDAMigration.model_validate(manifest)
        return self

    def start(self, mode="Patch", **fields):
        """In External mode, with every patch committed."""
        self.migrate(mode=mode, **fields)
        if mode == "External":
            self.reconcile()
            self.commit()
        return self

    def commit(self):
        for member in self.status.deployments:
            if member.commit:
                self[member.name].edit(**member.patch if member.commit == "Patch" else member.revert)

    def edit(self, name="cuda13", **patch):
        migration = self.migrations[name]
        metadata = migration.metadata.model_copy(update={"generation": migration.metadata.generation + 1})
        new = MigrationSpec.model_validate(patched(migration.spec.manifest(), patch))
        self._store(name, spec=new, metadata=metadata)

    def command(self, action, name="cuda13", revision=None):
        metadata = self.migrations[name].metadata
        command = {"id": f"c{next(self.ids)}", "action": action, "revision": revision or metadata.uid}
        self.annotate(json.dumps(command), name)
        return self.migrations[name].status.last_command

    def annotate(self, text, name="cuda13"):
        metadata = self.migrations[name].metadata
        self._store(name, metadata=metadata.model_copy(update={"annotations": {COMMAND_ANNOTATION: text}}))
        self.reconcile()

    @property
    def status(self):
        return self.migrations["cuda13"].status

    @property
    def states(self):
        return {member.name: member.state for member in self.status.deployments}

    @property
    def images(self):
        """What each deployment serves, if that is one image."""
        return {name: "+".join(model.serving) for name, model in self.models.items()}

    def member(self, name):
        return next(member for member in self.status.deployments if member.name == name)

    def pool(self, name):
        return next(pool for pool in self.status.old_pools if pool.name == name)

    def pods(self):
        return [*self.strangers, *(life.pod for m in self.models.values() for life in m.lives.values())]

    def usage(self):
        usage = GpuUsage()
        for pod in self.pods():
            usage.replace(None, pod)
        return usage

    @property
    def fleet(self):
        key = (*self.nodes.items(), *self.cordoned)
        if key not in self._fleets:
            self._fleets[key] = fleet(*map(self._node, self.nodes))
        return self._fleets[key]

    def _node(self, name):
        facts = labels(pool=name[0], **_NODES.get(name[0], {}))
        return node(name, facts, self.nodes[name], unschedulable=name in self.cordoned)

    @property
    def snapshot(self):
        deployments = {model.subject.key: model.subject for model in self.models.values()}
        unreadable = {
            key: deployments.pop(key).deployment.metadata.uid
            for key in list(deployments)
            if key[1] in self.unreadable
        }
        return ClusterSnapshot(PolicySpec(), self.fleet, deployments, self.pods(), self.usage(), unreadable)

    def look_up(self, image):
        if "missing" in image or self.pushes.get(image.partition("@")[0]) == "deleted":
            return Finding(code="ImageNotFound", message=f"{image} does not exist.", fix="Push it.")
        build = hashlib.sha256(f"{image}{self.pushes.get(image)}".encode()).hexdigest()
        facts = env("12.9.1", "7.0 8.0 9.0") if "cu12" in image else env()
        return ImagePin(digest=ImageReference.parse(image).digest or f"sha256:{build}", env={"amd64": facts})

    def run(self, ticks=1):
        for _ in range(ticks):
            if self._facts() != self._seen:
                self._seen = self._facts() if self.reconcile() else None
            self._run_models()
        return self

    def _facts(self):
        """What would wake the migrations' loop."""
        models = [(m.uid, m.generation, dict(m.annotations), m.status) for m in self.models.values()]
        outside = (self.fleet, self.version, set(self.refuses), set(self.unreadable), dict(self.pushes))
        return models, dict(self.migrations), self.pods(), outside

    def until(self, holds, ticks=80):
        for _ in range(ticks):
            if self.run() and holds():
                return self
        stories = [(name, m.status.phase, m.status.message) for name, m in self.models.items()]
        stories += [(name, m.status.phase, m.status.message) for name, m in self.migrations.items()]
        raise AssertionError("\n".join(map(str, stories)))

    def until_phase(self, phase, reason=None, name="cuda13"):
        def holds():
            status = self.migrations[name].status
            return status.phase == phase and reason in (None, status.reason)

        return self.until(holds)

    def until_halfway(self, name):
        return self.until(lambda: self[name].status.reason == "PauseStep")

    def outlast_keep_previous(self):
        self.now += 60 * LOAD_TIME
        return self.run(3)

    def _run_models(self):
        before = {name: sum(model.serving.values()) for name, model in self.models.items()}
        for model in self.models.values():
            model.now = self.now
            model.wake()
        self._check_pace()
        self.now += LOAD_TIME
        for name, model in self.models.items():
            assert sum(model.serving.values()) >= min(before[name], Limits.of(model.spec).floor), name
            model.now = self.now
            model._run_pods()

    def _check_pace(self):
        self.most_at_once = max(self.most_at_once, sum(model.is_rolling for model in self.models.values()))
        for migration in self.migrations.values() if self.is_paced else ():
            members = [each for each in migration.status.deployments if each.name in self.models]
            rolling = [each for each in members if self[each.name].is_rolling]
            assert len(rolling) <= migration.spec.max_concurrent
            for mover in (each for each in rolling if migration.status.course == "Forward"):
                earlier = [each.state for each in members if each.wave < mover.wave]
                assert not any(state.is_waiting or state is State.MOVING for state in earlier)

    def reconcile(self):
        """Until no migration has more to write. Returns False if the operator died first."""
        for _ in range(10):
            before = (self.writes, dict(self._refused), set(self._node_work))
            try:
                for migration in oldest_first(self.migrations.values()):
                    self._reconcile(migration.metadata.name)
            except Stopped:
                self._refused, self._node_work = {}, set()
                return False
            if before == (self.writes, self._refused, self._node_work):
                return True
        raise AssertionError(f"It never stops writing: {self.status.message}")

    def situation(self, name="cuda13"):
        migration, snapshot, items = self.migrations[name], self.snapshot, []
        if not migration.status.finished_at:
            started = started_keys(migration)
            seen = {
                subject.key: {image: self.look_up(image) for image in image_request(subject, change).images}
                for subject, change in changes(migration.spec, snapshot, started)
            }
            items = list(plan(migration.spec, snapshot, seen, started))
        others = [each for each in self.migrations.values() if each is not migration]
        self._refused = {key: why for key, why in self._refused.items() if key[1] in self.refuses}
        outcomes = (self._refused, self._node_work)
        return MigrationInput(self.now, migration, snapshot, items, others, self.version, *outcomes)

    def _reconcile(self, name):
        migration, decided = self.migrations[name], decide(self.situation(name))
        if decided != migration.status:
            self._store(name, status=MigrationStatus.model_validate_json(json.dumps(decided.manifest())))
            self._wrote()
        for member in (each for each in decided.deployments if each.order):
            self._deliver(migration, member)
        due = [pool for pool in decided.old_pools if pool.state in (PoolState.CORDONING, PoolState.REOPENING)]
        for pool in due:
            self._set_cordon(name, pool)
        self._node_work = {(pool.name, pool.state) for pool in due}

    def _deliver(self, migration, member):
        model = self.models.get(member.name)
        if model is None or member.name in self.unreadable or is_delivered(member, model.subject.deployment):
            return
        if member.name in self.refuses:
            self._refused[member.key] = REFUSAL
            return
        patch = delivery(migration.spec, restored(member, model.subject), model.subject.deployment)
        assert "spec" not in patch or migration.spec.spec_changes == "Patch"
        model.annotations = model.annotations | patch["metadata"]["annotations"]
        model.edit(**patch.get("spec", {}))
        self._wrote()

    def _set_cordon(self, migration, pool):
        for name in (name for name in self.nodes if name[0] == pool.name):
            if pool.state is PoolState.CORDONING and name not in self.cordoned:
                self.cordoned[name] = migration
                self._wrote()
            elif pool.state is PoolState.REOPENING and self.cordoned.get(name) == migration:
                del self.cordoned[name]
                self._wrote()

    def _store(self, name, **parts):
        metadata = parts.pop("metadata", self.migrations[name].metadata)
        metadata = metadata.model_copy(update={"resource_version": str(next(self.ids))})
        self.migrations[name] = self.migrations[name].model_copy(update=parts | {"metadata": metadata})

    def _wrote(self):
        self.writes += 1
        if self.dies_after and self.dies_after(self.writes):
            raise Stopped


def pair(**fields):
    """Two deployments, x and y, and room for both on either pool."""
    return Fleet({"a1": 4, "b1": 4}, "x", "y", **fields)


def override(name, **patch):
    return {"namespace": "default", "name": name, "spec": patch}


def wave(**match):
    return {"selector": {"matchLabels": match}}


def single(**fields):
    return Fleet({"a1": 4, "b1": 4}, "x", **fields)
