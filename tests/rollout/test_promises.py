"""Random clusters and random things that people do, with these promises checked every ten seconds."""

import math
import os
import random

import pytest

from tests.cluster.deployment import STEPS, serving
from tests.cluster.objects import REVISION, label

GATEWAY = {"gateway": {"parentRefs": [{"name": "public"}]}}
SEEDS = [
    pytest.param(seed, marks=pytest.mark.slow if seed >= 5 else ())
    for seed in range(int(os.environ.get("ROLLOUT_SEEDS", 15)))
]


def meddle(chat, chance):
    action = chance.choice(["image"] * 3 + ["abort", "retry", "promote", "promoteFull", "pause"])
    if action == "image":
        chat.edit(image=chance.choice(["old", "new", "newer", "crash", "garbage"]))
    elif chat.status.target and not (action.startswith("promote") and chat.fields["image"] == "garbage"):
        chat.command(action)


@pytest.mark.parametrize("seed", SEEDS)
def test_capacity_first_traffic_second_and_never_a_deadlock(cluster, seed):
    chance = random.Random(seed)
    replicas, gpus = chance.randint(2, 6), chance.choice([1, 2])
    spare, surge = chance.choice([0, 0, 1, 2, replicas]), chance.choice([0, 1, replicas])
    unavailable = chance.choice([0, 1, 2] if spare and surge else [1, 2])
    nodes = {f"a{index}": 2 * gpus for index in range((replicas + spare) // 2)}
    nodes["a9"] = (replicas + spare) % 2 * gpus + (gpus - 1)
    rollout = {"steps": STEPS[:-1], "maxSurge": surge, "maxUnavailable": unavailable, "keepPrevious": "3m"}
    traffic = chance.choice([{}, GATEWAY])
    chat = serving(cluster, nodes, replicas=replicas, gpus={"count": gpus}, rollout=rollout, traffic=traffic)
    floor = max(replicas - unavailable, 1)

    for _ in range(10):
        meddle(chat, chance)
        for _ in range(chance.randint(1, 25)):
            chat.run(10)
            assert sum(chat.serving.values()) >= floor
            assert chat.serving.keys().isdisjoint({"crash", "garbage"})
            # Left alone, a revision replaces a terminating pod at once, as any ReplicaSet does.
            pods = [pod for pod in chat.children("Pod") if "nodeName" in pod["spec"]]
            revisions = {label(pod, REVISION) for pod in pods}
            assert len(pods) <= replicas + surge or len(revisions) == 1
            for revision, weight in chat.weights.items():
                ready = sum(pod.ready for pod in chat.pods() if pod.revision == revision)
                assert ready >= max(math.floor((weight - 2) * floor / 100), 1)

    chat.edit(image="final")
    assert chat.run().until_phase("Healthy").serving == {"final": replicas}
    assert len(chat.run(300).children("ReplicaSet")) == 1
