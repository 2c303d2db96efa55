"""Outputs are compared without an old pod, and earlier revisions show which build is right."""

import pytest

from tests.checks.verify.pods import verdict
from vllm_fleet.api.rollout import Verify
from vllm_fleet.checks.verify.reference import MAX_BYTES, parse_reference
from vllm_fleet.clients.vllm.failures import EngineError
from vllm_fleet.rollout.old_pods import OldPods

IN_PLACE = {"old_pods": OldPods.REPLACED, "options": Verify()}


@pytest.mark.parametrize("task", ["generate", "embed", "token_embed"])
async def test_a_replacement_in_place_is_held_to_the_reference(pods, task):
    reference = await pods.reference(pods.old(task=task))
    healthy = await pods.verify(pods.start(task=task), None, reference=reference, **IN_PLACE)
    assert (verdict(healthy), healthy["outputs"].result) == ("Pass", "Pass")
    assert "stored reference was used" in healthy["outputs"].message
    assert healthy["benchmarkThroughput"].result == "Skipped"
    damaged = await pods.verify(pods.start(task=task, fault="drift"), None, reference=reference, **IN_PLACE)
    assert verdict(damaged) == ("outputs", "Fail")


async def test_while_the_old_pod_is_away_garbage_fails_and_the_benchmark_waits(pods):
    away = {"reference": await pods.reference(pods.old()), "options": Verify()}
    assert verdict(await pods.verify(pods.start(fault="garbage"), None, **away)) == ("outputs", "Fail")
    assert verdict(await pods.verify(pods.start(), None, **away)) == ("benchmarkTTFT", "Error")
    assert verdict(await pods.verify(pods.start(), None, prompts=["Mine"], **away)) == ("outputs", "Error")


@pytest.mark.parametrize(
    ("old_pods", "result"),
    [(OldPods.EXPECTED, "Error"), (OldPods.REPLACED, "Inconclusive"), (OldPods.BROKEN, "Warn")],
)
async def test_with_nothing_to_compare_with_only_a_broken_revision_is_replaced(pods, old_pods, result):
    assert (await pods.verify(pods.start(), None, old_pods=old_pods))["outputs"].result == result


async def test_the_reference_shows_lost_chats_and_names(pods):
    reference = await pods.reference(pods.old(served="chat alias"))
    new = pods.start(error_kind="400", error_feature="chat")
    smoke = (await pods.verify(new, None, reference=reference, **IN_PLACE))["smoke"]
    assert smoke.result == "Fail"
    assert "'alias' would get 404" in smoke.message


async def test_a_damaged_reference_is_an_error_unless_the_old_pod_answers(pods):
    old = pods.old()
    whole = await pods.reference(old)
    flipped = whole[:99] + ("A" if whole[99] != "A" else "B") + whole[100:]
    assert not any(map(parse_reference, [whole[:-8], flipped, f"2{whole[1:]}", "1:", "1:é", "{}"]))
    checks = await pods.verify(pods.start(), None, reference=flipped, **IN_PLACE)
    assert verdict(checks) == ("outputs", "Error")
    assert "damaged" in checks["outputs"].message
    assert verdict(await pods.verify(pods.start(), old, reference=flipped)) == "Pass"


async def test_many_adapters_fit_and_a_broken_one_is_left_out(pods):
    adapters = ["--lora-modules", *(f"a{number}=org/a{number}" for number in range(12))]
    reference = await pods.reference(pods.old(*adapters, error_kind="500", error_model="a0"))
    assert len(reference) <= MAX_BYTES
    assert set(parse_reference(reference).results) == {"", *(f"a{number}" for number in range(1, 12))}
    new = pods.start("--lora-modules", "a11=org/a11", fault="drift", fault_model="a11")
    assert verdict(await pods.verify(new, None, reference=reference, **IN_PLACE)) == ("outputs", "Fail")


async def test_a_pod_that_fails_gives_no_reference(pods):
    with pytest.raises(EngineError):
        await pods.reference(pods.old(error_kind="500"))


@pytest.mark.parametrize(
    ("earlier", "old", "new", "result"),
    [
        ("", "drift", "", "Warn"),
        ("", "garbage", "garbage", "Fail"),
        ("", "garbage", "drift", "Inconclusive"),
        ("garbage", "", "garbage", "Fail"),
        ("", "", "drift", "Fail"),
    ],
)
async def test_an_earlier_revision_shows_which_build_is_right(pods, earlier, old, new, result):
    references = [await pods.reference(pods.old(version="0.31.0", fault=earlier))]
    checks = await pods.verify(pods.start(fault=new), pods.old(fault=old), earlier_references=references)
    assert checks["outputs"].result == result


async def test_an_old_pod_on_a_faulty_node_is_overruled_by_its_own_revisions_reference(pods):
    reference = await pods.reference(pods.old())
    assert verdict(await pods.verify(pods.start(), pods.old(fault="drift"), reference=reference)) == "Pass"


async def test_a_reference_does_not_excuse_what_only_the_users_prompts_show(pods):
    def spoil(path, request, reply):
        if "logprobs" in request and request["prompt"][:3] == [2, 2, 3]:
            reply["choices"][0]["logprobs"]["token_logprobs"] = [-9.0] * request["max_tokens"]

    new, old = pods.start(), pods.old()
    new.edit = spoil
    checks = await pods.verify(new, old, reference=await pods.reference(old), prompts=["the the a"])
    assert verdict(checks) == ("outputs", "Fail")


async def test_crashing_old_pods_leave_the_comparison_to_an_earlier_revision(pods):
    given = {"old_pods": OldPods.BROKEN, "earlier_references": [await pods.reference(pods.old())]}
    assert (await pods.verify(pods.start(), None, **given))["outputs"].result == "Pass"
    assert (await pods.verify(pods.start(fault="drift"), None, **given))["outputs"].result == "Fail"
