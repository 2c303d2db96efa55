import pytest

from tests.compat.samples import GKE_POOL, env, labels, node
from tests.manifests.samples import DIGEST, spec
from tests.workloads.pods import POOLS, decision, pod, seen
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.workloads.audit.inventory import audited_pod
from vllm_fleet.workloads.audit.risks import Auditor

POLICY = PolicySpec()
FLEET = Fleet.under(POLICY, map(gpu_node, POOLS))


def assess(pod_spec, lookups, fleet=FLEET, status=None):
    subject = audited_pod({"metadata": {"name": "a", "namespace": "ml"}, "spec": pod_spec, "status": status})
    found = Auditor.of(POLICY, fleet).assess([subject], lookups)
    return found.risk, found.is_stranded


def test_the_gates_affinity_makes_a_pod_safe():
    assert assess(pod(), lambda _: seen()) == ("AtRisk", False)
    assert assess(pod(decision().terms), lambda _: seen()) == ("Safe", False)


@pytest.mark.parametrize("mode", [Verdict.NATIVE, Verdict.MINOR_VERSION, Verdict.FORWARD_COMPAT])
def test_the_operators_affinity_makes_a_pod_safe_in_each_mode(mode):
    older = node("older", labels("12.2", "535.104.05", pool="h100-r535"))
    fleet = Fleet.under(POLICY, map(gpu_node, [*POOLS, older]))
    pin = ImagePin(digest=DIGEST, env={"amd64": env()})
    template = resolved("chat", Revision(spec(), mode=mode, pin=pin), POLICY, fleet).template
    assert assess(template["spec"], lambda pod: dict.fromkeys(pod.images, pin), fleet) == ("Safe", False)


@pytest.mark.parametrize(
    ("said", "is_ready", "risk"),
    [
        ("The NVIDIA driver on your system is too old", False, "Misplaced"),
        ("", False, "Unknown"),
        ("CUDA out of memory", False, "Safe"),
        ("The NVIDIA driver on your system is too old", True, "Safe"),
    ],
)
def test_a_crash_outweighs_a_declaration(said, is_ready, risk):
    policy = PolicySpec.model_validate({"pools": [{"name": "p", "product": "H100", "driver": "580"}]})
    fleet = Fleet.under(policy, [gpu_node(node("bare", {GKE_POOL: "p", "kubernetes.io/arch": "amd64"}))])
    placed = pod() | {"nodeName": "bare"}
    state = {"ready": is_ready, "lastState": {"terminated": {"exitCode": 1, "message": said}}}
    status = {"containerStatuses": [{"name": placed["containers"][0]["name"], **state}]}

    assert assess(placed, lambda _: seen(), fleet, status)[0] == risk
