import asyncio
import hashlib
import os
import random

import pytest
from aiohttp import web

from tests.clients.registry.mock import Registry, Time
from tests.inspection.readers.binaries import library
from tests.inspection.readers.packing import file, layer, metadata, push, symlink
from vllm_fleet.clients.registry.downloads import Timeouts
from vllm_fleet.clients.registry.errors import ImageInvalid, RegistryNotAllowed
from vllm_fleet.clients.registry.settings import RegistrySettings
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.images import scan_image

BASE = layer(file("noise", random.Random(0).randbytes(50_000)), file("a.so", library(soname="a")))
BASE_DIGEST = f"sha256:{hashlib.sha256(BASE).hexdigest()}"
TOP = layer(
    file("site/_C.so", library(needed=["a"], fatbins=[["90a"]], imports=["_ZN3c101fEv"])),
    file("site/vllm-1.dist-info/METADATA", metadata("vllm", "1") + b"Requires-Dist: torch\n"),
    file("site/x.pth", b"/src"),
    symlink("b", "a.so"),
)


@pytest.fixture
async def registry():
    registry = await Registry().start()
    yield registry
    await registry.stop()


class Meter:
    def __init__(self):
        self.total, self.done, self.moved = None, 0, asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def begin(self, total_bytes):
        self.total = total_bytes

    def advance(self, n):
        self.done += n
        self._loop.call_soon_threadsafe(self.moved.set)


async def scan(registry, *passwords, reference=None, settings=None, stall=30, **options):
    timeouts = Timeouts(stall_seconds=stall, sleep=Time().sleep)
    reference, keychain = reference or registry.reference(), registry.keychain(*passwords)
    return await scan_image(reference, keychain, settings or RegistrySettings(), timeouts=timeouts, **options)


def on_base(registry, *answers):
    """Each answers one request for BASE. Then the registry does."""
    waiting = list(answers)

    async def intercept(request):
        return await waiting.pop(0)(request) if BASE_DIGEST in request.path and waiting else None

    registry.intercept = intercept


async def half(request):
    response = web.StreamResponse(headers={"Content-Length": str(len(BASE))})
    await response.prepare(request)
    await response.write(BASE[:20_000])
    return response


async def stall(request):
    await half(request)
    await asyncio.Event().wait()


async def rest(request):
    assert request.headers["Range"] == f"bytes=20000-{len(BASE) - 1}"
    return web.Response(status=206, body=BASE[20_000:], headers={"Content-Range": "bytes 20000-/*"})


async def unavailable(_):
    return web.Response(status=503)


async def test_an_image_becomes_a_tree(registry):
    registry.scheme, registry.password = "Bearer", "right"
    digest, meter = push(registry, BASE, TOP, BASE, env=["A=b=c"]), Meter()
    image = await scan(registry, "wrong", "right", progress=meter)
    assert (image.digest, image.cpu, image.tree.env) == (digest, "amd64", {"A": "b=c"})
    assert image.tree.resolve("/b")[1].soname == "a"
    assert image.tree.entries["/site/_C.so"].device_code[0].suffix == "a"
    assert [found.requires for _, found in image.tree.distributions()] == [("torch",)]
    assert meter.done == meter.total == len(BASE) + len(TOP)


async def test_the_platform_is_picked_from_an_index(registry):
    entries = [
        {"digest": push(registry, blob, tag=None, cpu=cpu), "platform": {"os": "linux", "architecture": cpu}}
        for cpu, blob in (("arm64", TOP), ("amd64", BASE))
    ]
    index = registry.store({"schemaVersion": 2, "manifests": entries}, "v1")
    default, arm = await scan(registry), await scan(registry, cpu="arm64")
    assert (default.digest, default.cpu, list(default.tree.entries)) == (index, "amd64", ["/a.so"])
    assert "/site/_C.so" in arm.tree.entries
    with pytest.raises(ImageInvalid, match="built for arm64, amd64, not for s390x"):
        await scan(registry, cpu="s390x")


async def test_mirrors_and_the_allow_list_apply(registry):
    push(registry, BASE)
    mirrored = RegistrySettings(mirrors=(("127.0.0.1:1", registry.host),))
    assert await scan(registry, reference=ImageReference.parse("127.0.0.1:1/a:v1"), settings=mirrored)
    with pytest.raises(RegistryNotAllowed):
        await scan(registry, settings=RegistrySettings(allow=("localhost",)))


async def test_storage_behind_a_redirect_gets_the_range_and_no_credentials(registry):
    async def redirect(_):
        return web.Response(status=307, headers={"Location": f"http://{storage.host}/{BASE_DIGEST}"})

    storage, registry.scheme, registry.password = await Registry().start(), "Basic", "right"
    push(registry, BASE)
    on_base(registry, redirect, redirect)
    on_base(storage, stall, rest)
    assert (await scan(registry, "right", stall=0.2)).tree.entries
    await storage.stop()
    assert [request.headers.get("Authorization") for request in storage.requests] == [None, None]


@pytest.mark.parametrize("then", [[rest], [unavailable, rest], []], ids=["range", "503", "no ranges"])
async def test_a_dropped_download_goes_on_even_if_the_token_expired(registry, then):
    async def drop(request):
        response = await half(request)
        await meter.moved.wait()
        registry.tokens.clear()
        request.transport.close()
        return response

    registry.scheme, meter = "Bearer", Meter()
    push(registry, BASE)
    on_base(registry, drop, *then)
    assert list((await scan(registry, progress=meter)).tree.entries) == ["/a.so"]
    assert meter.done == len(BASE)
    assert registry.count("/token") == (1 if then else 2)


async def test_retries_end(registry):
    push(registry, BASE, TOP)
    on_base(registry, *[unavailable] * 9)
    with pytest.raises(ScanError, match=f"ml/vllm:v1: layer {BASE_DIGEST}: .* HTTP 503, after 0 of"):
        await scan(registry)
    assert registry.count(BASE_DIGEST) == 5


async def test_one_bad_layer_ends_the_wait_for_another(registry):
    push(registry, BASE, b"not a layer")
    on_base(registry, stall)
    with pytest.raises(ScanError, match="not a tar archive"):
        await scan(registry, stall=3600)


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (BASE[:4] + b"1" + BASE[5:], "does not match its digest"),  # The gzip header's time has no checksum.
        (BASE[:-9], "truncated"),
        (BASE + b"1", "too long"),
    ],
    ids=["changed", "short", "long"],
)
async def test_other_content_than_the_manifest_names_is_refused_and_not_cached(
    registry, tmp_path, served, message
):
    push(registry, BASE)
    registry.content[BASE_DIGEST] = served
    with pytest.raises(ScanError, match=message):
        await scan(registry, cache_dir=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("count", "descriptor", "message"),
    [
        (501, {}, "500 layers"),
        (2, {"size": 2**37}, "200 GiB"),
        (1, {"mediaType": "tar+encrypted"}, "encrypted"),
    ],
)
async def test_the_manifest_is_enough_to_refuse(registry, count, descriptor, message):
    push(registry, *[BASE] * count, **descriptor)
    with pytest.raises(ScanError, match=message):
        await scan(registry)
    assert registry.count(BASE_DIGEST) == 0


async def test_a_rebuild_reads_only_its_new_layers(registry, tmp_path):
    push(registry, BASE)
    await scan(registry, cache_dir=tmp_path)
    push(registry, BASE, TOP)
    rebuilt = await scan(registry, cache_dir=tmp_path, progress=(meter := Meter()))
    assert (registry.count(BASE_DIGEST), meter.total) == (1, len(TOP))
    assert await scan(registry, cache_dir=tmp_path, progress=meter) == rebuilt
    assert meter.total == 0


async def test_a_corrupt_or_unwritable_cache_is_no_error(registry, tmp_path):
    push(registry, BASE)
    expected = await scan(registry, cache_dir=tmp_path)
    [cached] = tmp_path.rglob("sha256-*")
    cached.write_bytes(cached.read_bytes()[:-1])
    assert await scan(registry, cache_dir=tmp_path) == expected
    assert await scan(registry, cache_dir=tmp_path) == expected
    assert registry.count(BASE_DIGEST) == 2
    assert await scan(registry, cache_dir=cached) == expected


async def test_records_that_go_unused_are_dropped(registry, tmp_path):
    push(registry, BASE, TOP)
    await scan(registry, cache_dir=tmp_path)
    (of_another_release := tmp_path / "layers" / "0123").mkdir()
    (of_another_release / "sha256-0").touch()
    for record in tmp_path.rglob("sha256-*"):
        os.utime(record, (0, 0))
    push(registry, BASE)
    await scan(registry, cache_dir=tmp_path)
    assert [record.name for record in tmp_path.rglob("sha256-*")] == [BASE_DIGEST.replace(":", "-")]
    assert not of_another_release.exists()
