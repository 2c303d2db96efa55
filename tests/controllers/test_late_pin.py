"""A revision does not wait for a slow hub, and is pinned when that answers."""

import asyncio

import pytest

from tests.cluster import simulation
from tests.cluster.deployment import serving
from vllm_fleet.compat.models.model import ModelFacts

COMMIT = "c" * 40


@pytest.mark.parametrize(("delay", "is_pinned"), [(600, True), (4000, False)])
def test_a_late_answer_pins_later_pods_and_restarts_none(cluster, monkeypatch, delay, is_pinned):
    """After an hour, the branch may no longer be what the running pods loaded."""

    async def describe(*_):
        await asyncio.sleep(delay)
        return ModelFacts(commit=COMMIT)

    def commits():
        pods = cluster.api.list("Pod")
        return {pod["metadata"]["uid"]: COMMIT in pod["spec"]["containers"][0]["args"] for pod in pods}

    monkeypatch.setattr(simulation._Hub, "describe", describe)
    chat = serving(cluster, {"a1": 8})
    first = commits()
    chat.run(delay + 10).edit(replicas=5)
    chat.run(60)

    assert list(first.values()) == [False] * 4
    assert first.items() <= commits().items()
    assert [pinned for uid, pinned in commits().items() if uid not in first] == [is_pinned]
