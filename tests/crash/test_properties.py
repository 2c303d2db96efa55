"""Whatever users and the cluster do, in any order, the promises hold and the deployment settles."""

import json
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from e2e.lab.nodes import POOL_LABEL
from tests.cluster import backup
from tests.cluster.kubernetes import FAULT
from tests.cluster.objects import GPU, REVISION, TRAFFIC, is_closed, is_ready, label, name_of, selects
from tests.cluster.simulation import NEW_IMAGE, OLD_IMAGE, Simulation
from tests.crash import stories

LONGEST_LAG = 8
# The news of a loss lags, and then the controller may die after each of its writes.
LONGEST_SILENCE = 3 * LONGEST_LAG
WATCHED = (
    "VLLMDeployment",
    "Pod",
    "ReplicaSet",
    "ControllerRevision",
    "Service",
    "HTTPRoute",
    "Node",
    "ResourceQuota",
)
QUOTAS = (f"requests.{GPU}", "pods")
STEPS = [
    [stories.VERIFY, {"weight": 50}],
    [{"weight": 25}, {"pause": {"duration": "20s"}}, {"weight": 75}],
    [{"weight": 50}, {"pause": {}}],
]

pauses = st.sampled_from([30, 0, 1, 6, 21, 120])
drivers = st.sampled_from(["580.65.06", stories.OLD_DRIVER, "535.104.05"])


class Operations(RuleBasedStateMachine):
    """The simulation checks the promises itself, after every write."""

    def __init__(self):
        super().__init__()
        self.stage = Simulation().__enter__()
        self.api, self.chat, self.nodes, self.has_failed = self.stage.api, None, 0, False

    @initialize(
        replicas=st.sampled_from([2, 3, 4, 1]),
        spare=st.sampled_from([4, 0, 1, 2]),
        unavailable=st.integers(0, 1),
        steps=st.sampled_from(STEPS),
        keep=st.sampled_from(["5s", "5m"]),
        by_gateway=st.booleans(),
        lagging=st.sets(st.sampled_from(WATCHED)),
    )
    def install(self, replicas, spare, unavailable, steps, keep, by_gateway, lagging):
        self._add_node("580.65.06", replicas)
        self._add_node("580.65.06", spare)
        rollout = {"steps": steps, "maxUnavailable": unavailable, "keepPrevious": keep}
        traffic = self.stage.gateway_traffic if by_gateway else {}
        self.chat = stories.deploy(self.stage, replicas=replicas, rollout=rollout, traffic=traffic)
        self.chat.wait_phase("Healthy")
        self.api.lag.update(dict.fromkeys(lagging, LONGEST_LAG))

    @rule(
        image=st.sampled_from([NEW_IMAGE, OLD_IMAGE, "example.com/vllm:missing"]),
        fault=st.sampled_from([None, None, "crash", "garbage"]),
        pause=pauses,
    )
    def change_the_build(self, image, fault, pause):
        self.chat.edit(image=image, env=[{"name": FAULT, "value": fault}] if fault else None)
        self._run(pause)

    @rule(seed=st.integers(0, 2), pause=pauses)
    def change_a_setting(self, seed, pause):
        self.chat.edit(engine={"extraArgs": [f"--seed={seed}"]})
        self._run(pause)

    @rule(steps=st.sampled_from(STEPS), paused=st.booleans(), unavailable=st.integers(0, 1), pause=pauses)
    def edit_the_rollout(self, steps, paused, unavailable, pause):
        self.chat.edit(rollout={"steps": steps, "paused": paused, "maxUnavailable": unavailable})
        self._run(pause)

    @rule(replicas=st.sampled_from([3, 1, 2, 4, 5, 0]), pause=pauses)
    def scale(self, replicas, pause):
        self.chat.edit(replicas=replicas)
        self._run(pause)

    @precondition(lambda self: "rollout" in self.chat.status)
    @rule(action=st.sampled_from(["abort", "promote", "promoteFull", "pause", "retry"]), pause=pauses)
    def command(self, action, pause):
        self.chat.command(action, self.chat.status["rollout"]["revision"])
        self._run(pause)

    @rule(which=st.integers(0, 9), pause=pauses)
    def roll_back(self, which, pause):
        promoted = [entry for entry in self.chat.status["history"] if entry["outcome"] == "Promoted"]
        self.chat.command("rollBack", promoted[which % len(promoted)]["revision"])
        self._run(pause)

    @rule(driver=drivers, gpus=st.integers(1, 2), pause=pauses)
    def add_a_node(self, driver, gpus, pause):
        self._add_node(driver, gpus)
        self._run(pause)

    @precondition(lambda self: self.api.list("Node"))
    @rule(which=st.integers(0, 9), pause=pauses)
    def lose_a_node(self, which, pause):
        nodes = self.api.list("Node")
        self.stage.lose_node(name_of(nodes[which % len(nodes)]), noticed_within=LONGEST_LAG + 1)
        self._run(pause)

    @rule(gpus=st.sampled_from([4, 1]), pause=st.sampled_from([120, 30, 60]))
    def move_to_a_new_pool(self, gpus, pause):
        pool = f"pool-{self.nodes}"
        self._add_node("580.65.06", gpus, pool)
        self.chat.edit(image=NEW_IMAGE, placement={"pools": [pool]})
        self._run(pause)

    @precondition(lambda self: self.api.list("Node"))
    @rule(which=st.integers(0, 9), pause=pauses)
    def lose_a_pool(self, which, pause):
        nodes = self.api.list("Node")[::-1]
        pool = label(nodes[which % len(nodes)], POOL_LABEL)
        for node in (each for each in nodes if label(each, POOL_LABEL) == pool):
            self.stage.lose_node(name_of(node), noticed_within=LONGEST_LAG + 1)
        self._run(pause)

    @rule(keeps_pods=st.booleans(), pause=pauses)
    def restore_from_a_backup(self, keeps_pods, pause):
        """The operator runs throughout. What was promoted or rolled back last must stay so."""
        self.has_failed = True
        self.stage.wait_for("a checkpoint of the history", self._has_a_checkpoint, timeout=60)
        last, saved = self.chat.status["history"][-1], backup.back_up(self.api, self.chat.get())
        if keeps_pods:
            backup.orphan(self.api, saved)
        else:
            backup.lose(self.stage, self.chat.get())
        backup.restore(self.api, saved)
        self.stage.wait_for("a status", lambda: self.chat.status, timeout=60)
        assert last in self.chat.status.get("history", ())
        self._run(pause)

    @rule(resource=st.sampled_from(QUOTAS), spare=st.sampled_from([1, 0, 2, -1]), pause=pauses)
    def set_a_quota(self, resource, spare, pause):
        self.stage.set_quota({resource: max(self.chat.get()["spec"]["replicas"] + spare, 0)})
        self._run(pause)

    @precondition(lambda self: self.api.list("Node"))
    @rule(
        which=st.integers(0, 9), taint=st.sampled_from([None, "ToBeDeletedByClusterAutoscaler"]), pause=pauses
    )
    def drain_a_node(self, which, taint, pause):
        nodes = self.api.list("Node")
        self.stage.drain(name_of(nodes[which % len(nodes)]), taint, noticed_within=LONGEST_LAG + 1)
        self._run(pause)

    @precondition(lambda self: self._closed_nodes())
    @rule(pause=pauses)
    def give_up_a_drain(self, pause):
        self.stage.reopen(self._closed_nodes()[0])
        self._run(pause)

    @rule(kind=st.sampled_from(WATCHED), seconds=st.sampled_from([LONGEST_LAG, 2, 0]))
    def let_a_watch_lag(self, kind, seconds):
        self.api.lag[kind] = seconds

    @rule(every=st.integers(1, 7))
    def keep_crashing(self, every):
        self.stage.is_fatal = lambda write: write % every == 0

    def teardown(self):
        try:
            if self.chat and not self.has_failed:
                self._settle()
        finally:
            self.stage.close()

    def _settle(self):
        """With spare GPUs, quota for one more pod and a spec that can run, it must come to serve that."""
        # As the command line does, wait for the answer to a command. A late rollBack would undo this edit.
        self.stage.run(60)
        self._add_node("580.65.06", 16)
        replicas = max(self.chat.get()["spec"]["replicas"], 1)
        if self.api.list("ResourceQuota"):
            self.stage.set_quota(dict.fromkeys(QUOTAS, replicas + 1))
        rollout = {"steps": STEPS[0], "paused": False, "keepPrevious": "5s"}
        env = [{"name": "LAST", "value": "1"}]
        self.chat.edit(image=NEW_IMAGE, env=env, rollout=rollout, replicas=replicas, placement=None)
        self.chat.wait_phase("Healthy")
        self.stage.run(120)
        self.stage.assert_idle()
        assert not any(map(self.stage.pods_on, self._closed_nodes()))
        stable = self.chat.status["stable"]
        pods = Counter((label(p, REVISION), label(p, TRAFFIC), is_ready(p)) for p in self.api.list("Pod"))
        assert (stable["image"], pods) == (NEW_IMAGE, {(stable["revision"], "serving", True): replicas})
        assert len(self.api.list("ReplicaSet")) == len(self.api.list("PodDisruptionBudget")) == 1

    def _closed_nodes(self):
        return [name_of(node) for node in self.api.list("Node") if is_closed(node)]

    def _has_a_checkpoint(self):
        records = (each["metadata"]["annotations"] for each in self.api.list("ControllerRevision"))
        checkpoints = (json.loads(each.get("vllmfleet.io/checkpoint", "{}")) for each in records)
        return any(each.get("history") == self.chat.status["history"] for each in checkpoints)

    def _is_needlessly_silent(self):
        """Whether requests go nowhere, while a pod of the stable revision or a warm one is ready."""
        ready, status = list(filter(is_ready, self.api.list("Pod"))), self.chat.status
        proven = {status[role]["revision"] for role in ("stable", "previous") if role in status}
        routed = (
            backend["name"]
            for route in self.api.list("HTTPRoute")
            for backend in route["spec"]["rules"][0]["backendRefs"]
        )
        services = (self.api.get("Service", name, self.stage.namespace) for name in ("chat", *routed))
        is_answered = all(each and any(selects(each, pod) for pod in ready) for each in services)
        is_wanted = self.chat.get()["spec"]["replicas"] > 0
        return is_wanted and not is_answered and any(label(pod, REVISION) in proven for pod in ready)

    def _add_node(self, driver, gpus, pool=None):
        self.nodes += 1
        if gpus:
            self.stage.add_node(f"node-{self.nodes}", pool or f"r{driver[:3]}", driver, gpus)

    def _run(self, seconds):
        self.has_failed = True
        self.stage.run(seconds)
        self.stage.wait_for("2: an answer", lambda: not self._is_needlessly_silent(), LONGEST_SILENCE)
        self.has_failed = False


def explore(machine, **options):
    lenient = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(machine, settings=settings(report_multiple_bugs=False, **lenient, **options))


def test_the_promises_hold_in_a_few_fixed_histories():
    explore(Operations, max_examples=2, stateful_step_count=8, derandomize=True)


@pytest.mark.slow
def test_the_promises_hold_in_many_histories():
    """Seeded, so that a failure repeats. HISTORY_SEED picks other histories."""
    seeded = seed(int(os.environ.get("HISTORY_SEED", 0)))(lambda: Operations())
    explore(seeded, max_examples=60, stateful_step_count=20)
