import asyncio

from tests.clients.kube.mock import until
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Expired
from vllm_fleet.clients.kube.workqueue import WorkQueue
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.deployment.informer import roll


def deployment(name, uid, version):
    metadata = {"name": name, "namespace": "ml", "uid": uid, "resourceVersion": str(version), "generation": 1}
    return {"metadata": metadata, "spec": {"image": "vllm", "model": {"name": "m"}}}


class Api(Kube):
    scope = None

    def __init__(self, *items):
        self.items, self.expiry = items, asyncio.Queue()

    async def pages(self, *_, **__):
        yield list(self.items), "10"

    async def watch(self, *_, **__):
        raise await self.expiry.get()
        yield


async def test_the_first_list_is_whole_and_what_went_during_an_expired_watch_is_forgotten(background):
    def uids():
        return {name: each.metadata.uid for (_, name), each in cluster.deployments.items()}

    api = Api(deployment("gone", "a", 1), deployment("replaced", "b", 2))
    cluster = ClusterCache(api, WorkQueue())
    cache = roll(api, cluster)
    background(cache.run())
    await cache.synced.wait()
    assert uids() == {"gone": "a", "replaced": "b"}

    api.items = [deployment("replaced", "c", 5)]
    api.expiry.put_nowait(Expired("too old"))
    await until(lambda: uids() == {"replaced": "c"})


async def test_after_a_restore_of_etcd_an_older_version_is_the_truth(background):
    api = Api(deployment("chat", "a", 9000))
    cluster = ClusterCache(api, WorkQueue())
    cache = roll(api, cluster)
    background(cache.run())
    await cache.synced.wait()

    api.items = [deployment("chat", "a", 4000)]
    api.expiry.put_nowait(Expired("too large"))

    await until(lambda: cluster.deployments["ml", "chat"].metadata.resource_version == "4000")


async def test_the_late_reply_to_a_write_does_not_bring_a_deleted_deployment_back():
    cluster = ClusterCache(Api(), WorkQueue())
    cluster.observe_deployment(deployment("chat", "a", 1))
    cluster.observe_written(deployment("chat", "a", 2))
    assert cluster.deployments["ml", "chat"].metadata.resource_version == "2"

    cluster.forget_deployment(("ml", "chat"), "a")
    cluster.observe_written(deployment("chat", "a", 3))

    assert cluster.deployments == {}
