import random
from dataclasses import replace
from itertools import product

import pytest

from tests.compat.samples import GKE_POOL, fleet, image, labels, node
from tests.rollout.cluster import Cluster
from vllm_fleet.api.lessons import Lesson
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.exclusions import avoiding, class_labels, with_exclusions
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.placement import PodRequirements, evaluate_nodes
from vllm_fleet.rollout.nodes.exclusions import MAX_LESSONS

TOO_OLD = "RuntimeError: The NVIDIA driver on your system is too old."
WHILE_SERVING = '"POST /v1/completions HTTP/1.1" 200 OK\nOutOfResources: out of resource: shared memory'
CARD = "karpenter.k8s.aws/instance-gpu-name"


class Mislabelled(Cluster):
    """Pools differ in driver. On a node with x in its name, the image `new` dies with `error`."""

    error = TOO_OLD

    def _fleet(self):
        described = {name: labels(driver=f"580.{ord(name[0])}.01", pool=name[0]) for name in self.nodes}
        return fleet(*(node(name, described[name], gpus) for name, gpus in self.nodes.items()))

    def _run_pods(self):
        super()._run_pods()
        for pod in self.pods("new"):
            if "x" in (pod.node or ""):
                self.exit_with(pod, self.error)


class Fickle(Mislabelled):
    """Crashes only while it has an error."""

    error = None

    def _run_pods(self):
        (Mislabelled if self.error else Cluster)._run_pods(self)


def upgrading(nodes, error=TOO_OLD):
    """The old image has no part in the lesson, so it runs in a pool of its own."""
    cluster = Mislabelled({"o": 1} | nodes, replicas=1, placement={"pools": ["o"]}).until_phase("Healthy")
    cluster.error = error
    cluster.edit(image="new", placement={"pools": sorted({name[0] for name in nodes})}, rollout={"steps": []})
    return cluster


def test_a_rollout_goes_on_in_another_class_and_retry_forgets_without_disturbing_it():
    cluster = upgrading({"ax": 8, "b": 1}).run().until_phase("Healthy")
    pods = cluster.pods("new")

    assert [pod.node for pod in pods] == ["b"]
    assert [(lesson.node, lesson.cause) for lesson in cluster.status.learned] == [("ax", "DriverTooOld")]
    assert next(pool.verdict for pool in cluster.status.pools if pool.name == "a") == "Incompatible"

    assert cluster.command("retry").accepted
    assert (cluster.run(3).status.learned, cluster.pods("new")) == (None, pods)
    assert not cluster.command("retry").accepted


def test_with_no_class_left_it_rolls_back_with_the_cause_the_line_and_the_fix():
    cluster = upgrading({"ax": 8}).until_phase("RolledBack", "DriverTooOld")

    assert TOO_OLD in cluster.status.history[-1].message
    assert "newer driver" in cluster.status.rollout.checks[0].message
    assert cluster.settle().command("retry").accepted
    assert (cluster.status.phase, cluster.status.learned) == ("Progressing", None)


def test_a_crash_that_is_not_the_nodes_fault_teaches_nothing():
    cluster = upgrading({"ax": 8, "b": 1}, "CUDA out of memory").until_phase("RolledBack", "OutOfGPUMemory")

    assert cluster.status.learned is None


def test_a_lesson_about_settings_spares_the_next_revision():
    cluster = upgrading({"ax": 8}, "Bfloat16 is only supported on GPUs").until_phase("RolledBack")
    assert cluster.status.pools[0].eligible_nodes == 0

    cluster.edit(engine={"dtype": "float16"})
    cluster.reconcile()

    assert cluster.status.pools[0].eligible_nodes == 1


def test_nothing_is_learned_against_a_class_where_the_image_loads_or_serves():
    cluster = Mislabelled({"ax": 1, "a": 1}, image="new", replicas=2)

    assert [cluster.run().status.learned for _ in range(8)] == [None] * 8
    assert cluster.serving == {"new": 1}


@pytest.mark.parametrize(
    ("nodes", "error"),
    [({"ax": 1}, WHILE_SERVING), ({"ax": 8, "bx": 1}, WHILE_SERVING), ({"ax": 1}, TOO_OLD)],
)
def test_a_stable_pod_is_left_to_restart(nodes, error):
    cluster = Fickle(nodes, image="new", replicas=1).until_phase("Healthy")
    names = [pod.name for pod in cluster.pods("new")]

    cluster.error = error

    assert [cluster.run().status.learned for _ in range(4)] == [None] * 4
    assert [pod.name for pod in cluster.pods("new")] == names


def test_a_stable_revision_that_cannot_start_learns_until_one_class_is_left():
    cluster = Fickle({"ax": 1, "bx": 1}, image="new", replicas=2).until_phase("Healthy")

    cluster.error = TOO_OLD

    assert len(cluster.run(6).status.learned) == 1


def test_a_canary_that_keeps_crashing_while_it_serves_moves():
    cluster = upgrading({"ax": 8, "b": 1}, WHILE_SERVING).run().until_phase("Healthy")

    assert [lesson.cause for lesson in cluster.status.learned] == ["TritonCompileFailed"]
    assert [pod.node for pod in cluster.pods("new")] == ["b"]


def test_a_first_install_learns_even_of_its_only_node():
    cluster = Mislabelled({"ax": 1}, image="new", replicas=1).run(6)

    assert (cluster.status.phase, len(cluster.status.learned)) == ("Blocked", 1)


def lesson_from(node_labels):
    found = class_labels(node_labels, [GKE_POOL])
    return Lesson.model_construct(node_labels=found, node="n", cause="DriverTooOld", evidence="e", fix="f")


def test_without_feature_discovery_a_lesson_spares_the_pools_other_cards():
    lesson = lesson_from({GKE_POOL: "p", CARD: "t4"})

    assert [lesson.covers({GKE_POOL: "p", CARD: card}) for card in ("t4", "h100")] == [True, False]


@pytest.mark.parametrize(
    ("crashed_on", "is_eligible"),
    [
        ({GKE_POOL: "p"}, False),
        ({GKE_POOL: "p", CARD: "h100"}, False),
        (labels(), False),
        ({GKE_POOL: "q", CARD: "h100"}, True),
        ({GKE_POOL: "p", CARD: "t4"}, True),
        ({"kubernetes.io/hostname": "p"}, True),
        (labels(driver="575.57.08"), True),
        (labels(cpu="arm64"), True),
        (labels() | {"nvidia.com/gpu.product": "Tesla-T4"}, True),
    ],
)
def test_a_pool_scaled_to_zero_heeds_the_lessons_about_its_next_node(crashed_on, is_eligible):
    pool = {"name": "p", "product": "H100", "driver": "580", "autoscaled": True}
    groups = evaluate_nodes(
        PodRequirements(image()), Fleet.under(PolicySpec.model_validate({"pools": [pool]}))
    )

    assert [group.eligible for group in with_exclusions(groups, [lesson_from(crashed_on)], "chat")] == [
        is_eligible
    ]


def test_a_rollback_waits_for_the_log():
    pod = upgrading({"ax": 8}, "KeyError: 1").run(2).pods("new")[0]

    assert [replace(pod, awaits_log=awaits).crash_loops for awaits in (True, False)] == [False, True]


def test_lessons_are_bounded():
    cluster = Mislabelled({f"{pool}x": 1 for pool in "abcdefghij"}, image="new", replicas=10).run(3)

    assert len(cluster.status.learned) == MAX_LESSONS


def test_the_affinity_leaves_out_exactly_the_learned_classes_in_few_terms():
    chance = random.Random(1)
    nodes = [
        {key: value for key, value in zip("abc", values, strict=True) if value}
        for values in product(["", "1", "2", "3"], repeat=3)
    ]
    for _ in range(20):
        classes = chance.sample([each for each in nodes if len(each) == 3], MAX_LESSONS)
        terms = avoiding(Lesson.model_construct(node_labels=each) for each in classes)

        assert [selects(terms, "n", each) for each in nodes] == [each not in classes for each in nodes]
        assert len(terms) <= 2 * MAX_LESSONS + 1
