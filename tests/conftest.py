import asyncio

import pytest
import uvloop

from tests.cluster.scripted import ScriptedSimulation


def pytest_asyncio_loop_factories():
    """The loop that the operator and the webhook run on. Its timers and sockets differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
def cluster():
    with ScriptedSimulation() as simulation:
        yield simulation


@pytest.fixture
async def background():
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        assert not isinstance(outcome, Exception)
