"""kopf's stream, against a scripted API server."""

import asyncio

import pytest

from tests.clients.kube import mock
from tests.clients.kube.conftest import kube, no_real_cluster, server  # noqa: F401
from vllm_fleet.clients.kube import kopf_runtime
from vllm_fleet.clients.kube.workqueue import WorkQueue
from vllm_fleet.controllers import manager
from vllm_fleet.controllers.cluster_cache import ClusterCache

GROUP = {"name": "vllmfleet.io", "versions": [{"version": "v1alpha1"}]}
KIND = {"name": "vllmdeployments", "singularName": "", "kind": "VLLMDeployment", "namespaced": True}
DISCOVERY = {
    "/apis": {"groups": [GROUP | {"preferredVersion": {"version": "v1alpha1"}}]},
    "/apis/vllmfleet.io/v1alpha1": {"resources": [KIND | {"verbs": ["list", "watch", "patch"]}]},
}


@pytest.fixture
def cluster(kube, monkeypatch):  # noqa: F811
    monkeypatch.setattr(mock, "DISCOVERY", mock.DISCOVERY | DISCOVERY)
    monkeypatch.setattr(manager, "_RETRY_SECONDS", 0)
    return ClusterCache(kube, WorkQueue())


async def test_the_stream_starts_again_after_an_error_inside_its_watch(server, kube, cluster, background):  # noqa: F811
    background(manager._keep_kopf_running(kube, cluster, asyncio.Event()))
    (await server.next_watch()).send("ERROR", {"code": 500, "message": "etcdserver: leader changed"})

    metadata = {"name": "chat", "namespace": "ml", "uid": "u", "resourceVersion": "11"}
    spec = {"image": "vllm", "model": {"name": "m"}}
    (await server.next_watch()).send("ADDED", {"metadata": metadata, "spec": spec})

    await mock.until(lambda: ("ml", "chat") in cluster.deployments)


async def test_a_cache_that_has_stalled_makes_kopf_list_again(server, kube, cluster, background):  # noqa: F811
    background(manager._keep_kopf_running(kube, cluster, asyncio.Event()))
    await server.next_watch()
    cluster.deployment_cache.stalled.set()
    await server.next_watch()
    assert not cluster.deployment_cache.stalled.is_set()


async def test_a_stop_during_kopfs_discovery_leaves_no_task_to_fail(kube, cluster):  # noqa: F811
    running = asyncio.create_task(kopf_runtime.run_kopf(kube, cluster.kopf_caches, asyncio.Event()))
    async with asyncio.timeout(20):
        while not (discovery := list(filter(kopf_runtime._is_discovery, asyncio.all_tasks()))):  # noqa: ASYNC110
            await asyncio.sleep(0)

    running.cancel()
    await asyncio.wait([running])

    assert all(task.cancelled() for task in discovery)
