import pytest
import yaml

from tests.cli.samples import DATA

PLAIN = DATA / "plain.yaml"
EXPECTED = """
image: registry.invalid/ml/vllm:v1
replicas: 2
model:
  name: Qwen/Qwen2.5-7B-Instruct
  tokenSecretRef: {name: hub, key: token}
  cache: {persistentVolumeClaim: models}
engine: {maxModelLen: 4096, extraArgs: [--trust-remote-code]}
resources: {limits: {memory: 32Gi}}
sharedMemory: 2Gi
env: [{name: MODEL, value: Qwen/Qwen2.5-7B-Instruct}]
traffic: {service: {name: chat-api, port: 80, adopt: true}}
podTemplate: {metadata: {labels: {team: search}}}
"""


def test_the_manifest_goes_to_stdout_and_the_rest_to_stderr(cli):
    result = cli("adopt", "-f", PLAIN)
    printed = yaml.safe_load(result.out)
    assert (result.code, printed["metadata"]) == (0, {"name": "chat", "namespace": "ml"})
    assert printed["spec"] == yaml.safe_load(EXPECTED)
    assert "warning: vLLM moves from port 8080" in result.err


async def test_a_cluster_gives_the_same_as_a_file(cli_beside_servers, api):
    deployment, service = yaml.safe_load_all(PLAIN.read_text())
    api |= {"/ml/deployments/chat": deployment, "/ml/services": {"items": [service]}, "/configmaps": 403}
    result = await cli_beside_servers("adopt", "deploy/chat", "-n", "ml", "-o", "json")
    assert result.json["spec"] == yaml.safe_load(EXPECTED)
    assert "you may not list configmaps" in result.err


async def test_a_cluster_is_asked_who_else_is_behind_the_service(cli_beside_servers, api):
    deployment, service = yaml.safe_load_all(PLAIN.read_text())
    canary = deployment | {"metadata": {"name": "canary"}}
    api |= {"/ml/deployments/chat": deployment, "/ml/services": {"items": [service]}}
    api["/ml/deployments"] = {"items": [deployment, canary]}
    result = await cli_beside_servers("adopt", "chat", "-n", "ml", "-o", "json")
    assert "traffic" not in result.json["spec"]
    assert "Deployment canary" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "takes a DEPLOYMENT"),
        (("other", "-f", PLAIN), "no Deployment other"),
        (("sts/chat", "-f", PLAIN), "not a sts"),
        (("-f", PLAIN, "-f", PLAIN), "several Deployments"),
    ],
)
def test_it_says_which_deployment_it_needs(cli, arguments, cause):
    assert cause in cli("adopt", *arguments).failure


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("replicas: 2", "replicas: '2'", "spec.replicas"), ("name: chat\n", "name: Chat\n", "metadata.name")],
)
def test_nothing_is_printed_that_the_api_server_would_refuse(cli, old, new, cause):
    assert cause in cli("adopt", "-f", "-", stdin=PLAIN.read_text().replace(old, new).encode()).failure
