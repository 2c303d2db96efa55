"""One node's fault is not the build's."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.compat.samples import fleet, labels, node
from tests.rollout.cluster import Cluster
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.compat.affinity.selectors import HOSTNAME
from vllm_fleet.diagnosis.crashes import crash_of

ERROR_802 = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
STEPS = [{"verify": {}}, {"weight": 50}]


class Uneven(Cluster):
    """On a node with x in its name, the image `new` dies with `error`, or without one is found slow."""

    error = None

    def _fleet(self):
        return fleet(
            *(
                node(name, labels() | {HOSTNAME: name}, gpus, unschedulable=name in self.cordoned)
                for name, gpus in self.nodes.items()
            )
        )

    def verify(self, pod):
        if "x" not in pod.node:
            return Check(name="benchmarkThroughput", result=Result.PASS)
        return Check(name="benchmarkThroughput", result=Result.FAIL, message="It is slow.", node=pod.node)

    def _run_pods(self):
        super()._run_pods()
        for pod in self.pods("new"):
            if self.error and "x" in (pod.node or ""):
                self.exit_with(pod, self.error)


def upgrading(nodes, error=None, replicas=1, **fields):
    """The scheduler picks the node with the most free GPUs."""
    cluster = Uneven({"o": replicas}, replicas=replicas, rollout={"steps": STEPS}, **fields)
    cluster.until_phase("Healthy").nodes |= nodes
    cluster.error = error
    cluster.edit(image="new")
    return cluster.run()


def nodes_of(cluster, image):
    return sorted(pod.node for pod in cluster.pods(image))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ERROR_802, "FabricManagerNotReady"),
        ("CUDA error: uncorrectable ECC error encountered", "GPUHardwareFault"),
        ("RuntimeError: No CUDA GPUs are available", "NoGPUVisible"),
        ("Segmentation fault", "PodCrashed"),
        (None, "NodeSuspected"),
    ],
)
def test_a_build_that_fails_on_one_node_is_promoted_on_another(error, cause):
    cluster = upgrading({"x": 8, "good": 1}, error).until_phase("Healthy")

    assert nodes_of(cluster, "new") == ["good"]
    assert [(lesson.node, lesson.cause) for lesson in cluster.status.learned] == [("x", cause)]
    assert all(sum(serving.values()) >= 1 for serving, _ in cluster.trace[4:])


@pytest.mark.parametrize(
    ("error", "reason"), [("Segmentation fault", "PodCrashed"), (None, "VerificationFailed")]
)
def test_a_build_that_fails_on_a_second_node_is_rolled_back_and_both_are_named(error, reason):
    cluster = upgrading({"x1": 8, "x2": 4, "good": 1}, error).until_phase("RolledBack", reason)

    assert "on node x2, after a failure on x1" in cluster.status.message
    assert cluster.run().status.learned is None


def test_a_slow_canary_waits_for_room_on_another_node():
    cluster = upgrading({"x": 1}).until_phase("Blocked", "NotEnoughGPUs").run(400)

    assert "whether this is the build's fault: benchmarkThroughput: It is slow." in cluster.status.message
    assert (cluster.serving, nodes_of(cluster, "new")) == ({"old": 1}, [None])

    cluster.nodes["good"] = 1
    assert nodes_of(cluster.until_phase("Healthy"), "new") == ["good"]


def test_a_canary_that_crashes_for_no_known_cause_waits_for_room_on_another_node():
    cluster = upgrading({"x": 1}, "Segmentation fault").until_phase("Blocked", "NotEnoughGPUs").run(400)

    assert "whether this is the build's fault" in cluster.status.message
    assert (cluster.serving, nodes_of(cluster, "new")) == ({"old": 1}, [None])

    cluster.nodes["good"] = 1
    assert nodes_of(cluster.until_phase("Healthy"), "new") == ["good"]


def test_a_slow_canary_is_rolled_back_if_it_can_run_on_no_other_node():
    cluster = upgrading({"x": 1})
    cluster.cordoned = frozenset({"o"})

    assert "on node x." in cluster.until_phase("RolledBack", "VerificationFailed").status.message


def test_a_cause_that_no_node_cures_is_not_tried_twice():
    cluster = upgrading({"x": 8, "good": 1}, "error: unrecognized arguments: --fast")

    assert "on node x." in cluster.until_phase("RolledBack", "UnrecognizedArguments").status.message


def test_faulty_nodes_never_condemn_a_build_however_many_or_long():
    cluster = upgrading({"x1": 8, "x2": 4}, ERROR_802).run(400)

    assert cluster.status.phase == "Blocked"
    assert cluster.serving == {"old": 1}

    cluster.nodes["good"] = 16
    assert nodes_of(cluster.until_phase("Healthy"), "new") == ["good"]


def test_a_rollout_that_needs_the_faulty_node_names_it_and_tries_it_again_later():
    cluster = upgrading({"x": 2, "good": 1}, ERROR_802, replicas=2)
    cluster.cordoned = frozenset({"o"})
    cluster.until_phase("Blocked", "NotEnoughGPUs")
    assert "kept off x (FabricManagerNotReady)" in cluster.status.message

    cluster.error, cluster.verify = None, lambda pod: Check(name="smoke", result=Result.PASS)

    assert nodes_of(cluster.until_phase("Healthy"), "new") == ["good", "x"]


def test_a_lesson_about_one_node_lapses():
    cluster = upgrading({"x": 8, "good": 1}, ERROR_802).until_phase("Healthy")
    pods = cluster.pods("new")

    cluster.now += timedelta(minutes=30)

    assert (cluster.run(2).status.learned, cluster.pods("new")) == (None, pods)


def test_the_stable_revision_gets_a_suspected_node_back_when_it_has_no_other():
    cluster = upgrading({"x": 8, "good": 1}).until_phase("Healthy")

    cluster.lose_node("good")
    cluster.lose_node("o")

    assert nodes_of(cluster.run(10), "new") == ["x"]


def test_a_reboot_under_the_canary_repeats_the_step():
    cluster = upgrading({"good": 1})
    ended = {"exitCode": 255, "reason": "Unknown", "finishedAt": cluster.now.isoformat()}
    reboot = crash_of({"name": "vllm", "restartCount": 1, "lastState": {"terminated": ended}})
    [canary] = cluster.pods("new")
    cluster.lives[canary.name].pod = replace(canary, last_crash=reboot, restarts=1)
    results = iter([Result.FAIL])
    cluster.verify = lambda pod: Check(name="smoke", result=next(results, Result.PASS))

    assert cluster.until_phase("Healthy").serving == {"new": 1}
    assert any("Node good failed" in check.message for check in cluster.status.rollout.checks)
