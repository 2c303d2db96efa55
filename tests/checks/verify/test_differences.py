"""Builds that both answer, and differ in what they offer or compute."""

import pytest

from tests.checks.verify.pods import error, verdict
from vllm_fleet.api.rollout import Benchmark, Verify
from vllm_fleet.clients.vllm import transport
from vllm_fleet.rollout.old_pods import OldPods

ADAPTERS = ("--lora-modules", "sql=org/sql", "law=org/law")
NO_CHATS = {"error_kind": "400", "error_feature": "chat"}


@pytest.mark.parametrize(
    "fault", [{"fault": "garbage"}, {"fault": "drift"}, {"gpu": {"fault": "garbage"}}], ids=str
)
async def test_damaged_weights_fail_and_may_be_the_nodes_doing(pods, fault):
    new = pods.start(**fault)
    checks = await pods.verify(new, pods.old())
    assert verdict(checks) == ("outputs", "Fail")
    assert checks["outputs"].node == new.endpoint.node


async def test_wrong_decoding_is_found_with_or_without_an_old_pod(pods):
    for old in (pods.old(), None):
        assert verdict(await pods.verify(pods.start(fault="garbage-decode"), old)) == ("generation", "Fail")


@pytest.mark.parametrize(
    ("old", "given", "result"),
    [
        ({}, {}, "Fail"),
        ({}, {"same_model": False}, "Inconclusive"),
        ({"fault": "garbage-long"}, {}, "Warn"),
    ],
)
async def test_garbage_after_a_long_prompt_is_found(pods, old, given, result):
    checks = await pods.verify(pods.start(fault="garbage-long"), pods.old(**old), **given)
    assert checks["longPrompt"].result == result


@pytest.mark.parametrize(
    ("old_pods", "result"), [(OldPods.EXPECTED, "Error"), (OldPods.REPLACED, "Inconclusive")]
)
async def test_without_an_old_pod_garbage_after_a_long_prompt_holds_the_step(pods, old_pods, result):
    given = {"reference": await pods.reference(pods.old()), "old_pods": old_pods}
    checks = await pods.verify(pods.start(fault="garbage-long"), None, **given)
    assert verdict(checks) == ("longPrompt", result)


@pytest.mark.parametrize(("is_shared", "result"), [(False, "Fail"), (True, "Warn")])
async def test_an_error_for_a_long_prompt_counts_unless_the_old_pod_has_it_too(pods, is_shared, result):
    new, old = pods.start(), pods.old()
    for pod in (new, old) if is_shared else (new,):
        pod.intercept = lambda _, request: len(str(request)) > 30_000 and error(500, "No workspace.")
    assert (await pods.verify(new, old))["longPrompt"].result == result


async def test_a_long_prompt_that_kills_the_new_pod_is_not_tried_on_one_that_serves(pods):
    new, old = pods.start(), pods.old()

    def has_had_one(pod):
        return any(len(str(request)) > 30_000 for request in pod.requests)

    new.intercept = lambda *_: has_had_one(new) and error(500, "The engine is dead.")
    assert (await pods.verify(new, old))["longPrompt"].result == "Inconclusive"
    assert not has_had_one(old)


async def test_a_serving_pod_gets_no_long_prompt_unless_the_new_pod_fails_it(pods):
    new, old = pods.start(), pods.old()
    assert (await pods.verify(new, old))["longPrompt"].result == "Pass"
    longest = [max(len(str(each.get("prompt"))) for each in pod.requests) for pod in (old, new)]
    assert longest[0] < 1000 < 30_000 < longest[1]


@pytest.mark.parametrize("fault", ["garbage", "garbage-decode"])
async def test_the_cure_for_garbage_goes_on(pods, fault):
    checks = await pods.verify(pods.start(), pods.old(fault=fault))
    assert (verdict(checks), checks["outputs"].result) == ("Pass", "Warn")
    assert "the old one that is wrong" in checks["outputs"].message


@pytest.mark.parametrize("flag", ["--kv-sharing-fast-prefill", "--max-logprobs=0"])
async def test_engines_that_cannot_score_a_prompt_are_compared_and_survive(pods, flag):
    new, old = pods.start(flag), pods.old(flag)
    outputs = (await pods.verify(new, old))["outputs"]
    assert (outputs.result, outputs.target.split()[-1]) == ("Pass", "nats")
    assert not any(pod.engine.died.is_set() for pod in (new, old))


@pytest.mark.parametrize("refusing", ["old", "new"])
@pytest.mark.parametrize(("fault", "result"), [("", "Pass"), ("garbage", "Fail"), ("drift", "Fail")])
async def test_without_logprobs_the_generated_tokens_are_compared(pods, refusing, fault, result):
    sides = {"new": pods.start(fault=fault), "old": pods.old()}
    sides[refusing].intercept = lambda _, request: "logprobs" in request and error(400, "not supported")
    outputs = (await pods.verify(*sides.values()))["outputs"]
    assert outputs.result == result
    assert "only the generated tokens were compared" in outputs.message


async def test_a_release_that_names_no_tokens_is_compared_by_its_text(pods):
    old = pods.old(fault="no-logprobs")
    old.edit = lambda path, request, reply: [choice.pop("token_ids") for choice in reply.get("choices", [])]
    assert (await pods.verify(pods.start(), old))["outputs"].result == "Pass"


async def test_a_front_end_without_a_tokenize_route_is_compared(pods):
    new = pods.start()
    new.intercept = lambda path, _: path == "/tokenize" and error(404, "Not Found")
    assert (await pods.verify(new, pods.old()))["outputs"].result == "Pass"


@pytest.mark.parametrize(
    ("old", "new", "outcome", "words"),
    [
        ({}, {}, "Pass", "agree too: 2 of 2"),
        ({}, {"fault": "garbage", "fault_model": "law"}, ("outputs", "Fail"), "Adapter 'law'"),
        ({}, {"fault": "no-lora"}, ("outputs", "Fail"), "Adapter 'sql'"),
        ({}, {"error_kind": "500", "error_model": "law"}, ("smoke", "Fail"), "requests for 'law'"),
        ({}, {"error_kind": "400", "error_model": "alias"}, ("smoke", "Fail"), "requests for 'alias'"),
        ({"fault": "garbage", "fault_model": "law"}, {}, "Pass", "the old one that is wrong"),
        ({"error_kind": "500", "error_model": "law"}, {}, "Pass", "Adapter 'law'"),
        (*[{"error_kind": "500", "error_model": "law"}] * 2, "Pass", "Both builds fail"),
    ],
    ids=str,
)
async def test_every_served_name_is_tested(pods, old, new, outcome, words):
    checks = await pods.verify(*(pods.start(*ADAPTERS, served="chat alias", **side) for side in (new, old)))
    assert verdict(checks) == outcome
    assert words in checks["smoke"].message + checks["outputs"].message
    assert not any(check.node for check in checks.values())


@pytest.mark.parametrize(("fault", "outcome"), [("", "Pass"), ("garbage", ("outputs", "Inconclusive"))])
async def test_an_adapter_with_another_path_only_has_to_make_sense(pods, fault, outcome):
    new = pods.start("--lora-modules", "sql=org/sql-2", fault=fault, fault_model="sql")
    assert verdict(await pods.verify(new, pods.old("--lora-modules", "sql=org/sql"))) == outcome


@pytest.mark.parametrize(("fault", "result"), [("", "Skipped"), ("garbage", "Inconclusive")])
async def test_another_model_has_to_make_sense_and_keep_the_old_name(pods, fault, result):
    new = pods.start(model="org/other", served="other", fault=fault)
    checks = await pods.verify(new, pods.old(), same_model=False)
    assert (checks["outputs"].result, checks["generation"].result) == (result, "Pass")
    assert checks["smoke"].result == "Inconclusive"
    assert "'chat' would get 404" in checks["smoke"].message


@pytest.mark.parametrize("task", ["embed", "score", "classify", "token_embed"])
async def test_pooling_models_are_compared_by_what_they_return(pods, task):
    old = pods.old(task=task)
    healthy = await pods.verify(pods.start(task=task), old)
    assert [healthy[name].result for name in ("smoke", "outputs", "generation")] == [
        "Pass",
        "Pass",
        "Skipped",
    ]
    assert verdict(await pods.verify(pods.start(task=task, fault="garbage"), old)) == ("outputs", "Fail")


async def test_the_cure_for_garbage_embeddings_goes_on(pods):
    assert (
        verdict(await pods.verify(pods.start(task="embed"), pods.old(task="embed", fault="garbage")))
        == "Pass"
    )


async def test_a_vector_for_each_token_stays_under_the_limit_on_a_reply(pods, monkeypatch):
    """At a sixteenth of the real sizes."""
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", transport.MAX_REPLY_BYTES // 16)
    monkeypatch.setattr("vllm_fleet.checks.verify.benchmark_requests._VALUES_PER_REPLY", 100_000 // 16)
    new, old = (pods.start(task="token_embed", token_values=256) for _ in range(2))
    options = Verify(benchmark=Benchmark(requests=4, concurrency=1))
    checks = await pods.verify(new, old, options=options, prompts=["river " * 600])
    assert (checks["outputs"].result, checks["benchmarkThroughput"].result) == ("Pass", "Pass")


async def test_a_base_model_passes_without_a_chat(pods):
    smoke = (await pods.verify(pods.start(**NO_CHATS), pods.old(**NO_CHATS)))["smoke"]
    assert smoke.result == "Pass"
    assert "no chat template" in smoke.message


@pytest.mark.parametrize(
    ("field", "name", "result", "words"),
    [("messages", "smoke", "Warn", "chat template"), ("prompt", "outputs", "Inconclusive", "tokenizer")],
)
async def test_other_tokens_for_the_same_text_are_reported(pods, field, name, result, words):
    new = pods.start()
    new.edit = lambda path, body, reply: (
        path == "/tokenize" and field in body and reply["tokens"].insert(0, 2)
    )
    check = (await pods.verify(new, pods.old()))[name]
    assert check.result == result
    assert f"The {words} changed" in check.message


async def test_other_text_for_the_same_tokens_does_not_pass(pods):
    def leak_byte_markers(path, request, reply):
        if "logprobs" in request:
            reply["choices"][0]["text"] = reply["choices"][0]["text"].replace(" ", "Ġ")

    new = pods.start()
    new.edit = leak_byte_markers
    outputs = (await pods.verify(new, pods.old()))["outputs"]
    assert outputs.result == "Fail"
    assert "into different text" in outputs.message


async def test_a_model_that_takes_no_text_pauses(pods):
    checks = await pods.verify(pods.start(error_kind="400"), pods.old(error_kind="400"))
    assert verdict(checks) == ("smoke", "Inconclusive")


async def test_prompts_are_cut_to_a_short_model(pods):
    prompts = ["river " * 600, "日本" * 500, "Hi"]
    checks = await pods.verify(pods.start("--max-model-len", "64"), pods.old(), prompts=prompts)
    assert [checks[name].result for name in ("smoke", "generation", "outputs")] == ["Warn", "Pass", "Pass"]
    assert "from 32,768 to 64 tokens" in checks["smoke"].message
