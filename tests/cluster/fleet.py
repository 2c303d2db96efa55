"""Several VLLMDeployments in a scripted simulation, and the CUDAMigrations that move them."""

from tests.cluster.deployment import Deployment, Reconciled
from tests.cluster.scripted import NOTICE_SECONDS
from tests.manifests import samples
from vllm_fleet.api.migration_status import MigrationStatus, State
from vllm_fleet.clients.kube.errors import Forbidden
from vllm_fleet.rollout.allocation.limits import Limits

OLD, NEW, BAD = "example.com/vllm:cu12", "example.com/vllm:cu13", "example.com/garbage:cu13"
STEPS = [{"verify": {}}, {"weight": 50}, {"pause": {"duration": "30s"}}]
MOVE = {"images": [{"from": OLD, "to": NEW}], "pools": [{"from": "a", "to": "b"}]}
_KEEP_PREVIOUS_SECONDS = 1800


class Migration(Reconciled):
    status_type = MigrationStatus

    def __init__(self, cluster, name, spec):
        super().__init__(cluster, "CUDAMigration", name, None, spec)

    def _subject_of_commands(self):
        return self.metadata["uid"]


class Fleet:
    """The pool a has an old driver, v has V100s, and any other runs everything.

    A method that names no migration is about `cuda13`. The pace of each is checked after every change.
    """

    def __init__(self, cluster, nodes, *names, **spec):
        self.cluster, self.deployments, self.migrations = cluster, {}, {}
        self.refuses = set()
        """The deployments that a webhook lets no migration write to."""
        self.is_paced = True
        """False where something else starts rollouts, so that waves and maxConcurrent do not hold."""
        self.most_at_once = 0
        cluster.hardware |= {"a": {"driver": "575.57.08"}, "v": {"card": "V100"}}
        cluster.api.admit = self._admit
        cluster.on_change += [self._check_pace, self._check_floor]
        cluster.add_nodes(nodes)
        self.add(*names, **spec)

    def __getitem__(self, name):
        return self.deployments[name]

    def create(self, name, rollout=None, **spec):
        """It serves OLD on the pool a."""
        usual = {"image": OLD, "replicas": 2, "placement": {"pools": ["a"]}}
        if name in self.deployments:
            self.remove(name)
        self.deployments[name] = Deployment(
            self.cluster, name, rollout={"steps": STEPS} | (rollout or {}), **usual | spec
        )
        return self[name]

    def add(self, *names, **spec):
        for each in [self.create(name, **spec) for name in names]:
            each.until_phase("Healthy")
        return self

    def remove(self, name):
        gone = self.deployments.pop(name)
        self.cluster.excuse_loss_of(gone.children("Pod"), NOTICE_SECONDS)
        gone.delete()

    def migrate(self, name="cuda13", mode="Patch", **spec):
        self.migrations[name] = Migration(self.cluster, name, MOVE | {"specChanges": mode} | spec)
        return self

    def start(self, mode="Patch", **spec):
        """In External mode, with every patch committed."""
        self.migrate(mode=mode, **spec)
        if mode == "External":
            self.run().commit()
        return self

    def commit(self):
        for member in self.status.deployments:
            if member.commit:
                self[member.name].edit(**member.patch if member.commit == "Patch" else member.revert)

    def delete_migration(self, name="cuda13"):
        self.migrations.pop(name).delete()

    @property
    def migration(self):
        return self.migrations["cuda13"]

    def command(self, action, revision=None):
        return self.migration.command(action, revision)

    @property
    def status(self):
        return self.migration.status

    @property
    def states(self):
        return {member.name: member.state for member in self.status.deployments}

    @property
    def images(self):
        """What each deployment serves, if that is one image."""
        return {name: "+".join(each.serving) for name, each in self.deployments.items()}

    def member(self, name):
        return next(member for member in self.status.deployments if member.name == name)

    def pool(self, name):
        return next(pool for pool in self.status.old_pools if pool.name == name)

    def run(self, seconds=NOTICE_SECONDS):
        self.cluster.run(seconds)
        return self

    def until(self, holds):
        self.run().cluster.wait_for("a condition of the fleet", holds, timeout=2400)
        return self

    def until_phase(self, phase, reason=None, name="cuda13"):
        self.migrations[name].until_phase(phase, reason)
        return self

    def until_halfway(self, name):
        return self.until(lambda: self[name].status.reason == "PauseStep")

    def outlast_keep_previous(self):
        return self.run(_KEEP_PREVIOUS_SECONDS + 90)

    def _admit(self, kind, name, patch):
        if kind != "VLLMDeployment":
            return
        if name in self.refuses:
            raise Forbidden("A webhook denies it")
        modes = {each.get()["spec"]["specChanges"] for each in self.migrations.values()}
        assert "spec" not in patch or modes != {"External"}

    def _check_pace(self):
        rolling = {name for name, each in self.deployments.items() if each.is_rolling}
        self.most_at_once = max(self.most_at_once, len(rolling))
        for migration in self.migrations.values() if self.is_paced and rolling else ():
            members = [each for each in migration.status.deployments if each.name in self.deployments]
            movers = [each for each in members if each.name in rolling]
            assert len(movers) <= migration.get()["spec"].get("maxConcurrent", 1)
            for mover in movers if migration.status.course == "Forward" else ():
                earlier = [each.state for each in members if each.wave < mover.wave]
                assert not any(state.is_waiting or state is State.MOVING for state in earlier)

    def _check_floor(self):
        """Stricter than the promises, which let a rollback with no spare GPU cost one replica."""
        for name, each in self.deployments.items():
            counts = [sum(serving.values()) for serving, _ in each.trace[-2:]]
            has_dropped = counts != sorted(counts) and counts[-1] < each.fields["replicas"]
            if has_dropped and each.status.stable and not each.has_crashed:
                assert (
                    counts[-1]
                    >= Limits.of(
                        samples.spec(replicas=each.fields["replicas"], rollout=each.fields["rollout"])
                    ).floor
                ), name
