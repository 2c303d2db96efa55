"""A fresh cluster for each contender and size, and the clients that act on it."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp
import orjson

from e2e.benchmarks.scale.gauges import wait_until_calm
from e2e.benchmarks.scale.workloads import Workloads
from e2e.framework.hub_server import serving_hub
from e2e.framework.installation import install_chart
from e2e.framework.sample_cluster import H100_R580, POOLS
from e2e.lab import Lab, LabError
from e2e.lab.api import Object

NAMESPACES = 20
IMAGES = 3
CLIENTS = 8
# Two fifths can run CUDA 13, so that 500 nodes hold 1,000 pods with room to spare.
_POOLS = (*POOLS, H100_R580)
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@dataclass(frozen=True)
class Stage:
    lab: Lab
    nodes: list[str]
    workloads: Workloads

    async def apply(self, session: aiohttp.ClientSession, manifests: Iterable[Object]) -> None:
        remaining, headers = iter(manifests), {"Content-Type": "application/apply-patch+yaml"}

        async def client() -> None:
            for each in remaining:
                path = self.lab.api.path(
                    each["kind"], each["metadata"]["name"], each["metadata"]["namespace"]
                )
                request = session.patch(f"{path}?fieldManager=lab", data=json.dumps(each), headers=headers)
                await require_success(await request)

        await asyncio.gather(*(client() for _ in range(CLIENTS)))


@contextmanager
def new_stage(nodes: int) -> Iterator[Stage]:
    with Lab(runs_pods=False) as lab, serving_hub():

        def add_node(number: int) -> str:
            pool = _POOLS[number % len(_POOLS)]
            lab.add_node(name := f"{pool.name}-{number}", pool.name, pool.card, pool.driver)
            return name

        install_chart(lab)
        images = [lab.registry.push(f"team-{n}/vllm-openai:v0.33.0").reference for n in range(IMAGES)]
        with ThreadPoolExecutor(max_workers=4) as threads:
            namespaces = list(threads.map(lab.create_namespace, ["team"] * NAMESPACES))
            names = list(threads.map(add_node, range(nodes)))
        wait_until_calm()
        yield Stage(lab, names, Workloads(namespaces, images))


async def require_success(response: aiohttp.ClientResponse) -> None:
    async with response:
        reply = await response.read()
    if response.status >= 300:
        raise LabError(f"The API server refused {response.url.path}: {reply.decode()}")


@asynccontextmanager
async def new_objects(
    session: aiohttp.ClientSession, path: str, fields: str = ""
) -> AsyncIterator[AsyncIterator[str]]:
    """The name of each object that comes to match `fields` from now on."""
    async with session.get(path, params={"limit": 1}) as listing:
        since = (await listing.json())["metadata"]["resourceVersion"]
    query = {"watch": "true", "resourceVersion": since, "fieldSelector": fields}
    timeout = aiohttp.ClientTimeout(sock_read=180)

    async def names(response: aiohttp.ClientResponse) -> AsyncIterator[str]:
        async for line in response.content:
            event = orjson.loads(line)
            if event.get("type") == "ADDED":
                yield event["object"]["metadata"]["name"]
        raise LabError(f"The watch on {path} has ended")

    headers = {"Accept": _METADATA_ONLY}
    async with session.get(path, params=query, headers=headers, timeout=timeout) as response:
        yield names(response)
