"""Requests that fail, and who is blamed for them."""

import asyncio

import pytest

from e2e.engine.asgi import Response
from tests.checks.verify.pods import error, verdict
from vllm_fleet.api.rollout import Verify
from vllm_fleet.rollout.old_pods import OldPods

SMOKE_ONLY = Verify(skip=["Outputs", "Benchmark"])
CHECKS = (
    "loadTime smoke generation outputs benchmarkTTFT benchmarkThroughput prefixCache kvCache longPrompt"
    " failedRequests"
)


async def test_a_healthy_build_passes_every_check_although_its_numbers_differ(pods):
    checks = await pods.verify(pods.start(), pods.old(), options=Verify())
    assert {name: check.result for name, check in checks.items()} == dict.fromkeys(CHECKS.split(), "Pass")
    assert float(checks["outputs"].stable.split()[0]) < float(checks["outputs"].target.split()[0])


@pytest.mark.parametrize(
    ("fault", "words", "names_node"),
    [
        ({"fault": "hang"}, "did not finish", True),
        ({"error_kind": "stall", "error_feature": "stream"}, "did not finish", True),
        ({"gpu": {"fault": "ecc"}}, "EngineCore", True),
        ({"error_kind": "crash", "error_feature": "chat"}, "for chats", True),
        ({"error_kind": "500"}, "HTTP 500", False),
        ({"error_kind": "midway", "error_feature": "stream"}, "with an error", False),
        ({"error_kind": "cut", "error_feature": "chat"}, "cut a stream", False),
        ({"error_kind": "empty"}, "no text", False),
        ({"error_kind": "400"}, "answers no text request", False),
        ({"error_kind": "400", "error_feature": "chat"}, "roles must alternate", False),
        ({"task": "embed"}, "generates, but the new one embeds", False),
    ],
    ids=str,
)
async def test_a_failure_names_the_node_only_if_that_may_be_the_cause(pods, fault, words, names_node):
    new = pods.start(**fault)
    checks = await pods.verify(new, pods.old())
    assert verdict(checks) == ("smoke", "Fail")
    assert words in checks["smoke"].message
    assert checks["smoke"].node == (new.endpoint.node if names_node else None)
    assert set(checks) == set(CHECKS.split())
    assert "smoke had already failed" in checks["outputs"].message


async def test_what_killed_the_new_pod_is_not_tried_on_the_old_one(pods):
    new, old = (pods.start(error_kind="crash", error_feature="chat") for _ in range(2))
    await pods.verify(new, old)
    assert (new.engine.died.is_set(), old.engine.died.is_set()) == (True, False)


@pytest.mark.parametrize("both", [True, False], ids=["both pods", "the new pod"])
@pytest.mark.parametrize("status", [None, 403, 503], ids=["reset", "denied", "unavailable"])
async def test_a_mesh_is_an_error_that_says_so(pods, status, both):
    new, old = pods.start(), pods.old()
    behind = [new, old] if both else [new]
    pods.network.resets = lambda _, to: not status and to in [pod.address for pod in behind]
    for pod in behind:
        pod.intercept = lambda *_: Response(b"upstream connect error", status=status)
    checks = await pods.verify(new, old)
    assert verdict(checks) == ("smoke", "Error")
    assert "mesh" in checks["smoke"].message
    assert checks["outputs"].result == "Error"


@pytest.mark.parametrize("fault", [{"error_kind": "500"}, {"fault": "hang"}], ids=str)
async def test_a_fault_of_both_pods_is_an_error(pods, fault):
    checks = await pods.verify(pods.start(**fault), pods.old(**fault))
    assert verdict(checks) == ("smoke", "Error")
    assert "The old pod fails alike" in checks["smoke"].message


@pytest.mark.parametrize(
    "fault",
    [{"error_kind": "500"}, {"error_kind": "400"}, {"error_kind": "empty"}, {"fault": "hang"}],
    ids=str,
)
async def test_a_broken_old_pod_does_not_block_its_cure(pods, fault):
    checks = await pods.verify(pods.start(), pods.old(**fault), options=Verify())
    assert verdict(checks) == "Pass"
    assert "The old pod is broken" in checks["outputs"].message


async def test_a_broken_old_pod_does_not_let_garbage_through(pods):
    checks = await pods.verify(pods.start(fault="garbage"), pods.old(error_kind="500"))
    assert verdict(checks) == ("outputs", "Inconclusive")


@pytest.mark.parametrize(
    ("words", "result"), [("provide a chat template", "Warn"), ("bad role", "Inconclusive")]
)
async def test_beside_a_broken_old_pod_only_a_base_model_may_refuse_chats(pods, words, result):
    new = pods.start()
    new.intercept = lambda _, request: "messages" in request and error(400, words)
    assert (await pods.verify(new, pods.old(error_kind="500"), options=SMOKE_ONLY))["smoke"].result == result


async def test_an_old_pod_that_is_only_busy_or_stopping_is_waited_for(pods, background):
    busy, stopping = pods.old("--max-num-seqs", "1"), pods.old()
    background(busy.serve_client(30_000))
    stopping.engine.crash("SIGTERM")
    for old in (busy, stopping):
        checks = await pods.verify(pods.start(), old, options=Verify(timeout="3s"))
        assert verdict(checks) == ("outputs", "Error")


@pytest.mark.parametrize(("old_rate", "result"), [(0, "Fail"), (0.2, "Warn")])
async def test_failures_now_and_then_count_against_the_old_pods(pods, old_rate, result):
    checks = await pods.verify(pods.start(error_rate=0.3), pods.old(error_rate=old_rate))
    assert (checks["outputs"].result, checks["failedRequests"].result) == ("Pass", result)


async def test_an_unreachable_or_lost_new_pod_is_an_error(pods):
    refusing, lost = pods.start(), pods.start(fault="hang")
    pods.network.listeners[refusing.address] = None
    asyncio.get_running_loop().call_later(30, pods.network.listeners.pop, lost.address)
    for new in (refusing, lost):
        assert verdict(await pods.verify(new, pods.old())) == ("smoke", "Error")


async def test_a_bad_build_fails_even_while_the_old_pod_is_unreachable(pods):
    old = pods.old()
    pods.network.listeners[old.address] = None
    assert verdict(await pods.verify(pods.start(fault="hang"), old)) == ("smoke", "Fail")


@pytest.mark.parametrize(("key", "result"), [("s3cret", "Pass"), ("wr0ng", "Error"), ("s3cret\n", "Error")])
async def test_a_bad_api_key_is_an_error_and_is_never_shown(pods, key, result):
    new = pods.start("--api-key", "s3cret", pod={"api_key": key})
    checks = await pods.verify(new, None, options=SMOKE_ONLY)
    assert checks["smoke"].result == result
    assert key.strip() not in repr(checks)


@pytest.mark.parametrize(("has_request_log", "outcome"), [(False, "Pass"), (True, "Error")])
async def test_an_old_pod_with_a_rotated_key_is_waited_for_only_if_it_can_be_let_in(
    pods, has_request_log, outcome
):
    old = pods.old("--api-key", "old", pod={"api_key": "new", "has_request_log": has_request_log})
    new, reference = pods.start("--api-key", "new", pod={"api_key": "new"}), await pods.reference(pods.old())
    checks = await pods.verify(new, old, reference=reference, options=Verify())
    assert checks["outputs"].result == "Pass"
    assert outcome in verdict(checks)


async def test_a_defect_of_ours_is_an_error(pods, monkeypatch):
    monkeypatch.setattr("vllm_fleet.clients.vllm.client.EngineClient.stream", None)
    assert verdict(await pods.verify(pods.start(), None)) == ("smoke", "Error")


async def test_a_failure_does_not_quote_the_users_prompt(pods):
    private, new = "the merger with Initech", pods.start()
    new.intercept = lambda _, request: request.get("prompt") == private and error(500, f"bad: {private}")
    checks = await pods.verify(new, pods.old(), prompts=[private])
    assert verdict(checks) == ("outputs", "Fail")
    assert "Initech" not in repr(checks)


@pytest.mark.parametrize("nan", [None, float("nan")])
async def test_nan_fails(pods, nan):
    def spoil(path, request, reply):
        if "logprobs" in request:
            reply["choices"][0]["logprobs"]["token_logprobs"][0] = nan

    new = pods.start()
    new.edit = spoil
    checks = await pods.verify(new, None, old_pods=OldPods.REPLACED)
    assert (checks["generation"].result, checks["generation"].node) == ("Fail", new.endpoint.node)
