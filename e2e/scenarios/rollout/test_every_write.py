"""The stories of tests/crash on the real API server, with a controller that dies after every write."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import aiohttp
import pytest

from e2e.framework.installation import HUB_PORT, NAMESPACE, SERVICE_ACCOUNT
from e2e.framework.rollouts import ANALYZE, through_gateway
from e2e.lab import wait_for
from tests.cluster.controller import Mortal, live
from tests.cluster.promises import Promises
from tests.cluster.simulation import play
from tests.crash import stories
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry.client import RegistryClient

pytestmark = pytest.mark.slow


class LabStage:
    analysis = (ANALYZE,)

    def __init__(self, lab, namespace, old_image, image):
        self.api, self.add_node, self.namespace = lab.api, lab.add_node, namespace
        self.old_image, self.new_image = old_image.reference, image.reference
        self.gateway_traffic, self.deaths = through_gateway(lab), 0
        self._kubeconfig = str(lab.kubeconfig_for(NAMESPACE, SERVICE_ACCOUNT))
        self._promises = Promises(lab.api, namespace, {old_image.digest: 575, image.digest: 580})
        self._is_over = Event()

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._controller = self._thread.submit(self._keep_restarting)
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._thread.shutdown()
        self._controller.result()

    def wait_for(self, description, probe):
        wait_for(description, lambda: self._controller.done() or probe(), timeout=300)
        assert not self._controller.done(), "The controller has stopped"

    def _keep_restarting(self):
        while not self._is_over.is_set():
            with suppress(asyncio.CancelledError):
                asyncio.run(self._live_once())
                self.deaths += 1
            self._promises.check()

    async def _live_once(self):
        async with (
            Kube.connect(kubeconfig=self._kubeconfig) as kube,
            RegistryClient() as registry,
            HubClient() as hub,
            aiohttp.ClientSession() as session,
        ):
            self._cancel_when_over(asyncio.current_task())
            await live(Mortal(kube.transport, lambda _: True), registry, hub, session, time.time)

    def _cancel_when_over(self, life):
        if self._is_over.is_set():
            life.cancel()
        else:
            life.get_loop().call_later(0.1, self._cancel_when_over, life)


@pytest.fixture
def stage(lab, installation, set_cordon_value, namespace, old_image, image, monkeypatch):
    installation.stop()
    set_cordon_value("true")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{HUB_PORT}")
    yield LabStage(lab, namespace, old_image, image)
    lab.api.delete("CUDAMigration", "cuda-13")


@pytest.mark.parametrize("story", stories.ALL)
def test_the_operator_can_die_after_every_write(stage, story):
    """The end to reach is that of the simulation left in peace, which also keeps the simulation honest."""
    expected = stories.end(play(story))

    with stage:
        story(stage)
        with suppress(TimeoutError):
            wait_for("the old pods to go", lambda: stories.end(stage) == expected, timeout=90)

    print(f"{story.__name__}: {stage.deaths} deaths")
    assert stories.end(stage) == expected
    assert stage.deaths > 0
