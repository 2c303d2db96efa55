from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.manifests.resolved_revision import node_selection, resolved
from vllm_fleet.manifests.revision import ImagePin, Revision, controller_revision, read_revision

GIB = 2**30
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
