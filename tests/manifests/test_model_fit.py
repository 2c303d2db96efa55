import pytest

from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.manifests.resolved_revision import node_selection, resolved
from vllm_fleet.manifests.revision import ImagePin, Revision, controller_revision, read_revision

GIB = 2**30
CARD = "karpenter.k8s.aws/instance-gpu-name"
PIN = ImagePin(digest=DIGEST, env={"amd64": env()})
REVISION = Revision(spec(), pin=PIN, model=ModelFacts(weight_bytes=60 * GIB, half_precision_bytes=60 * GIB))
NODES = {
    "large": labels() | {"nvidia.com/gpu.memory": "81559"},
    "small": labels(capability="8.9")
    | {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.memory": "23034"},
}


def test_pods_are_kept_off_cards_that_cannot_hold_the_weights():
    plan = resolved("chat", REVISION, PolicySpec(), fleet(*(node(*entry) for entry in NODES.items())))

    terms = node_selection(plan.template["spec"])
    assert [name for name, node_labels in NODES.items() if selects(terms, name, node_labels)] == ["large"]
    [refused] = (group for group in plan.groups if not group.eligible)
    assert (list(refused.nodes), refused.reasons[0].code) == (["small"], "OutOfGPUMemory")


def test_what_the_hub_said_is_stored_with_the_revision_and_not_hashed():
    stored = read_revision(controller_revision(Metadata(name="chat"), REVISION))

    assert (stored.model, stored.hash) == (REVISION.model, Revision(spec()).hash)


def chosen(nodes, later=(), pools=()):
    """The nodes that the affinity selects, also of those that join `later`, and the eligible pools."""
    policy = PolicySpec.model_validate({"pools": list(pools)})
    plan = resolved(
        "chat", REVISION, policy, Fleet.under(policy, (gpu_node(node(*entry)) for entry in nodes.items()))
    )
    terms = node_selection(plan.template["spec"])
    selected = [name for name, each in (nodes | dict(later)).items() if selects(terms, name, each)]
    assert sorted(plan.allocatable) == [name for name in selected if name in nodes]
    return selected, sorted({group.node_class.pool.name for group in plan.groups if group.eligible})


def undiscovered(pool, card=None):
    return {"kubernetes.io/arch": "amd64", "karpenter.sh/nodepool": pool} | ({CARD: card} if card else {})


@pytest.mark.parametrize("autoscaled", [False, True])
def test_a_declared_pool_of_small_cards_is_left_out(autoscaled):
    pools = [
        {"name": name, "product": name.upper(), "driver": "580", "autoscaled": autoscaled}
        for name in ("h100", "l4")
    ]
    nodes = {"large": undiscovered("h100")} | ({} if autoscaled else {"small": undiscovered("l4")})

    assert chosen(nodes, {"next": undiscovered("l4")}, pools) == (["large"], ["h100"])


def test_small_cards_of_a_mixed_pool_are_told_by_the_providers_label():
    nodes = {"large": undiscovered("gpu", "h100"), "small": undiscovered("gpu", "l4")}
    later = {"next-large": nodes["large"], "next-small": nodes["small"]}

    assert chosen(nodes, later, [{"name": "gpu", "driver": "580"}])[0] == ["large", "next-large"]


def test_a_product_that_is_too_small_only_where_it_is_shared_is_left_out_there():
    shared = {"nvidia.com/gpu.sharing-strategy": "mps", "nvidia.com/gpu.replicas": "4"}

    assert chosen({"large": NODES["large"], "shared": NODES["large"] | shared})[0] == ["large"]
