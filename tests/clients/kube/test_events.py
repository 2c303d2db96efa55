import pytest

from vllm_fleet.clients.kube import events
from vllm_fleet.clients.kube.events import Recorder

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "x", "uid": "u"}}


async def test_repeats_raise_the_count_every_two_minutes(kube, server):
    times = iter([0, 119, 119, 120])
    recorder = Recorder(kube, lambda: next(times))
    for message in "aaba":
        await recorder.record(POD, reason="Blocked", message=message, warning=True)
    assert [request.body["message"] for request in server.requests] == ["a", "b", "a"]
    first, _, repeat = server.requests
    assert (repeat.method, repeat.path) == ("PATCH", "/api/v1/namespaces/x/events/p-1")
    assert repeat.body == {"count": 3, "lastTimestamp": "1970-01-01T00:02:00Z", "message": "a"}
    assert (first.method, first.path, first.body["type"]) == (
        "POST",
        "/api/v1/namespaces/x/events",
        "Warning",
    )
    assert first.body["involvedObject"] == {"apiVersion": "v1", "kind": "Pod", **POD["metadata"]}


async def test_memory_is_bounded(kube, server, monkeypatch):
    monkeypatch.setattr(events, "MAX_REMEMBERED", 2)
    recorder = Recorder(kube)
    for message in "abcca":
        await recorder.record(POD, reason="Blocked", message=message)
    assert [request.body["message"] for request in server.requests] == list("abca")


async def test_a_long_message_is_cut(kube, server):
    await Recorder(kube).record(POD, reason="Blocked", message="é" * 2000)
    assert server.requests[0].body["message"] == "é" * 510 + "..."


async def test_a_failure_is_swallowed_and_not_remembered(kube, server):
    server.failures = [403]
    recorder = Recorder(kube)
    for involved in ({}, POD, POD):
        await recorder.record(involved, reason="Blocked", message="m")
    assert len(server.requests) == 2


async def test_an_event_that_has_expired_is_posted_again(kube, server):
    recorder = Recorder(kube, iter([0, 200, 400, 4000]).__next__)
    for failures in ([], [404], [], []):
        server.failures = failures
        await recorder.record(POD, reason="Blocked", message="m")
    assert [(each.method, each.path.rpartition("/")[2], each.body["count"]) for each in server.requests] == [
        ("POST", "events", 1),
        ("PATCH", "p-1", 2),
        ("POST", "events", 2),
        ("PATCH", "p-3", 3),
        ("POST", "events", 1),
    ]


@pytest.mark.parametrize(("fold", "posts", "patches"), [(True, 11, 4), (False, 61, 0)])
async def test_a_flap_with_ever_new_messages_is_folded(kube, server, fold, posts, patches):
    now = 0
    recorder = Recorder(kube, lambda: now, fold=fold)
    for now in range(0, 600, 10):
        await recorder.record(POD, reason="PodCrashed", message=f"It crashed at {now}.")
    await recorder.record(POD, reason="Serving", message="Well again.")
    methods = [request.method for request in server.requests]
    assert (methods.count("POST"), methods.count("PATCH")) == (posts, patches)
