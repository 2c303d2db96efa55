import re

import pytest

from tests.compat import samples
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import MigrationSpec
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.api.status import RevisionStatus, Status
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.migration.plan import plan
from vllm_fleet.migration.runbook.new_pool import pool_requests
from vllm_fleet.migration.runbook.pool_moves import new_pool_name
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView

OLD, NEW = "example.com/engine:12", "example.com/engine:13"


def old(name, gpus=8, pool="old", **labels):
    return samples.node(name, samples.labels("12.9", "575.57.08", pool=pool) | labels, gpus)


def new(name, gpus=8, pool="new", **fields):
    return samples.node(name, samples.labels(pool=pool), gpus, **fields)


def serving(name, on, count=1, pool="old", resource="nvidia.com/gpu"):
    """With a pod on each of the nodes."""
    gpus = {"count": count, "resourceName": resource}
    inputs = spec(image=OLD, replicas=len(on), gpus=gpus, placement={"pools": pool.split()})
    revision = Revision(inputs, pin=ImagePin(digest=DIGEST, env={"amd64": samples.env("12.9.1")}))
    stable = RevisionStatus(revision=revision.hash, image=OLD, pools=pool.split())
    metadata = {"name": name, "namespace": "ml", "uid": name}
    deployment = VLLMDeployment(metadata=metadata, spec=inputs, status=Status(stable=stable))
    pods = [
        PodInfo(f"{name}-{n}", "ml", node, ((resource, count),), revision=revision.hash, ready=True)
        for n, node in enumerate(on)
    ]
    return DeploymentView(deployment, records={revision.hash: revision}, pods=pods)


def requests(nodes, *deployments, moves=(("old", "new"),), strangers=()):
    pods, usage = [*strangers, *(pod for subject in deployments for pod in subject.pods)], GpuUsage()
    for pod in pods:
        usage.replace(None, pod)
    snapshot = ClusterSnapshot(
        PolicySpec(), samples.fleet(*nodes), {s.key: s for s in deployments}, pods, usage
    )
    pools = [{"from": source, "to": to} for source, to in moves]
    migration = MigrationSpec.model_validate({"images": [{"from": OLD, "to": NEW}], "pools": pools})
    pin = ImagePin(digest="sha256:" + "cd" * 32, env={"amd64": samples.env()})
    return pool_requests(list(plan(migration, snapshot, {s.key: {NEW: pin} for s in deployments})), snapshot)


def test_a_pod_does_not_span_nodes():
    [request] = requests([old(name, gpus=4) for name in "abcd"], serving("chat", "abcd", count=3))
    assert request.summary == (
        "Create new with 4 nodes of 4 nvidia.com/gpu, on driver 580 or newer: the new pods lack 12 while the"
        " old ones still run. Quota at the peak: 16 more H100, 32 in all with the cluster's others."
    )


def test_small_pods_fill_the_gaps_of_large_ones():
    [request] = requests([old("a"), old("b")], serving("a", "aabb", count=2), serving("b", "ab", count=4))
    assert (request.nodes, request.peak_gpus) == (2, 16)


def test_what_a_new_pool_has_free_is_subtracted_after_the_ready_have_taken_theirs():
    stranger = PodInfo("job", "batch", "n", (("nvidia.com/gpu", 2),))
    deployments = serving("a", "aaaa"), serving("b", "bbbbb")
    [request] = requests([old("a"), old("b"), new("n")], *deployments, strangers=[stranger])
    assert (request.name, request.exists, request.peak_gpus, request.nodes) == ("new", True, 3, 1)
    assert request.cards_at_peak == 32


def test_nothing_is_requested_when_all_fit():
    assert requests([old("a"), new("n")], serving("chat", "aa")) == []


def test_a_cordoned_pool_has_no_room_and_is_not_made_twice():
    [request] = requests([old("a"), new("n", unschedulable=True)], serving("chat", "aa"))
    assert (request.name, request.exists, request.peak_gpus) == ("new", True, 2)


def test_pools_of_one_card_share_a_quota():
    nodes = [old("a"), old("b", pool="other")]
    found = requests(nodes, serving("a", "a"), serving("b", "b", pool="other"), moves=())
    assert [(each.name, each.cards, each.cards_at_peak) for each in found] == [
        ("oldr580", 8, 32),
        ("otherr580", 8, 32),
    ]


def test_each_old_pool_is_the_model_for_its_own_heir():
    nodes, moves = [old("a"), old("b", gpus=2, pool="small")], (("old", "x"), ("small", "y"))
    found = requests(nodes, serving("chat", "abb", pool="old small"), moves=moves)
    assert [(each.old_pool, each.name, each.gpus_per_node, each.peak_gpus) for each in found] == [
        ("old", "x", 8, 1),
        ("small", "y", 2, 2),
    ]


def test_a_pool_whose_gpus_are_not_up_yet_is_not_made_twice():
    booting = samples.node("n", samples.labels(None, None, None, pool="new"), gpus=0)
    [request] = requests([old("a"), booting], serving("chat", "a"))
    assert (request.name, request.exists, request.gpus_per_node) == ("new", True, 8)


def test_a_name_that_an_unfit_pool_has_is_not_proposed():
    [request] = requests([old("a"), old("b", pool="oldr580")], serving("chat", "a"), moves=())
    assert request.name not in ("old", "oldr580")
    assert not request.exists


@pytest.mark.parametrize(
    ("labels", "cards"),
    [
        ({"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "7"}, 2),
        ({"cloud.google.com/gke-max-shared-clients-per-gpu": "7"}, 2),
        ({"nvidia.com/gpu.count": "14", "nvidia.com/gpu.product": "NVIDIA-H100-MIG-1g.10gb"}, None),
    ],
)
def test_quota_counts_cards_and_never_shares_or_slices(labels, cards):
    [request] = requests([old("a", gpus=14, **labels)], serving("chat", "a" * 9))
    assert (request.nodes, request.gpus_per_node, request.peak_gpus, request.cards) == (1, 14, 9, cards)


def test_a_mixed_mig_node_serves_all_its_kinds_of_slice_at_once():
    small, large = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"
    nodes = [old(name, gpus=0, **{"nvidia.com/gpu.count": "1"}) for name in "ab"]
    for node in nodes:
        node["status"]["allocatable"] |= {small: "4", large: "1"}
    [request] = requests(nodes, serving("a", "aaa", resource=small), serving("b", "ab", resource=large))
    assert (request.resource, request.nodes, request.cards) == (large, 2, 2)


@pytest.mark.parametrize(
    ("pool", "name"),
    [("gpu", "gpur580"), ("gpur570", "gpur580"), ("l4-r570", "l4-r580"), ("GPU_pool.1", "gpu-pool-1-r580")],
)
def test_names(pool, name):
    assert new_pool_name(pool, 580) == name


@pytest.mark.parametrize(
    ("pools", "valid"),
    [
        (["gpupoola100", "gpupoolh100", "gpur580", "a"], r"[a-z][a-z0-9]{0,11}"),
        (["x" * 60 + "1", "x" * 60 + "2", "4090", "$(id)", "l4-r580"], r"[a-z][a-z0-9-]{0,37}[a-z0-9]"),
    ],
)
def test_names_are_valid_distinct_and_new(pools, valid):
    names = {new_pool_name(pool, 580) for pool in pools}
    assert len(names - set(pools)) == len(pools)
    assert all(re.fullmatch(valid, name) for name in names)
