import asyncio
import errno
import fcntl
import hashlib
import os
import shutil

import pytest

from tests.in_pod.rig import BAD_REQUEST, DONE, GOOD, HANG, PROMPT, STREAM, answer, delta, in_virtual_time
from vllm_fleet.api import names
from vllm_fleet.in_pod.request_log import exchange, log, protocol, slots
from vllm_fleet.in_pod.request_log.request import WITHOUT_MODEL
from vllm_fleet.rollout.analysis.request_log import ROUTES_WITHOUT_MODEL, Reply

WORD = delta(content="word")
AT_ONCE = answer(WORD, delta("stop"), DONE)


def test_the_pod_and_the_operator_use_the_same_names():
    ours = (protocol.LOG_PATH, protocol.POD_HEADER.decode(), protocol.ACCESS_HEADER.decode())
    assert ours == (names.REQUEST_LOG_PATH, names.POD_HEADER, names.ACCESS_HEADER)
    assert slots.REPLY.keys() == Reply.model_fields.keys()


@in_virtual_time
async def test_no_prompt_output_key_or_address_is_kept(network):
    old, new = network.start(key="the-key"), network.start("new", key="the-key")
    old.copy("all", new)
    caller = {"headers": {"authorization": "Bearer the-key"}, "client": ("192.0.2.7", 1)}
    await old.record(GOOD, **caller)
    old.server.script = new.server.script = BAD_REQUEST
    await old.ask(PROMPT | {"model": "a private name"}, **caller)
    await old.ask(path="/a/private/path", **caller)
    assert sorted((each.route, each.model) for each in (await old.records())[1:]) == [
        ("/v1/chat/completions", "?"),
        ("other", ""),
    ]
    kept = b"".join(file.read_bytes() for pod in (old, new) for file in pod.run.iterdir())
    assert [word for word in (b"private", b"secret", b"the-key", b"192.0.2") if word in kept] == []


@in_virtual_time
async def test_a_name_is_recorded_if_the_pod_was_started_with_it_or_has_served_it(network):
    pod = network.start("old", "--lora-modules", "sql=org/sql", '{"name": "law", "path": "org/law"}')
    await pod.ask(PROMPT | {"model": "loaded-later"})
    pod.server.script = BAD_REQUEST
    for name in ("sql", "law", "loaded-later", "org/sql"):
        await pod.ask(PROMPT | {"model": name})
    assert [each.model for each in await pod.records()][1:] == ["sql", "law", "loaded-later", "?"]


@in_virtual_time
async def test_the_largest_record_fits_its_slot(network):
    old, new = network.start(), network.start("new")
    old.copy("all", new)
    record = (await old.record(GOOD, PROMPT | {"model": '"\0é' * 200})).model_dump(mode="json")
    figures = dict.fromkeys(slots.REPLY, 12345.123456) | {"outcome": "unauthorized", "status": 500}
    figures |= dict.fromkeys(("truncated", "called_tool", "tokens_are_exact"), False)
    record |= {
        "features": ["stream", "tools", "format", "media", "logprobs", "many", "uncopyable"],
        "reply": figures,
    }
    record |= {"other": figures, "number": 10**12, "started_at": 1e8 + 0.123456}
    with (old.run / "scratch").open("wb") as file:
        slots.write(file.fileno(), 0, slots.pack(record))
        assert os.fstat(file.fileno()).st_size == slots.SIZE


@in_virtual_time
async def test_callers_are_told_apart_across_processes_and_behind_a_proxy(network):
    one, two = network.start(), network.start()
    await one.ask(client=("a", 1))
    await two.ask(client=("a", 2))
    await one.ask(client=("b", 1))
    await one.ask(client=("a", 1), headers={"x-forwarded-for": "c"})
    await one.ask(client=("b", 1), headers={"x-forwarded-for": "c, d"})
    await one.ask(client=("a", 1), headers={"authorization": "Bearer k"})
    clients = [each.client for each in await two.records()]
    assert [clients.index(each) for each in clients] == [0, 0, 2, 3, 3, 5]


@in_virtual_time
async def test_the_load_covers_every_process_and_leaves_the_request_out(network):
    one, two = network.start(), network.start()
    one.server.script = answer(WORD, 10, delta("stop"))
    two.server.script = answer(2, WORD, 5, delta("stop"))
    await asyncio.gather(await one.start(), await two.start(STREAM | {"messages": ["b"]}), await two.start())
    second, third, first = (each.reply for each in await one.records())
    starts = [(each.open_at_start, each.waiting_at_start) for each in (first, second, third)]
    assert starts == [(0, 0), (1, 0), (2, 1)]
    assert [each.batch for each in (first, second, third)] == pytest.approx([1, 2, 2], abs=0.01)
    assert (first.prefilled_bytes, third.prefilled_bytes) == (second.fresh_bytes + third.fresh_bytes, 0)
    assert (first.recent_bytes, second.recent_bytes) == pytest.approx((0, first.fresh_bytes), abs=1)
    await one.ask()
    assert (await one.records())[-1].reply.recent_bytes == 0


@in_virtual_time
async def test_only_what_follows_a_known_beginning_is_fresh_until_a_restart(network):
    async def fresh(pod, ending, **fields):
        return (await pod.record(GOOD, fields | {"prompt": "Be brief. " * 1000 + ending})).reply.fresh_bytes

    one, two = network.start(), network.start()
    assert await fresh(one, "a" * 500) > 10_500
    assert 500 <= await fresh(two, "b" * 500, max_tokens=5) < 500 + 330
    assert await fresh(one, "b" * 500, cache_salt="mine") > 10_500
    one.app.close()
    assert await fresh(network.start(), "a" * 500) > 10_500


@in_virtual_time
async def test_another_process_sees_an_open_request_and_how_long_it_has_been_silent(network):
    one, two = network.start(), network.start()
    one.server.script = answer(*[WORD, 1] * 10, HANG)
    await one.start()
    await asyncio.sleep(100)
    (rough,), (exact,) = (await two.page()).open, (await one.page()).open
    assert (exact.number, exact.reply.outcome, exact.reply.text_bytes) == (0, "open", 40)
    assert (exact.reply.seconds, exact.reply.silent) == pytest.approx((100, 91), abs=0.01)
    assert 91 <= rough.reply.silent <= 96.1


@in_virtual_time
async def test_a_dead_processs_requests_are_crashed_once_and_leave_the_load(network):
    dying, peer = network.start(), network.start("new")
    before = await dying.record(GOOD)
    name = (await dying.page()).log
    dying.copy("all", peer)
    peer.server.script = answer(HANG)
    await dying.ask()
    dying.server.script = answer(WORD, HANG)
    await dying.start()
    dying.app.close()

    restarted = network.start()
    restarted.write(copy="")
    await restarted.ask()
    records = await restarted.records()
    assert [each.reply.outcome for each in records] == ["ok", "ok", "crashed", "ok"]
    assert (records[0], records[-1].reply.open_at_start, (await restarted.page()).log) == (before, 0, name)


@in_virtual_time
async def test_the_log_is_bounded_and_keeps_failures_for_longer(network, monkeypatch):
    for name, value in {"RECENT": 11, "FAILURES": 4, "PAGE": 2, "MOST_OPEN": 3}.items():
        monkeypatch.setattr(log, name, value)
    pod, sizes = network.start(), set()
    for number in range(1, 61):
        pod.server.script = BAD_REQUEST if number in (3, 5, 20, 40, 55) else AT_ONCE
        await pod.ask()
        if number > 11:
            sizes.add(sum(file.stat().st_size for file in pod.run.iterdir()))
    assert [each.number for each in await pod.records()] == [20, 40, *range(51, 61)]
    assert (len(sizes), (await pod.page(after=99)).requests) == (1, [])

    pod.server.script = GOOD
    running = [await pod.start() for _ in range(5)]
    assert len((await pod.page()).open) == 3
    await asyncio.gather(*running)
    assert (await pod.page()).last == 65


@pytest.mark.parametrize("damage", ["header", "record", "truncation"])
@in_virtual_time
async def test_a_damaged_log_is_never_served_under_its_old_name(network, damage):
    pod = network.start()
    await pod.record(BAD_REQUEST)
    name, file = (await pod.page()).log, pod.run / "requests"
    data = file.read_bytes()
    damaged = {
        "header": b"!" + data[1:],
        "record": data.replace(b"rejected", b'ok"     '),
        "truncation": data[:4096],
    }
    file.write_bytes(damaged[damage])

    assert (await pod.read_log())[0] == (200 if damage == "header" else 500)
    assert (await pod.record(GOOD)).number == 1
    assert (await pod.page()).log != name


@in_virtual_time
async def test_a_full_volume_harms_no_client_and_hides_no_gap(network, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    pod = network.start()
    usual, name = await pod.ask(), (await pod.page()).log
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        assert await pod.ask() == usual
        assert (await pod.read_log())[0] == 500
    assert (await pod.record(GOOD)).reply.open_at_start == 0
    assert (await pod.page()).log != name


@in_virtual_time
async def test_a_missing_volume_harms_no_client(network):
    usual, pod = await network.start("new").ask(), network.start()
    shutil.rmtree(pod.run)
    assert await pod.ask() == usual
    assert (await pod.read_log())[0] == 500
    pod.run.mkdir()
    assert (await pod.record(GOOD)).reply.outcome == "ok"


@in_virtual_time
async def test_a_process_that_is_stopped_with_the_lock_is_waited_for_only_once(network, monkeypatch):
    pod, naps = network.start(), []
    usual = await pod.ask()
    monkeypatch.setattr(log.time, "sleep", naps.append)
    with (pod.run / "requests").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert [await pod.ask() for _ in range(20)] == [usual] * 20
    assert 0 < sum(naps) < 0.5
    assert (await pod.read_log())[0] == 500


@pytest.mark.parametrize("part", ["ParsedRequest", "ReplyParser", "route_of"])
@in_virtual_time
async def test_a_bug_in_the_middleware_reaches_neither_the_client_nor_the_pods_log(
    network, monkeypatch, caplog, part
):
    def bug(*arguments):
        raise type(f"BugIn{part}", (Exception,), {})(arguments)

    pod = network.start()
    usual = await pod.ask()
    monkeypatch.setattr(exchange, part, bug)
    assert await pod.ask() == usual
    assert caplog.messages[0].endswith(f"BugIn{part}")
    assert (await pod.page()).open == []


@pytest.mark.parametrize("query", [b"after=-1", b"after=a", b"after=", b"before=1"])
@in_virtual_time
async def test_a_bad_cursor_is_refused_by_name(network, query):
    pod = network.start()
    status, body = await pod.ask(
        b"", names.REQUEST_LOG_PATH, headers={names.POD_HEADER: pod.uid}, query_string=query
    )
    assert (status, b"after" in body) == (400, True)


@pytest.mark.parametrize("flags", [(), ("--api-key", "started", "second"), ("--api_key=started",)])
@in_virtual_time
async def test_only_the_operators_token_gets_the_key_that_the_pod_started_with(network, flags):
    async def status(**headers):
        sent = {"authorization": "Bearer rotated", names.POD_HEADER: pod.uid} | headers
        return (await pod.ask(headers=sent))[0]

    pod = network.start("old", *flags, key="overruled" if flags else "started")
    pod.server.key, digest = "started", hashlib.sha256(b"token").hexdigest()
    assert await status(**{names.ACCESS_HEADER: "token"}) == 401
    pod.write(access=digest)
    assert await status() == 401
    assert [await status(**{names.ACCESS_HEADER: each}) for each in ("", digest, "token")] == [401, 401, 200]
    assert names.ACCESS_HEADER.encode() not in pod.server.seen[0][1]


@in_virtual_time
async def test_a_client_cannot_pass_for_the_operator_or_a_copy(network):
    pod = network.start()
    record = await pod.record(GOOD, headers={names.POD_HEADER: "a guess", "x-vllm-fleet-copy": "1"})
    assert (record.source, protocol.COPY_HEADER in pod.server.seen[0][1]) == ("client", False)


def test_the_operator_and_the_pod_agree_on_which_routes_use_no_model():
    assert set(WITHOUT_MODEL) == set(ROUTES_WITHOUT_MODEL)
