import random

import pytest

from tests.checks.verify.pods import Pods
from tests.cluster.clock import VirtualLoop


def pytest_asyncio_loop_factories():
    return {"virtual": lambda: VirtualLoop(0)}


@pytest.fixture
async def pods():
    state = random.getstate()
    random.seed(0)
    started = Pods()
    yield started
    random.setstate(state)
    # Whatever the test was about, it must not have asked for what can bring an engine down.
    assert not any({"prompt_logprobs", "echo"} & set(body) for pod in started.all for body in pod.requests)
