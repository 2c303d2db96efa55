import pytest

from tests.workloads.pods import container, pod
from vllm_fleet.api.policy import EXEMPT_ANNOTATION, Gate, Mode
from vllm_fleet.workloads.admission.scope import exemption_notes, is_left_alone, mode_in
from vllm_fleet.workloads.gpu_pod import gpu_pod, pod_template_of

EXEMPT = {"annotations": {EXEMPT_ANNOTATION: "tests the driver itself"}}
STRICT = Gate(exemptions="Forbid")


@pytest.mark.parametrize(
    ("label", "mode"), [("Enforce", "Enforce"), ("disabled", "Disabled"), ("on", "Warn"), (None, "Warn")]
)
def test_a_namespace_overrides_the_mode(label, mode):
    assert mode_in(label, Gate()) is Mode(mode)


@pytest.mark.parametrize(
    "metadata",
    [
        {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet"}]},
        {"ownerReferences": [{"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy"}]},
        {"labels": {"app": "nvidia-device-plugin-validator"}},
        {"labels": {"vllmfleet.io/deployment": "chat", "vllmfleet.io/revision": "abc"}},
    ],
)
def test_node_services_and_our_own_pods_are_left_alone(metadata):
    assert is_left_alone({"metadata": metadata}, STRICT)


def test_a_workload_of_nvidias_inference_operator_is_not():
    owner = {"apiVersion": "apps.nvidia.com/v1alpha1", "kind": "NIMService"}
    assert not is_left_alone({"metadata": {"ownerReferences": [owner]}}, Gate())


def test_an_exemption_holds_unless_it_is_forbidden():
    exempt = {"kind": "Pod", "metadata": EXEMPT, "spec": pod()}
    assert (is_left_alone(exempt, Gate()), exemption_notes(exempt, Gate())) == (True, [])
    assert not is_left_alone(exempt, STRICT)
    assert "forbids" in exemption_notes(exempt, STRICT)[0]
    assert not is_left_alone({"metadata": {"annotations": {EXEMPT_ANNOTATION: "false"}}}, Gate())


def test_an_exemption_that_the_pods_would_not_inherit_is_pointed_out():
    deployment = {"kind": "Deployment", "metadata": EXEMPT, "spec": {"template": {"spec": pod()}}}
    assert not is_left_alone(pod_template_of(deployment), Gate())
    assert "pod template" in exemption_notes(deployment, Gate())[0]


def test_replicas_that_differ_in_a_rank_are_one_pod():
    replicas = [pod(containers=[container(env=[{"name": "RANK", "value": r}])], nodeName=r) for r in "01"]
    assert len(set(map(gpu_pod, replicas))) == 1


def test_a_malformed_spec_is_a_value_error():
    with pytest.raises(ValueError, match="malformed"):
        gpu_pod(pod(tolerations=["all"]))
