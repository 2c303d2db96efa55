import asyncio
from itertools import count

import pytest

from tests.clients.kube.mock import pod, until
from vllm_fleet.clients.kube import kopf_cache
from vllm_fleet.clients.kube.kopf_cache import KopfCache
from vllm_fleet.clients.kube.resources import PODS


def versions(cache):
    return {
        name: (each["metadata"]["uid"], each["metadata"]["resourceVersion"])
        for (_, name), each in cache.objects.items()
    }


@pytest.fixture
def cache(kube, monkeypatch):
    monkeypatch.setattr(kopf_cache, "CHECK_SECONDS", 0.01)
    return KopfCache(kube, PODS, read=lambda obj: obj | {"spec": obj["spec"]}, on_change=lambda *_: None)


@pytest.fixture
def start(cache, server, background):
    """Has kopf deliver the objects that the server lists, and returns the informer's watch."""

    async def run(*objects):
        server.pods = list(objects)
        background(cache.run())
        for each in objects:
            cache.deliver(each)
        await cache.synced.wait()
        return await server.next_watch()

    return run


async def test_it_is_synced_once_kopf_has_delivered_all_that_was_listed(cache, server, background):
    first, second = server.pods = [pod("a", 1, uid="a"), pod("b", 2, uid="b")]
    background(cache.run())
    watch = await server.next_watch()
    assert "as=PartialObjectMetadataList;" in server.requests[0].headers["Accept"]
    assert "as=PartialObjectMetadata;" in watch.headers["Accept"]
    cache.deliver(first)
    cache.deliver(pod("b", 1, uid="b"))
    await asyncio.sleep(0.03)
    assert not cache.synced.is_set()
    cache.deliver(second)
    await cache.synced.wait()


async def test_catching_up_waits_for_kopf(cache, server, start, background):
    await start(pod("chat", 1, uid="a"))
    server.pods, server.version = [pod("chat", 11, uid="a")], 11
    catching_up = background(cache.catch_up())
    await server.next_watch()
    await asyncio.sleep(0.03)
    assert not catching_up.done()
    cache.deliver(server.pods[0])
    await catching_up


async def test_what_went_during_an_expired_watch_is_forgotten(cache, server, start):
    watch = await start(pod("gone", 1, uid="a"), pod("replaced", 2, uid="b"))
    cache.deliver(pod("brief", 11, uid="d"))
    assert versions(cache) == {"gone": ("a", "1"), "replaced": ("b", "2"), "brief": ("d", "11")}

    server.pods, server.version = [pod("replaced", 15, uid="c")], 20
    watch.expire()
    await server.next_watch()
    cache.deliver(pod("gone", 12, uid="a"))
    cache.deliver(server.pods[0])
    await until(lambda: versions(cache) == {"replaced": ("c", "15")})


async def test_after_a_restore_of_etcd_an_older_version_is_the_truth(cache, server, start):
    server.version = 9000
    watch = await start(pod("chat", 9000, uid="a"))
    server.pods, server.version = [pod("chat", 4000, uid="a")], 4000
    watch.expire()
    await cache.stalled.wait()
    cache.deliver(server.pods[0])
    assert versions(cache) == {"chat": ("a", "4000")}


async def test_an_event_that_kopf_never_delivers_is_a_failure(cache, start, monkeypatch):
    monkeypatch.setattr(kopf_cache, "STALL_SECONDS", 0.01)
    (await start()).send("ADDED", pod("chat", 11, uid="a"))
    await cache.stalled.wait()
    assert cache.failures


async def test_our_own_writes_do_not_hide_that_kopf_is_silent(cache, start, monkeypatch):
    monkeypatch.setattr(kopf_cache, "STALL_SECONDS", 0.2)
    watch = await start(pod("a", 1, uid="a"), pod("b", 2, uid="b"))
    watch.send("MODIFIED", pod("a", 11, uid="a"))
    numbers = count(20)

    def is_stalled_despite_a_write():
        cache.observe(pod("b", next(numbers), uid="b"))
        return cache.stalled.is_set()

    await until(is_stalled_despite_a_write)


async def test_an_unreadable_object_keeps_its_last_record_and_holds_nothing_up(cache, start):
    cache.deliver(pod("chat", 1, uid="a"))
    await start({"metadata": pod("chat", 2, uid="a")["metadata"]})
    assert versions(cache) == {"chat": ("a", "1")}


async def test_the_late_reply_to_a_write_does_not_bring_a_deleted_object_back(cache):
    cache.deliver(pod("chat", 1, uid="a"))
    cache.observe(pod("chat", 3, uid="a"))
    cache.deliver(pod("chat", 2, uid="a"))
    assert versions(cache) == {"chat": ("a", "3")}

    cache.deliver(pod("chat", 5, uid="a"), deleted=True)
    cache.observe(pod("chat", 4, uid="a"))
    assert cache.objects == {}
