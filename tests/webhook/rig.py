"""The whole webhook on loopback, between a scripted API server and a registry."""

import asyncio
import json
import socket
import ssl
from base64 import b64decode
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import aiohttp
import jsonpatch
from aiohttp import web
from cryptography.hazmat.primitives.serialization import Encoding
from prometheus_client.parser import text_string_to_metric_families

from tests.clients.kube.mock import ApiServer, Watch, write_kubeconfig
from tests.clients.registry.mock import Registry
from tests.workloads.pods import POOLS, container
from vllm_fleet.webhook.certificates.issuing import issue
from vllm_fleet.webhook.certificates.serving import MountedCertificates
from vllm_fleet.webhook.server import Options, run

NAME = "gate.test.svc"


class Cluster(ApiServer):
    """Lists `objects` by plural, gets `single` by path, and knows no kind that is not in `objects`."""

    def __init__(self):
        super().__init__()
        self.objects = {"nodes": POOLS, "namespaces": [], "compatibilitypolicies": []}
        self.single = {}
        self.watches = {}
        self.reads = []
        self.lists_nodes = asyncio.Event()
        self.lists_nodes.set()

    def send(self, plural, obj, kind="MODIFIED"):
        self.version += 1
        metadata = obj["metadata"] | {"resourceVersion": str(self.version)}
        self.watches[plural].send(kind, obj | {"metadata": metadata})

    async def _handle(self, raw):
        assert raw.method == "GET"
        plural = raw.path.rpartition("/")[2]
        if "/namespaces/" in raw.path:
            self.reads.append(raw.path)
            return web.json_response(
                self.single.get(raw.path, {}), status=200 if raw.path in self.single else 404
            )
        if plural not in self.objects:
            return web.json_response({"message": "no such resource"}, status=404)
        if raw.query.get("watch"):
            self.watches[plural] = Watch(raw)
            return await self._stream(raw, self.watches[plural])
        if plural == "nodes":
            await self.lists_nodes.wait()
        return web.json_response({"metadata": {"resourceVersion": "10"}, "items": self.objects[plural]})


def policy(**gate):
    return {"metadata": {"name": "default", "generation": 1}, "spec": {"gate": gate}}


def review(new, old=None, *, operation=None, namespace="ml", **fields):
    request = {
        "uid": "review-1",
        "operation": operation or ("UPDATE" if old else "CREATE"),
        "namespace": namespace,
        "object": new,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | fields}


def patched(obj, answer):
    return jsonpatch.apply_patch(obj, json.loads(b64decode(answer["patch"])))


async def eventually(probe):
    async with asyncio.timeout(20):
        while not await probe():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Rig:
    def __init__(self, cluster, registry, session, folder):
        self.cluster, self.registry, self.session = cluster, registry, session
        self.image = f"{registry.host}/ml/trainer:v1"
        self.stop = asyncio.Event()
        self._folder = folder
        self._port, self._health_port = _free_port(), _free_port()
        self._credential = issue(NAME, datetime.now(UTC), timedelta(days=1))
        self._tls = ssl.create_default_context(cadata=self._credential.authority.public_bytes(Encoding.DER))
        self.process = None

    def mount_certificate(self):
        (self._folder / "tls.crt").write_bytes(self._credential.certificate.public_bytes(Encoding.PEM))
        (self._folder / "tls.key").write_bytes(self._credential.key)

    def launch(self, **options):
        self.certificates = MountedCertificates(self._folder)
        options = Options(
            host="127.0.0.1",
            port=self._port,
            health_port=self._health_port,
            certificates=lambda _: self.certificates,
            kubeconfig=write_kubeconfig(self._folder / "kubeconfig", self.cluster.url),
            **options,
        )
        self.process = asyncio.create_task(run(options, self.stop))

    async def start(self, *, fail_closed=False, **gate):
        if gate:
            self.cluster.objects["compatibilitypolicies"] = [policy(**gate)]
        self.mount_certificate()
        self.launch(fail_closed=fail_closed)
        await eventually(self.is_ready)

    async def is_ready(self):
        return (await self._health("readyz"))[0] == 200

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self._health("metrics"))[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    async def post(self, path, body):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        url = f"https://127.0.0.1:{self._port}/{path}"
        try:
            async with self.session.post(url, data=data, ssl=self._tls, server_hostname=NAME) as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectorError:
            return None, ""

    async def ask(self, path, *objects, **fields):
        status, text = await self.post(path, review(*objects, **fields))
        assert status == 200, text
        return json.loads(text)["response"]

    def pod(self, metadata=None, **spec):
        spec = {"containers": [container(self.image)]} | spec
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"} | (metadata or {}), "spec": spec}

    def workload(self, kind="Deployment", metadata=None, replicas=1, **pod_spec):
        spec = {"replicas": replicas, "template": {"spec": self.pod(**pod_spec)["spec"]}}
        spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
        api_version = "batch/v1" if "Job" in kind else "apps/v1"
        return self.pod(metadata) | {"apiVersion": api_version, "kind": kind, "spec": spec}

    def deployment(self, **spec):
        spec = {"image": self.image, "model": {"name": "org/model"}} | spec
        return self.pod() | {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment", "spec": spec}

    async def _health(self, path):
        if self.process.done():
            self.process.result()
        try:
            async with self.session.get(f"http://127.0.0.1:{self._health_port}/{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectorError:
            return None, ""


@asynccontextmanager
async def open_rig(folder):
    cluster, registry = await Cluster().start(), await Registry().start()
    registry.push(cuda="13.0")
    async with aiohttp.ClientSession() as session:
        rig = Rig(cluster, registry, session, folder)
        yield rig
    rig.stop.set()
    if rig.process:
        await rig.process
    await asyncio.gather(cluster.stop(), registry.stop())
