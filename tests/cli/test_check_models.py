import json

import pytest

from tests.cli import samples
from tests.clients.hub.mock import GIB, TOKEN
from tests.compat.samples import env, labels, node

RELEASE = "vllm/vllm-openai:v0.33.0"
SECRET = {"name": "hf", "key": "token"}


@pytest.fixture
def check(cli_beside_servers, save):
    t4 = node("t4", labels(capability="7.5", pool="t4") | {"nvidia.com/gpu.memory": "15360"}, gpus=1)
    h100 = node("h100", labels(pool="h100") | {"nvidia.com/gpu.memory": "81559"})
    config = {"architecture": "amd64", "config": {"Env": [f"{k}={v}" for k, v in env().items()]}}
    files = ("--nodes", save(t4, h100), "--image-config", save(json.dumps(config).encode()), "-o", "json")
    return lambda *words: cli_beside_servers("check", *files, *words)


def eligible(report):
    return [each["name"] for each in report["nodes"] if each["eligible"]]


def codes(report):
    return [f"{finding['severity']} {finding['code']}" for finding in report["findings"]]


@pytest.mark.parametrize(
    ("line", "nodes", "findings"),
    [
        ("--model org/model -- --dtype bfloat16", ["h100"], []),
        ("-- org/model -tp 2", ["h100"], []),
        ("--model org/model -- -tp 8", [], ["Error TensorParallelIndivisible"]),
        ("-- --swap-space 4", [], ["Error UnrecognizedArguments"]),
        ("--model org/missing", ["h100", "t4"], ["Warning ModelNotFound"]),
        ("--model /models/local", ["h100", "t4"], []),
        ("--model org/model --env HF_HUB_OFFLINE=1", ["h100", "t4"], ["Warning ModelNotChecked"]),
    ],
)
async def test_arguments_and_a_model_narrow_the_answer(hub, check, line, nodes, findings):
    result = await check(RELEASE, *line.split())
    assert (eligible(result.json), codes(result.json), result.code) == (nodes, findings, 0 if nodes else 1)


async def test_a_node_too_small_for_the_weights_is_not_eligible(hub, check):
    hub.files = {"model.safetensors": 40 * GIB}
    report = (await check(RELEASE, "--model", "org/model")).json
    assert (eligible(report), codes(report)) == (["h100"], ["Warning OutOfGPUMemory"])
    assert report["nodes"][1]["reasons"][0]["code"] == "OutOfGPUMemory"


@pytest.mark.parametrize(("token", "code"), [("", 1), ("hf_refused", 1), (TOKEN, 0)])
async def test_a_gated_model_needs_a_token_that_is_never_shown(hub, check, monkeypatch, token, code):
    hub.gated = True
    monkeypatch.setenv("HF_TOKEN", token)
    result = await check(RELEASE, "--model", "org/model")
    assert (result.code, "Error ModelAccessDenied" in codes(result.json)) == (code, bool(code))
    assert "hf_" not in result.out + result.err


@pytest.mark.parametrize(
    ("model", "finding"),
    [({}, "Error ModelAccessDenied"), ({"tokenSecretRef": SECRET}, "Warning ModelNotChecked")],
)
async def test_a_manifest_is_refused_only_if_its_pods_have_no_token(hub, check, save, model, finding):
    hub.gated = True
    result = await check("-f", save(samples.chat(image=RELEASE, model={"name": "org/model", **model})))
    assert codes(result.json["workloads"][0]) == [finding]


async def test_a_pod_with_a_hub_of_its_own_is_not_asked_about(hub, check, save):
    manifest = samples.chat(image=RELEASE, env=[{"name": "HF_ENDPOINT", "value": "http://127.0.0.1:9"}])
    assert codes((await check("-f", save(manifest))).json["workloads"][0]) == ["Warning ModelNotChecked"]
    assert hub.requests == []


@pytest.mark.parametrize(
    "start",
    [
        {"args": ["--model", "org/model", "--dtype", "bfloat16"]},
        {"command": ["/bin/sh", "-c"], "args": ["cd /; exec vllm serve org/model \\\n --dtype bfloat16\n"]},
    ],
)
async def test_the_arguments_of_a_plain_deployment_count(hub, check, save, start):
    result = await check("-f", save(samples.plain(samples.container(RELEASE) | start)))
    assert eligible(result.json["workloads"][0]) == ["h100"]
    assert "org/model" in hub.requests[0][0]
