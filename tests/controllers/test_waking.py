"""Which deployments a change wakes, and which of them go first."""

import asyncio
from itertools import count
from types import SimpleNamespace

import pytest

from tests.cli.samples import chat
from tests.clients.kube.mock import until
from tests.compat.samples import labels, node
from vllm_fleet.clients.kube.workqueue import WorkQueue
from vllm_fleet.controllers import cluster_cache as cluster_module
from vllm_fleet.controllers.cluster_cache import ClusterCache

HEALTHY = {"phase": "Healthy", "observedGeneration": 1}


class Rig:
    def __init__(self):
        self.queue, self._versions = WorkQueue(), count(1)
        self.cluster = ClusterCache(SimpleNamespace(scope=None), self.queue)

    def stamped(self, manifest, **metadata):
        version = {"resourceVersion": str(next(self._versions))}
        return manifest | {"metadata": manifest["metadata"] | version | metadata}

    def node(self, name, node_labels):
        self.cluster.caches[0].observe(self.stamped(node(name, node_labels)))

    def deployment(self, name, status, generation=1, **spec):
        manifest = chat(name, **spec) | {"status": status}
        self.cluster.deployment_cache.deliver(
            self.stamped(manifest, namespace="ml", uid=name, generation=generation)
        )

    def child(self, kind, owner):
        metadata = {
            "name": owner,
            "labels": {"vllmfleet.io/deployment": owner},
            "ownerReferences": [{"uid": owner, "controller": True}],
        }
        manifest = self.stamped({"kind": kind, "metadata": metadata}, namespace="ml", uid=kind)
        self.cluster.children[kind].observe(manifest)

    async def woken(self):
        """In the order of their reconciles."""
        await asyncio.sleep(0.005)  # The loop's timers fire in order, and the cluster's are due at once.
        names = []

        async def note(key):
            names.append(key[1])

        worker = asyncio.create_task(self.queue.run(note, workers=1))
        await until(lambda: not self.queue.depth)
        worker.cancel()
        return names


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(cluster_module, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(cluster_module, "RECOUNT_SECONDS_PER_DEPLOYMENT", 0)
    rig = Rig()
    rig.node("a", labels(pool="h100"))
    rig.deployment("healthy", HEALTHY)
    rig.deployment("selective", HEALTHY, podTemplate={"spec": {"nodeSelector": {"team": "ml"}}})
    rig.deployment("blocked", HEALTHY | {"phase": "Blocked"})
    await rig.woken()
    return rig


async def test_a_heartbeat_wakes_nobody(rig):
    rig.node("a", labels(pool="h100"))
    assert await rig.woken() == []


async def test_a_label_wakes_only_those_that_may_depend_on_it(rig):
    rig.node("a", labels(pool="h100") | {"team": "ml"})
    assert await rig.woken() == ["selective", "blocked"]


async def test_another_node_of_a_known_class_is_counted_last(rig):
    rig.node("b", labels(pool="h100"))
    assert await rig.woken() == ["selective", "blocked", "healthy"]


async def test_a_new_class_wakes_all_alike(rig):
    rig.node("b", labels(pool="h100", driver="575.57.08", cuda="12.9"))
    assert await rig.woken() == ["healthy", "selective", "blocked"]


async def test_where_an_affinity_may_name_nodes_every_change_wakes_all(rig):
    without_discovery = {"cloud.google.com/gke-accelerator": "nvidia-l4"}
    rig.node("b", without_discovery)
    await rig.woken()
    rig.node("c", without_discovery)
    assert await rig.woken() == ["healthy", "selective", "blocked"]
