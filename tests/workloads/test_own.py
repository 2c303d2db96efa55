from tests.compat.samples import fleet
from tests.workloads.pods import IMAGE, POOLS, seen
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.workloads.admission.vllm_deployments import warn_of_deployment


def warnings(nodes, lookup=None, **spec):
    manifest = {"metadata": {"name": "chat"}, "spec": {"image": IMAGE, "model": {"name": "org/m"}, **spec}}
    deployment = VLLMDeployment.model_validate(manifest)
    return warn_of_deployment(deployment, lookup or seen()[IMAGE], PolicySpec(), fleet(*nodes))


def test_a_deployment_that_can_run_gets_no_warning():
    assert warnings(POOLS) == ()


def test_each_kind_of_block_is_foretold():
    assert "Blocked. NoEligibleNode" in warnings(POOLS[1:])[0]
    assert "ImageNotFound" in warnings(POOLS, Finding(code="ImageNotFound", message="Gone.", fix=""))[0]
    assert "--port" in warnings(POOLS, engine={"extraArgs": ["--port=1"]})[0]
