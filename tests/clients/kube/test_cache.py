import asyncio

import pytest

from tests.clients.kube.mock import pod
from vllm_fleet.clients.kube import client
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.clients.kube.resources import PODS


def trim(obj):
    node = obj["spec"]["nodeName"]
    return (obj["metadata"]["name"], node) if node else None


@pytest.fixture
def changes():
    return []


@pytest.fixture
def delays():
    return []


@pytest.fixture
async def cache(kube, server, background, changes, delays):
    async def sleep(seconds):
        delays.append(seconds)
        await asyncio.sleep(0)

    server.pods = [pod("p", 1), pod("q", 2), pod("r", 3, "b"), pod("dull", 4, None)]
    cache = Informer(
        kube, PODS, trim=trim, on_change=lambda *pair: changes.append(pair), index=lambda p: p[1], sleep=sleep
    )
    background(cache.run())
    return cache


async def deliver(server, watch, *events):
    """Returns the next watch, whose arrival shows that the events were handled."""
    for event in events:
        watch.send(*event)
    watch.end()
    return await server.next_watch()


async def test_lists_then_announces_only_changed_records(cache, server, changes):
    watch = await server.next_watch()
    assert cache.synced.is_set()
    assert sorted(cache.values()) == [("p", "a"), ("q", "a"), ("r", "b")]
    changes.clear()
    watch = await deliver(
        server,
        watch,
        ("MODIFIED", pod("p", 11, annotations={"long": "x" * 5_000_000})),
        ("MODIFIED", pod("p", 12, "b")),
        ("DELETED", pod("q", 13)),
        ("BOOKMARK", {"metadata": {"resourceVersion": "20"}}),
    )
    assert changes == [(("p", "a"), ("p", "b")), (("q", "a"), None)]
    assert (cache.indexed("a"), sorted(cache.indexed("b"))) == ([], [("p", "b"), ("r", "b")])
    assert watch.query["resourceVersion"] == "20"


async def test_a_relist_finds_missed_deletions(cache, server, changes):
    watch = await server.next_watch()
    changes.clear()
    server.pods, server.version = [pod("p", 1), pod("r", 3, "b")], 30
    watch.expire()
    await server.next_watch()
    assert changes == [(("q", "a"), None)]


async def test_an_outage_is_waited_out_with_growing_delays(cache, server, delays):
    watch = await server.next_watch()
    server.failures = [503] * 20
    await deliver(server, watch)
    assert delays[0] < delays[1] < delays[5] < delays[-1] <= 15
    assert cache.get("p", "ml") == ("p", "a")


async def test_a_silent_watch_is_replaced_at_once(cache, server, monkeypatch, delays):
    watch = await server.next_watch()
    monkeypatch.setattr(client, "WATCH_SILENCE_SECONDS", 1)
    await deliver(server, watch, ("MODIFIED", pod("p", 11)))
    assert (await server.next_watch()).query["resourceVersion"] == "11"
    assert delays == []


async def test_an_unreadable_object_harms_no_other(cache, server, caplog):
    broken = {"metadata": pod("p", 11)["metadata"]}
    await deliver(server, await server.next_watch(), ("MODIFIED", broken), ("ADDED", pod("s", 12)))
    assert (cache.get("p", "ml"), cache.get("s", "ml")) == (("p", "a"), ("s", "a"))
    assert "ml/p" in caplog.text


async def test_older_events_do_not_undo_our_write(cache, server):
    watch = await server.next_watch()
    cache.observe(pod("p", 100, "ours"))
    cache.observe(pod("p", 98, "our earlier write"))
    watch = await deliver(server, watch, ("MODIFIED", pod("p", 11, "old")), ("DELETED", pod("p", 97)))
    assert cache.get("p", "ml") == ("p", "ours")
    await deliver(server, watch, ("MODIFIED", pod("p", 100, "ours")), ("MODIFIED", pod("p", 101, "new")))
    assert cache.get("p", "ml") == ("p", "new")


async def test_a_late_reply_does_not_resurrect_an_object(cache, server):
    await deliver(server, await server.next_watch(), ("ADDED", pod("s", 11)), ("DELETED", pod("s", 12)))
    cache.observe(pod("s", 11))
    assert cache.get("s", "ml") is None


async def test_a_write_outside_the_selector_does_not_linger(cache, server):
    watch = await server.next_watch()
    cache.observe(pod("s", 11))
    await deliver(server, watch, ("MODIFIED", pod("p", 12)))
    assert cache.get("s", "ml") is None


async def test_a_relist_keeps_only_writes_made_during_it(cache, server):
    watch = await server.next_watch()
    cache.observe(pod("lost-in-a-restore", 99))
    server.before_page = lambda: cache.observe(pod("p", 11, "ours"))
    watch.expire()
    await server.next_watch()
    assert (cache.get("p", "ml"), cache.get("lost-in-a-restore", "ml")) == (("p", "ours"), None)


async def test_catching_up_lists_again_when_the_watch_lags(cache, server):
    await server.next_watch()
    server.pods, server.version = [pod("p", 11, "b")], 12
    await cache.catch_up()
    assert cache.values() == [("p", "b")]


async def test_catching_up_needs_no_list_when_the_watch_gets_there(cache, server, monkeypatch):
    monkeypatch.setattr("vllm_fleet.clients.kube.informer.CATCH_UP_SECONDS", 20)
    watch = await server.next_watch()
    server.version, server.before_page = 12, lambda: watch.send("MODIFIED", pod("p", 12, "b"))
    server.requests.clear()
    await cache.catch_up()
    assert cache.get("p", "ml") == ("p", "b")
    assert [request.query for request in server.requests] == [{"limit": "1"}]


@pytest.mark.parametrize(
    ("event", "probe_seconds", "must_list"),
    [
        (None, 0, False),
        (("MODIFIED", pod("p", 13, "b")), 0, False),
        (("MODIFIED", pod("p", 11, "b")), 0, True),
        (("ERROR", {"code": 410, "message": "too old"}), 0, True),
        (None, 3600, True),
    ],
    ids=["quiet", "a later change", "a missed change", "expired", "cut short"],
)
async def test_a_large_kind_is_listed_again_only_if_a_second_watch_casts_doubt(
    cache, server, monkeypatch, event, probe_seconds, must_list
):
    monkeypatch.setattr("vllm_fleet.clients.kube.informer.PAGE_SIZE", 2)
    monkeypatch.setattr("vllm_fleet.clients.kube.informer.PROBE_SECONDS", probe_seconds)
    await server.next_watch()
    server.pods, server.version = [pod("p", 11, "b")], 12
    catching_up = asyncio.create_task(cache.catch_up())

    probe = await server.next_watch()
    if event:
        probe.send(*event)
    probe.end()
    await catching_up

    assert probe.query["resourceVersion"] == "10"
    assert cache.get("p", "ml") == ("p", "b" if must_list else "a")


async def test_catching_up_ends_when_an_optional_kind_is_removed_meanwhile(kube, server, background):
    cache = Informer(kube, PODS, trim=trim, on_change=print, optional=True)
    background(cache.run())
    await server.next_watch()
    server.version, server.before_page = 12, lambda: server.failures.extend([404] * 9)
    await asyncio.wait_for(cache.catch_up(), 20)
    assert len(server.failures) < 9


async def test_catching_up_stays_in_the_one_namespace_that_may_be_read(kube, server):
    kube.scope = "ml"
    assert await kube.latest_version(PODS) == server.version
    assert [request.path for request in server.requests] == ["/api/v1/namespaces/ml/pods"]
