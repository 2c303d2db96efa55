import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.clients.hub.mock import COMMIT, GIB, TOKEN, Hub, serving
from vllm_fleet.clients.http import MAX_BODY_BYTES
from vllm_fleet.clients.hub.client import CACHE_SECONDS, HubClient
from vllm_fleet.compat.models.source import HubError


@pytest.fixture
async def hub(monkeypatch):
    async with serving(monkeypatch) as hub:
        yield hub


async def describe(name="org/model", revision="main", token=None, **options):
    async with HubClient(**options) as client:
        return await client.describe(name, revision, token)


@pytest.mark.parametrize("lists_sizes", [True, False])
async def test_it_reads_the_commit_the_shape_and_the_size(hub, lists_sizes):
    hub.lists_sizes = lists_sizes
    facts = await describe(revision="refs/pr/1")
    assert (facts.commit, facts.heads, facts.kv_heads, facts.weight_bytes) == (COMMIT, 28, 4, 14 * GIB)
    assert hub.requests[0][0] == "/api/models/org/model/revision/refs%2Fpr%2F1?blobs=true"
    assert hub.requests[1][0] == f"/org/model/resolve/{COMMIT}/config.json"


async def test_what_one_token_may_see_is_cached_for_that_token_alone(hub):
    hub.gated, now = True, [0.0]
    async with HubClient(clock=lambda: now[0]) as client:
        facts = await client.describe("org/model", "main", f"{TOKEN}\n")
        asked = len(hub.requests)
        assert await client.describe("org/model", "main", TOKEN) is facts
        assert len(hub.requests) == asked
        assert await client.describe("org/model", "main", None) is HubError.GATED
        assert await client.describe("org/missing", "main", None) is HubError.NOT_FOUND
        now[0], hub.commit = CACHE_SECONDS, "d" * 40
        assert (await client.describe("org/model", "main", TOKEN)).commit == "d" * 40


async def test_a_redirect_to_another_host_is_not_followed(hub):
    other = Hub()
    async with RawTestServer(other.handle) as server:
        hub.override = lambda: web.Response(status=302, headers={"Location": str(server.make_url("/"))})
        assert await describe(token=TOKEN) is HubError.UNREACHABLE
    assert other.requests == []


@pytest.mark.parametrize(
    "reply",
    [
        {"status": 503},
        {"status": 429},
        {"status": 403},
        {"status": 302},
        {"status": 302, "headers": {"Location": "/again"}},
        {"text": "<html>"},
        {"text": "[]"},
        {"text": "[" * 100_000},
        {"text": "{}" + " " * MAX_BODY_BYTES},
    ],
)
async def test_a_hub_that_misbehaves_is_unreachable(hub, reply):
    hub.override = lambda: web.Response(**reply)
    assert await describe() is HubError.UNREACHABLE


async def test_a_slow_hub_is_given_up_on(hub):
    hub.delay = 0.3
    assert await describe(timeout=0.05) is HubError.UNREACHABLE


async def test_offline_mode_asks_nothing(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert await describe() is HubError.UNREACHABLE
    assert hub.requests == []
