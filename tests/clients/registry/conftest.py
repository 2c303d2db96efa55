import pytest

from tests.clients.registry.mock import Registry, Time
from vllm_fleet.clients.registry.client import RegistryClient


@pytest.fixture
async def registry():
    registry = await Registry().start()
    yield registry
    await registry.stop()


@pytest.fixture
async def other():
    registry = await Registry().start()
    yield registry
    await registry.stop()


@pytest.fixture
def time():
    return Time()


@pytest.fixture
async def client(time):
    async with RegistryClient(clock=time.clock, sleep=time.sleep) as client:
        yield client
