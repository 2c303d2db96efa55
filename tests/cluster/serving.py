"""A simulation whose pods serve clients, so that the controller's checks are the real ones."""

import asyncio
import base64
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from tests.cluster.clients import Clients
from tests.cluster.determinism import determinism
from tests.cluster.kubelet import Kubelet
from tests.cluster.network import Connector, Network
from tests.cluster.simulation import Simulation, digest_of


class ServingSimulation(Simulation):
    def __init__(self, seed=0, **options):
        super().__init__(**options)
        self.network = Network(self.loop)
        self.clients = Clients(self.api, self.loop, self.namespace, seed)
        self._seed = seed

    def traits_of(self, image):
        return self.kubelet.traits[digest_of(image.rpartition(":")[2])]

    def set_secret(self, name, **values):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        metadata = {"name": name, "namespace": self.namespace}
        self.api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def _start_pods(self):
        self.enter_context(determinism(self.loop, self._seed))
        folder = Path(self.enter_context(TemporaryDirectory()))
        self.kubelet = Kubelet(self.api, self.loop, self.network, folder)
        self.api.log = self.kubelet.log
        for image, vllm, cuda in ((self.old_image, "0.32.0", "12.9.1"), (self.new_image, "0.33.0", "13.0.1")):
            self.traits_of(image).env["LAB_BUILD"] = json.dumps({"vllm": vllm, "cuda": cuda})
        self.fail_on_errors_of("uvicorn.error")
        return self.kubelet

    def _session(self):
        return aiohttp.ClientSession(connector=Connector(limit=0))

    async def _shut_down(self):
        await super()._shut_down()
        await self.clients.stop()
        await self.kubelet.stop()
        await asyncio.sleep(1)
