import asyncio
from functools import partial

import pytest
from aiohttp import web

from tests.clients.kube.mock import until, write_kubeconfig
from tests.clients.registry.mock import Registry, Time, secret
from tests.webhook.rig import Cluster
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry import resolver
from vllm_fleet.clients.registry.client import RegistryClient, RegistrySettings
from vllm_fleet.workloads.gpu_pod import ImageRequest

FOR_EVER = 3600.0  # A test that waits this long hangs, and so fails.


class Bench:
    def __init__(self, cluster, registry, kube, client, time):
        self.cluster, self.registry, self.time = cluster, registry, time
        self.results = []
        self.images = resolver.ImageResolver(
            client, partial(resolver.read_pull_secrets, kube), time.clock, self.results.append
        )
        self.image = f"{registry.host}/ml/trainer:v1"

    async def see(self, *names, namespace="ml", wait=FOR_EVER, allow=(), **pod):
        request = ImageRequest(namespace, names or (self.image,), **pod)
        async with asyncio.timeout(20):
            seen = await self.images.resolve(request, RegistrySettings(allow=tuple(allow)), wait=wait)
        return list(seen.values()) if len(names) > 1 else seen.popitem()[1]

    def hang(self):
        release = asyncio.Event()

        async def hold(_):
            await release.wait()

        self.registry.intercept = hold
        return release

    def answer(self, status, **fields):
        async def respond(_):
            return web.Response(status=status, **fields)

        self.registry.intercept = respond

    async def lookups(self, count):
        await until(lambda: len(self.results) == count)


@pytest.fixture
async def bench(tmp_path):
    cluster, registry, time = await Cluster().start(), await Registry().start(), Time()
    registry.push()
    async with (
        Kube.connect(kubeconfig=write_kubeconfig(tmp_path / "kubeconfig", cluster.url)) as kube,
        RegistryClient(clock=time.clock, sleep=time.sleep) as client,
    ):
        bench = Bench(cluster, registry, kube, client, time)
        yield bench
        await bench.images.aclose()
    await asyncio.gather(cluster.stop(), registry.stop())


def cuda(pin):
    return pin.env["amd64"]["CUDA_VERSION"]


async def test_one_lookup_serves_concurrent_and_later_requests(bench):
    pins = [*await asyncio.gather(*(bench.see() for _ in range(20))), await bench.see()]
    assert set(map(cuda, pins)) == {"13.0"}
    assert (bench.registry.count("manifests"), len(bench.cluster.reads)) == (1, 1)


async def test_a_hanging_registry_is_waited_for_once_and_answers_later(bench):
    release = bench.hang()
    seen = await bench.see(bench.image, f"{bench.image}-other", wait=0.01)
    assert [finding.code for finding in seen] == ["RegistrySlow"] * 2
    bench.time.now += FOR_EVER
    assert (await bench.see()).code == "RegistrySlow"
    release.set()
    await bench.lookups(2)
    assert cuda(await bench.see()) == "13.0"


async def test_an_outage_is_remembered_and_retried_without_keeping_anyone_waiting(bench):
    bench.answer(503)
    assert (await bench.see()).code == (await bench.see()).code == "RegistryUnavailable"
    assert len(bench.cluster.reads) == 1
    release = bench.hang()
    bench.time.now += resolver.FIRST_RETRY_SECONDS
    assert (await bench.see()).code == "RegistryUnavailable"
    release.set()
    await bench.lookups(2)
    assert cuda(await bench.see()) == "13.0"


async def test_an_image_that_was_missing_is_seen_at_the_first_try_after_its_push(bench):
    assert (await bench.see(f"{bench.image}b")).code == "ImageNotFound"
    bench.registry.push("v1b")
    bench.time.now += resolver.FIRST_RETRY_SECONDS
    assert cuda(await bench.see(f"{bench.image}b")) == "13.0"


async def test_the_old_answer_serves_while_a_tag_is_refreshed_and_through_an_outage(bench):
    await bench.see()
    bench.registry.push(cuda="12.8")
    bench.time.now += resolver.TAG_SECONDS
    assert cuda(await bench.see()) == "13.0"
    await bench.lookups(2)
    assert cuda(await bench.see()) == "12.8"

    bench.answer(503)
    bench.time.now += resolver.TAG_SECONDS
    await bench.see()
    await bench.lookups(3)
    assert cuda(await bench.see()) == "12.8"


async def test_what_one_namespaces_secret_revealed_stays_with_the_pods_that_have_it(bench):
    bench.registry.scheme, bench.registry.password = "Basic", "sesame"
    login = secret({bench.registry.host: {"username": "ann", "password": "sesame"}})
    bench.cluster.single["/api/v1/namespaces/ml/secrets/pull"] = login
    assert cuda(await bench.see(pull_secrets=("pull",))) == "13.0"
    assert (await bench.see(namespace="other", pull_secrets=("pull",))).code == "ImageAccessDenied"
    assert (await bench.see()).code == "ImageAccessDenied"


async def test_a_bad_or_forbidden_name_contacts_nobody(bench):
    for name in ("", "UPPER/case", "a b", "x" * 10**6):
        finding = await bench.see(name)
        assert (finding.code, len(finding.message) < 200) == ("InvalidImage", True)
    assert (await bench.see(pull_secrets=("pull",) * 1000)).code == "PullSecretUnreadable"
    assert (await bench.see(allow=["*.example.com"])).code == "RegistryNotAllowed"
    assert bench.registry.requests == bench.cluster.reads == []


async def test_what_a_server_answered_is_logged_and_not_shown(bench, caplog):
    bench.answer(200, body=b"{}", headers={"Docker-Content-Digest": "internal-detail"})
    assert "internal-detail" not in str(await bench.see())
    assert "internal-detail" in caplog.text


async def test_a_registry_that_hangs_takes_only_its_share(bench, monkeypatch):
    monkeypatch.setattr(resolver, "PENDING_PER_REGISTRY", resolver.RUNNING + 1)
    bench.hang()
    seen = await bench.see(*(f"{bench.image}-{n}" for n in range(resolver.RUNNING + 2)), wait=0)
    assert [finding.code for finding in seen].count("TooManyLookups") == 1
    await until(lambda: len(bench.registry.requests) >= resolver.RUNNING_PER_REGISTRY)

    other = await Registry().start()
    other.push()
    assert cuda(await bench.see(f"{other.host}/ml/trainer:v1")) == "13.0"
    assert len(bench.registry.requests) == resolver.RUNNING_PER_REGISTRY
    await other.stop()


async def test_after_a_long_pause_a_tag_is_read_again_before_it_is_judged(bench):
    await bench.see()
    bench.registry.push(cuda="12.8")
    bench.time.now += 24 * 3600
    assert cuda(await bench.see()) == "12.8"

    bench.hang()
    bench.time.now += 24 * 3600
    assert cuda(await bench.see(wait=0.01)) == "12.8"


async def test_an_outage_of_long_ago_is_not_held_against_an_image(bench):
    bench.answer(503)
    await bench.see()
    bench.registry.intercept = None
    bench.time.now += 24 * 3600
    assert cuda(await bench.see()) == "13.0"


async def test_a_caller_that_retries_by_itself_gets_the_whole_cause_and_no_old_result(bench):
    bench.answer(503)
    assert "HTTP 503" not in (await bench.see()).message
    assert "HTTP 503" in (await bench.see(wait=None)).message
    bench.registry.intercept = None
    assert cuda(await bench.see(wait=None)) == "13.0"
    assert (await bench.see("a b", wait=None)).code == "InvalidImage"
