import pytest

from tests.compat.samples import GKE_POOL, fleet, image, labels, node
from vllm_fleet.api.pod import Gpus
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.compat.nodes.pools import pool_labels, pool_of
from vllm_fleet.compat.placement import (
    PodRequirements,
    best_mode,
    by_pool,
    evaluate_nodes,
    placement_of,
    required_affinity,
)

TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}


def report(demand, *nodes):
    return [
        (pool.name, pool.verdict, pool.eligible_nodes, pool.nodes, [reason.code for reason in pool.reasons])
        for pool in by_pool(evaluate_nodes(demand, fleet(*nodes)), demand.pools)
    ]


@pytest.mark.parametrize(
    ("node_labels", "pool_label", "expected"),
    [
        ({"agentpool": "b", GKE_POOL: "a"}, None, "a"),
        ({"example.com/pool": "b", GKE_POOL: "a"}, "example.com/pool", "b"),
        (labels(pool="a"), "example.com/pool", "nvidia-h100-r580"),
        (labels(driver="575.1", deprecated=True), None, "nvidia-h100-r575"),
        ({}, None, "unknown-gpu"),
    ],
)
def test_pool_names(node_labels, pool_label, expected):
    assert pool_of(node_labels, pool_labels(PolicySpec(pool_label=pool_label))).name == expected


def test_nodes_are_judged_one_by_one_and_reported_by_pool():
    assert report(
        PodRequirements(image(), gpus=Gpus(), pools=["mixed", "empty"]),
        node("new", labels(pool="mixed")),
        node("old", labels("12.9", pool="mixed")),
        node("other", labels(pool="other")),
    ) == [
        ("mixed", "Native", 1, 2, ["DriverTooOld"]),
        ("empty", "Unknown", 0, 0, ["PoolNotFound"]),
        ("other", "Native", 0, 1, ["PoolNotSelected"]),
    ]


@pytest.mark.parametrize(
    ("state", "tolerations", "codes"),
    [
        ({"gpus": 1}, [], ["TooFewGPUs"]),
        ({"gpus": "1k"}, [], []),
        ({"unschedulable": True}, [], ["NodeUnavailable"]),
        ({"taints": [TAINT]}, [TAINT | {"value": "web"}], ["TaintNotTolerated"]),
        ({"taints": [TAINT]}, [{"operator": "Exists", "effect": "NoExecute"}], ["TaintNotTolerated"]),
        ({"taints": [TAINT]}, [TAINT], []),
        ({"taints": [TAINT]}, [{"operator": "Exists"}], []),
        ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, [], []),
    ],
)
def test_a_node_that_fits_may_still_take_no_pod(state, tolerations, codes):
    demand = PodRequirements(image(), gpus=Gpus(count=2), tolerations=tolerations)
    assert report(demand, node("n", labels(pool="a"), **state)) == [("a", "Native", int(not codes), 1, codes)]


def test_minor_version_is_used_only_when_allowed_and_nothing_is_native():
    demand, old, new = PodRequirements(image("12.9")), node("old", labels("12.2")), node("new", labels())
    assert best_mode(demand, ["MinorVersion"], fleet(old)) == "MinorVersion"
    assert best_mode(demand, ["MinorVersion"], fleet(old, new)) == "Native"
    assert best_mode(demand, [], fleet(old)) == "Native"


def test_the_first_node_of_an_empty_pool_is_selected_before_we_see_it():
    terms = required_affinity(PodRequirements(image(), pools=["a"]), fleet()).terms
    assert selects(terms, "n", labels() | {"karpenter.sh/nodepool": "a"})
    assert not selects(terms, "n", labels(pool="b"))


def test_equal_nodes_share_a_class_until_one_changes():
    nodes = fleet(*(node(name, labels() | {"kubernetes.io/hostname": name}) for name in "abc"))
    assert len(nodes.classes) == 1
    nodes.put(gpu_node(node("a", labels("12.9"))))
    assert sorted(map(sorted, nodes.classes.values())) == [["a"], ["b", "c"]]
    nodes.remove("a")
    assert len(nodes.classes) == 1


def test_a_node_without_gpus_is_left_out():
    assert gpu_node({"metadata": {"name": "n", "labels": {"nvidia.com/gpu.deploy.driver": "true"}}}) is None


def test_equal_demands_share_a_placement_until_a_node_changes():
    nodes = fleet(node("a", labels(), taints=[TAINT]))

    def placed(*tolerations):
        return placement_of(PodRequirements(image(), gpus=Gpus(), tolerations=list(tolerations)), nodes)

    def eligible(*tolerations):
        return sorted(name for group in placed(*tolerations)[1] if group.eligible for name in group.nodes)

    assert placed() is placed()
    assert (eligible(), eligible({"operator": "Exists"})) == ([], ["a"])
    nodes.put(gpu_node(node("b", labels())))
    assert eligible() == ["b"]
    nodes.remove("b")
    assert eligible() == []
    assert not any(group.eligible for group in placed()[1])
