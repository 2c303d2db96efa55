import asyncio
import subprocess
import sys
from collections import Counter

import pytest

from tests.in_pod.rig import (
    BAD_REQUEST,
    CHAT,
    DONE,
    GOOD,
    HANG,
    PROMPT,
    STREAM,
    answer,
    delta,
    encoded,
    in_virtual_time,
    play,
    whole,
)
from vllm_fleet.api.names import POD_HEADER
from vllm_fleet.in_pod.request_log import protocol, request

RESPONSES = "/v1/responses"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def picture(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


def shadowing(network, old_key=None, new_key=None, **new_environ):
    old, new = network.start("old", key=old_key), network.start("new", key=new_key, **new_environ)
    new.write(traffic="standby")
    old.copy("all", new)
    return old, new


def checking_failures(network):
    old, new = network.start("old"), network.start("new")
    old.write(traffic="warm")
    new.copy("failures", old)
    return old, new


@in_virtual_time
async def test_a_copy_runs_beside_the_original_which_never_waits_for_it(network):
    old, new = shadowing(network)
    new.server.script = answer(5, delta(content="other words"), 5, delta("length"), DONE)
    headers = {"x-tenant": "a", "traceparent": "00", "x-data-parallel-rank": "3"}
    status, body = await old.ask(headers=headers)

    assert (status, b"a secret" in body, b"other" in body) == (200, True, False)
    page = await old.page()
    assert page.now == pytest.approx(1.5, abs=0.01)
    assert (page.requests, page.open[0].reply.outcome) == ([], "ok")
    (original,), (copy,) = await old.records(), await new.records()
    assert (copy.source, original.other) == ("copy", copy.reply)
    assert copy.started_at == pytest.approx(original.started_at, abs=0.01)
    assert (copy.reply.first_token, copy.reply.truncated) == (pytest.approx(5, abs=0.01), True)
    size = b"%d" % len(encoded(STREAM))
    wanted = {b"x-tenant": b"a", b"content-length": size, b"x-vllm-fleet-copy": b"1"}
    assert new.server.seen == [(CHAT, wanted, encoded(STREAM))]


@in_virtual_time
async def test_only_clients_requests_are_copied_and_only_while_the_annotation_is_set(network):
    old, new = shadowing(network)
    new.copy("all", old)
    await old.ask()
    await old.ask(headers={POD_HEADER: old.uid})
    for setting in ("", "{", "[]", '{"copy": "all", "to": []}', '{"copy": "all", "to": [1]}'):
        old.write(copy=setting)
        assert (await old.ask())[0] == 200
    assert [each.source for each in await old.records()] == ["client", "operator", *["client"] * 5]
    assert len(new.server.seen) == 1


@pytest.mark.parametrize(
    ("path", "fields", "reason"),
    [
        (CHAT, {"kv_transfer_params": {"do_remote_decode": True}}, "sideEffects"),
        (CHAT, {"ec_transfer_params": {"a": 1}}, "sideEffects"),
        (CHAT, {"vllm_xargs": {"kv_transfer_params": "x"}}, "sideEffects"),
        (CHAT, {"kv_transfer_params": None, "store": True}, None),
        (CHAT, picture("https://example.com/once.png"), "sideEffects"),
        (CHAT, picture("data:image/png;base64,AAAA"), None),
        (CHAT, {"tools": [{"type": "function"}]}, None),
        (CHAT, {"prompt": "a" * request.MOST_BYTES}, "tooLarge"),
        (RESPONSES, {"background": True}, "sideEffects"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "sideEffects"),
        (RESPONSES, {"tools": [{"type": "mcp"}]}, "sideEffects"),
        (RESPONSES, {"tools": [{"type": "function"}], "store": False}, None),
        (RESPONSES, {}, "sideEffects"),  # Only the new pod would store it.
        ("/v1/load_lora_adapter", {}, "sideEffects"),
        ("/v1/responses/resp_1/cancel", {}, "sideEffects"),
        ("/sleep", {}, "sideEffects"),
    ],
    ids=lambda value: str(value)[:30],
)
@in_virtual_time
async def test_a_request_with_side_effects_or_too_large_is_left_out_and_counted(
    network, path, fields, reason
):
    old, new = shadowing(network, VLLM_ENABLE_RESPONSES_API_STORE="1")
    record = await old.record(GOOD, PROMPT | fields, path)
    assert (record.not_copied, len(new.server.seen)) == (reason, 0 if reason else 1)
    assert old.server.seen[0][2] == encoded(PROMPT | fields)


@in_virtual_time
async def test_a_stranger_at_the_peers_address_gets_neither_prompt_nor_uid(network):
    old, new = shadowing(network)
    heard = []

    async def stranger(scope, receive, send):
        heard.append((scope, await receive()))
        signed = dict(scope["headers"])[protocol.OFFER_HEADER].split()[1]
        await play(whole(signed.decode()), send)

    other_pod = network.start("other")
    for network["new"] in (stranger, other_pod.app):
        assert (await old.record(GOOD)).not_copied == "unreachable"
    del network["new"]
    assert (await old.record(GOOD)).not_copied == "unreachable"
    assert (len(heard), other_pod.server.seen) == (1, [])
    assert "private" not in str(heard)
    assert new.uid not in str(heard)


@pytest.mark.parametrize("path", [protocol.LOG_PATH, protocol.OFFER_PATH, protocol.COPY_PATH])
@pytest.mark.parametrize(("uid", "given"), [("uid-old", None), ("uid-old", "uid-new"), ("", "")])
@in_virtual_time
async def test_our_paths_are_closed_without_the_uid(network, path, uid, given):
    pod = network.start()
    pod.write(uid=uid)
    status, _ = await pod.ask(path=path, headers={} if given is None else {POD_HEADER: given})
    assert (status, pod.server.seen) == (403, [])


@in_virtual_time
async def test_a_copy_crosses_a_key_rotation_and_a_refused_client_does_not(network):
    old, new = shadowing(network, "before", "after")
    assert (await old.record(GOOD, headers=bearer("before"))).other.outcome == "ok"
    for key in ("after", "wrong"):
        record = await old.record(GOOD, headers=bearer(key))
        assert (record.reply.outcome, record.other) == ("unauthorized", None)
    assert len(await new.records()) == 1


@in_virtual_time
async def test_a_serving_pod_lends_its_key_only_once_the_operator_has_found_it_outdated(network):
    old, new = network.start("old", key="before"), network.start("new", key="after")
    new.copy("all", old)
    record = await new.record(BAD_REQUEST, headers=bearer("after"))
    assert (record.other, record.not_copied, old.server.seen) == (None, "unreachable", [])
    old.write(access="0" * 64)
    assert (await new.record(BAD_REQUEST, headers=bearer("after"))).other.outcome == "ok"


@pytest.mark.parametrize("status", [401, 403, 429])
@pytest.mark.parametrize("mode", ["all", "failures"])
@in_virtual_time
async def test_a_client_that_the_users_middleware_refuses_is_not_copied(network, mode, status):
    old, new = shadowing(network)
    old.copy(mode, new)

    async def refuse(scope, receive, send):
        while (await receive())["more_body"]:
            pass
        await play(whole({}, status, after=1), send)

    old.server = refuse
    await old.ask()
    assert await new.records() == []


@in_virtual_time
async def test_a_copy_that_hangs_is_abandoned_and_leaves_the_engine(network):
    old, new = shadowing(network)
    new.server.script = answer(1, delta(content="a"), HANG)
    other = (await old.record(GOOD)).other
    assert (other.outcome, other.text_bytes, new.server.working) == ("abandoned", 1, 0)
    assert (other.seconds, other.silent) == pytest.approx((35, 34), abs=0.1)


@in_virtual_time
async def test_a_copy_has_as_long_as_a_long_original_needs(network):
    old, new = shadowing(network)
    new.server.script = answer(delta(content="a"), 400, delta("stop"))
    assert (await old.record(answer(delta(content="a"), 200, delta("stop")))).other.outcome == "ok"


@in_virtual_time
async def test_a_copy_that_raises_is_an_error(network):
    old, new = shadowing(network)
    new.server.script = [RuntimeError()]
    assert (await old.record(GOOD)).other.outcome == "error"


@in_virtual_time
async def test_the_receiver_takes_no_more_load_than_a_sender_has(network):
    new = network.start("new")
    senders = [network.start(f"old{index}") for index in range(6)]
    for old in senders:
        old.copy("all", new)
    new.server.script = answer(delta(content="a"), 20, delta("stop"))
    await asyncio.gather(*(old.ask() for old in senders))
    assert Counter([(await old.records())[0].not_copied for old in senders]) == {None: 3, "busy": 3}


@in_virtual_time
async def test_the_sample_is_bounded_and_has_room_for_a_rare_kind(network):
    old, _ = shadowing(network)
    for _ in range(200):
        await old.start()
    await old.ask(STREAM | {"tools": [{"type": "function"}]})
    *common, rare = await old.records()
    assert (rare.features, rare.other.outcome) == (("stream", "tools"), "ok")
    assert Counter(each.not_copied for each in common) == {None: 48, "busy": 152}


@in_virtual_time
async def test_a_failure_is_tried_on_the_old_pods_in_turn(network):
    old, new = checking_failures(network)
    also_bad = network.start("also-bad")
    also_bad.write(traffic="warm")
    also_bad.server.script = BAD_REQUEST
    new.copy("failures", old, also_bad)
    assert (await new.record(GOOD)).other is None
    assert (await new.record(answer(HANG), patience=5)).other is None
    assert {(await new.record(BAD_REQUEST)).other.outcome for _ in range(2)} == {"ok", "rejected"}
    assert (len(old.server.seen), len(also_bad.server.seen)) == (1, 1)


@in_virtual_time
async def test_three_good_requests_are_tried_after_each_error_of_the_server(network):
    _, new = checking_failures(network)
    scripts = [BAD_REQUEST, GOOD, whole({}, 500), *[GOOD] * 4]
    assert [bool((await new.record(each)).other) for each in scripts] == [True, False, *[True] * 4, False]


@in_virtual_time
async def test_samples_of_good_requests_are_few_and_only_taken_when_asked_for(network):
    old, new = checking_failures(network)
    await new.ask()
    new.copy("failures", old, samples=True)
    for _ in range(20):
        await new.ask()  # Each takes a second and a half.

    copied = [each for each in await new.records() if each.other]
    assert [(each.is_sample, each.other.outcome) for each in copied] == [(True, "ok")] * 3
    assert len(old.server.seen) == 3


@in_virtual_time
async def test_a_picture_is_fetched_again_only_after_a_failure(network):
    old, new = checking_failures(network)
    new.copy("failures", old, samples=True)
    await new.ask(picture("https://pictures.example/1.png"))
    new.server.script = BAD_REQUEST
    await new.ask(picture("https://pictures.example/2.png"))

    records = [each for each in await new.records() if each.source == "client"]
    assert [bool(each.other) for each in records] == [False, True]
    assert (records[1].fails_again, len(new.server.seen)) == (True, 3)
    assert [b"2.png" in body for _, _, body in old.server.seen] == [True]


@in_virtual_time
async def test_an_old_pod_that_has_clients_again_takes_no_failure(network):
    old, new = checking_failures(network)
    old.write(traffic="serving")
    new.server.script = BAD_REQUEST
    await new.ask()
    assert ([each.not_copied for each in await new.records()], old.server.seen) == (["busy"], [])


@in_virtual_time
async def test_a_request_that_killed_the_engine_never_reaches_a_serving_pod(network):
    old, new = checking_failures(network)
    new.server.script = whole({}, 500)
    await new.ask()
    await asyncio.sleep(0.5)
    new.server.health = 503
    assert ((await new.records())[0].other, old.server.seen) == (None, [])


@pytest.mark.parametrize("fields", [{"prompt_logprobs": 0}, {"echo": True, "logprobs": 0}])
@in_virtual_time
async def test_a_request_that_scores_its_prompt_never_reaches_a_serving_pod(network, fields):
    old, new = checking_failures(network)
    assert ((await new.record(BAD_REQUEST, PROMPT | fields)).not_copied, old.server.seen) == (
        "sideEffects",
        [],
    )


@in_virtual_time
async def test_one_clients_failures_neither_flood_the_old_pod_nor_crowd_out_anothers(network):
    old, new = checking_failures(network)
    old.server.script = new.server.script = BAD_REQUEST
    for _ in range(100):
        await new.ask()
        await asyncio.sleep(0.1)
    await new.ask(client=("another", 1))
    assert (await new.records())[-1].other.outcome == "rejected"
    assert 10 <= len(old.server.seen) <= 18


@in_virtual_time
async def test_a_pod_that_drains_takes_no_copy(network):
    old, new = shadowing(network)
    hook = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), 2); print(); sys.stdin.read()"
    command = [sys.executable, "-uSc", hook, new.run / "stopping"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:  # noqa: ASYNC220
        process.stdout.readline()
        assert (await old.record(GOOD)).not_copied == "busy"
    assert (await old.record(GOOD)).other.outcome == "ok"
