import asyncio

from tests.kube.mock import until
from vllm_fleet.controller.cluster import Cluster
from vllm_fleet.controller.roll import roll
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.errors import Expired
from vllm_fleet.kube.queue import WorkQueue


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


async def test_the_first_list_is_whole_and_what_went_during_an_expired_watch_is_forgotten():
    def uids():
        return {name: each.metadata.uid for (_, name), each in cluster.deployments.items()}

    api = Api(deployment("gone", "a", 1), deployment("replaced", "b", 2))
    cluster = Cluster(api, WorkQueue())
    cache = roll(api, cluster)
    task = asyncio.create_task(cache.run())
    await cache.synced.wait()
    assert uids() == {"gone": "a", "replaced": "b"}

    api.items = [deployment("replaced", "c", 5)]
    api.expiry.put_nowait(Expired("too old"))
    await until(lambda: uids() == {"replaced": "c"})
    task.cancel()
    await asyncio.wait([task])
