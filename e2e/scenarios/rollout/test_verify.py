"""The verify step with what only the cluster can give it, and with other kinds of model."""

import json

import pytest

from e2e.framework.rollouts import ANALYZE, ANY_SPEED, VERIFY, checks, outcome, results

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _node(lab, namespace):
    lab.add_node("node", "h100")


def test_verify_uses_the_api_key_and_the_prompts_of_a_config_map(lab, chat, old_image, image):
    lab.kubectl("create", "secret", "generic", "keys", "-n", chat.namespace, "--from-literal=key=sesame")
    outputs = {"promptsConfigMapRef": {"name": "prompts", "key": "list"}}
    rollout = {"steps": [{"verify": {"outputs": outputs, "skip": ["Benchmark"]}}]}
    engine = {"apiKeySecretRef": {"name": "keys", "key": "key"}}
    chat.apply(old_image.reference, engine=engine, rollout=rollout).wait_phase("Healthy")
    # It fails those prompts alone, so it passes unless they are used.
    faults = {"LAB_ERROR_RATE": "1", "LAB_ERROR_TRIGGER": "quarterly"}
    picky = lab.registry.push(f"{chat.namespace}/picky:1", env=faults)

    chat.edit(image=picky.reference)

    assert "ConfigMap prompts does not exist" in chat.wait_phase("Blocked", "CheckError")["message"]
    prompts = "\n".join(
        f"Sum up the quarterly figures of branch {n} for the board, in brief." for n in range(4)
    )
    lab.kubectl("create", "configmap", "prompts", "-n", chat.namespace, f"--from-literal=list={prompts}")
    failed = outcome(chat, "RolledBack", "VerificationFailed")
    assert (results(failed)["smoke"], results(failed)["outputs"]) == ("Pass", "Fail")

    chat.edit(image=image.reference)

    passed = outcome(chat, "Healthy")
    assert results(passed)["outputs"] == "Pass"
    published = json.dumps([failed, passed, chat.events()])
    assert "sesame" not in published
    assert "quarterly" not in published


def test_an_embedding_model_is_judged_by_its_vectors(lab, chat, old_image, image):
    rollout = {"steps": [VERIFY, {"weight": 50}, ANALYZE], "thresholds": ANY_SPEED}
    chat.apply(old_image.reference, model={"name": "org/text-embedder"}, rollout=rollout).wait_phase(
        "Healthy"
    )
    garbage = lab.registry.push(f"{chat.namespace}/bad:1", env={"LAB_FAULT": "garbage"})

    chat.edit(image=garbage.reference)
    assert "vector" in checks(outcome(chat, "RolledBack", "VerificationFailed"))["outputs"]["message"]

    chat.edit(image=image.reference)
    found = results(outcome(chat, "Healthy"))
    assert (found["outputs"], found["errorRate"], found["interTokenLatency"]) == ("Pass", "Pass", "Skipped")


def test_verify_finds_an_api_key_that_comes_through_env_from(lab, chat, image):
    lab.kubectl(
        "create", "secret", "generic", "env", "-n", chat.namespace, "--from-literal=VLLM_API_KEY=sesame"
    )
    template = {"spec": {"containers": [{"name": "vllm", "envFrom": [{"secretRef": {"name": "env"}}]}]}}
    rollout = {"steps": [{"verify": {"skip": ["Benchmark"]}}]}
    chat.apply(image.reference, podTemplate=template, rollout=rollout).wait_phase("Healthy")

    chat.edit(engine={"dtype": "bfloat16"})

    assert results(outcome(chat, "Healthy"))["outputs"] == "Pass"
    assert chat.ask(api_key="sesame")
