import asyncio
import gzip

import pytest
from aiohttp import web

from tests.clients.registry.mock import CONFIG_TYPE
from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.clients.registry.errors import ImageInvalid, ImageNotFound, RegistryUnavailable


async def test_a_single_image_gives_its_trimmed_config(client, registry):
    digest = registry.push("latest")
    image = await client.resolve(registry.reference("ml/vllm"))
    config = {"Env": ["CUDA_VERSION=13.0"], "Labels": {}, "Entrypoint": []}
    assert image.digest == digest
    assert image.configs == {"amd64": {"architecture": "amd64", "os": "linux", "config": config}}


async def test_an_index_gives_only_its_linux_platforms(client, registry):
    digest = registry.push_index("windows/amd64", "unknown/unknown", "linux/arm64", "linux/amd64")
    image = await client.resolve(registry.reference())
    assert (image.digest, sorted(image.configs), registry.count("/blobs/")) == (digest, ["amd64", "arm64"], 2)


async def test_the_bound_on_platforms_spares_those_with_gpus(client, registry):
    registry.push_index(*(f"linux/odd{n}" for n in range(20)), "linux/amd64")
    assert "amd64" in (await client.resolve(registry.reference())).configs
    assert registry.count("/blobs/") == 8


async def test_a_platform_missing_from_a_copied_index_is_left_out(client, registry):
    registry.push_index("linux/arm64", "linux/amd64")
    del registry.content[registry.push(None, architecture="arm64")]
    assert list((await client.resolve(registry.reference())).configs) == ["amd64"]


async def test_a_missing_tag_is_named(client, registry):
    with pytest.raises(ImageNotFound, match="ml/vllm:v1") as caught:
        await client.resolve(registry.reference())
    assert caught.value.code == "ImageNotFound"


@pytest.mark.parametrize("position", range(3), ids=["config", "manifest", "index"])
async def test_everything_is_checked_against_its_digest(client, registry, position):
    digest = registry.push_index("linux/amd64")
    registry.content[list(registry.content)[position]] += b" "
    with pytest.raises(ImageInvalid, match="does not match"):
        await client.resolve(registry.reference(f"ml/vllm@{digest}"))


@pytest.mark.parametrize(
    "manifest",
    [
        b"<html>",
        pytest.param(b"[" * 100_000, id="deep"),
        [],
        {},
        {"schemaVersion": 1},
        {"manifests": 3},
        {"manifests": []},
        {"manifests": [None]},
        {"manifests": [{"platform": "linux"}]},
        {"manifests": [{"digest": "../../other"}]},
        {"config": {"mediaType": ["x"]}},
        {"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json", "digest": "sha256:" + "0" * 64}},
    ],
)
async def test_a_malformed_manifest_is_invalid(client, registry, manifest):
    registry.store(manifest, "v1")
    with pytest.raises(ImageInvalid):
        await client.resolve(registry.reference())


@pytest.mark.parametrize(
    "flaw",
    [
        {"os": "windows"},
        {"architecture": []},
        {"config": 1},
        {"config": {"Env": [1]}},
        {"config": {"Labels": []}},
    ],
)
async def test_a_malformed_config_is_invalid(client, registry, flaw):
    digest = registry.store({"os": "linux", "architecture": "amd64"} | flaw)
    registry.store({"config": {"mediaType": CONFIG_TYPE, "digest": digest}}, "v1")
    with pytest.raises(ImageInvalid):
        await client.resolve(registry.reference())


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_huge_document_is_refused(client, registry, compressed):
    async def huge(_):
        body = b" " * 5 * 2**20
        headers = {"Content-Encoding": "gzip"} if compressed else {}
        return web.Response(body=gzip.compress(body) if compressed else body, headers=headers)

    registry.intercept = huge
    with pytest.raises(ImageInvalid, match="larger than"):
        await client.resolve(registry.reference())


async def test_a_slow_drip_runs_out_of_time(registry):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.01)

    registry.intercept = drip
    async with RegistryClient(timeout=0.2) as client:
        with pytest.raises(RegistryUnavailable, match="did not answer within"):
            await client.resolve(registry.reference())
