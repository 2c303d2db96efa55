import pytest
from aiohttp import web

from tests.clients.registry.mock import secret
from vllm_fleet.clients.registry.auth import parse_challenges
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.errors import ImageAccessDenied, RegistryUnavailable


def test_several_challenges_in_one_header():
    header = r'Basic realm="a, \"b\"", Bearer Realm="https://t.test/?a=b",service=s'
    expected = {"basic": {"realm": 'a, "b"'}, "bearer": {"realm": "https://t.test/?a=b", "service": "s"}}
    assert parse_challenges([header]) == expected


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
async def test_credentials_are_tried_in_order_and_serve_nobody_else(client, registry, scheme):
    registry.scheme, registry.password = scheme, "right"
    digest = registry.push()
    assert (
        await client.resolve(registry.reference(), registry.keychain("hunter2", "right"))
    ).digest == digest
    for name in ("ml/vllm:v1", f"ml/vllm@{digest}"):
        for keychain in (Keychain(), registry.keychain("hunter2")):
            with pytest.raises(ImageAccessDenied) as caught:
                await client.resolve(registry.reference(name), keychain)
            assert "hunter2" not in str(caught.value)


async def test_an_identity_token_is_exchanged(client, registry):
    registry.scheme, registry.password = "Bearer", "refresh"
    digest = registry.push()
    keychain = Keychain.from_secrets([secret({registry.host: {"identitytoken": "refresh"}})])
    assert (await client.resolve(registry.reference(), keychain)).digest == digest


async def test_a_token_serves_one_repository_until_it_expires_or_is_refused(client, registry, time):
    async def tokens_issued(name="ml/vllm:v1", after=10):
        time.now += after
        await client.resolve(registry.reference(name))
        return registry.count("/token")

    registry.scheme = "Bearer"
    registry.push()
    assert await tokens_issued() == 1
    assert await tokens_issued("another:v1") == 2
    assert await tokens_issued() == 2
    assert await tokens_issued(after=300) == 3
    registry.tokens.clear()
    assert await tokens_issued() == 4


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"token": 3}', b'{"token": "a\\r\\nb"}'])
async def test_a_broken_token_service_is_an_outage(client, registry, body):
    async def broken(request):
        return web.Response(body=body) if request.path == "/token" else None

    registry.scheme, registry.intercept = "Bearer", broken
    with pytest.raises(RegistryUnavailable, match="no usable token"):
        await client.resolve(registry.reference())


@pytest.fixture
def storage(registry, other):
    async def redirect_blobs(request):
        location = f"http://{other.host}{request.path}?signature=a%2Fb%3D"
        return web.Response(status=307, headers={"Location": location}) if "/blobs/" in request.path else None

    registry.scheme, registry.password, registry.intercept = "Basic", "right", redirect_blobs
    registry.push()
    other.push()
    return other


async def test_a_redirect_to_another_host_carries_no_authorization(client, registry, storage):
    await client.resolve(registry.reference(), registry.keychain("right"))
    [request] = storage.requests
    assert "Authorization" not in request.headers
    assert request.raw_path.endswith("?signature=a%2Fb%3D")


async def test_another_hosts_challenge_is_not_answered(client, registry, storage):
    storage.scheme = "Bearer"
    with pytest.raises(ImageAccessDenied):
        await client.resolve(registry.reference(), registry.keychain("right"))
    assert storage.count("/token") == 0
