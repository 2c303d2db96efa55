import asyncio
import io
import json
import socket
from dataclasses import dataclass
from itertools import count

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.cli import samples
from tests.cli.cluster import Cluster
from tests.clients.hub.mock import serving
from tests.clients.kube.mock import write_kubeconfig
from tests.clients.registry.mock import CONFIG_TYPE, Registry
from vllm_fleet.cli.main import run


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def failure(self):
        """The one line that every failure comes down to."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1)
        assert "unexpected" not in self.err
        return self.err


@pytest.fixture(autouse=True)
def _nothing_of_the_user(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # The fixture `hub` brings a mock online.
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "DOCKER_CONFIG", "FORCE_COLOR", "VLLM_FLEET_DEBUG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys, monkeypatch):
    def invoke(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return Result(run([str(argument) for argument in arguments]), *capsys.readouterr())

    return invoke


@pytest.fixture
def cli_beside_servers(cli):
    """In a thread, so that the test's own loop goes on serving."""
    return lambda *arguments: asyncio.to_thread(cli, *arguments)


@pytest.fixture
def save(tmp_path):
    numbers = count()

    def write(*documents):
        path = tmp_path / f"file-{next(numbers)}"
        path.write_bytes(
            documents[0] if isinstance(documents[0], bytes) else yaml.dump_all(documents).encode()
        )
        return path

    return write


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
async def registry():
    """Holds a CUDA 13 image under the tag v1."""
    registry = await Registry().start()
    blob = registry.store(samples.config())
    manifest = {"schemaVersion": 2, "config": {"mediaType": CONFIG_TYPE, "digest": blob}}
    registry.digest = registry.store(manifest, "v1")
    yield registry
    await registry.stop()


@pytest.fixture
async def hub(monkeypatch):
    async with serving(monkeypatch) as hub:
        yield hub


@pytest.fixture
async def api(tmp_path, monkeypatch):
    """The current context's API server: by the end of a path, the object or the status to answer with."""
    answers = {"/nodes": {"items": samples.nodes()}, "/pods": {"items": []}}

    async def handle(request):
        answer = next((answer for end, answer in answers.items() if request.path.endswith(end)), 404)
        return web.Response(status=answer) if isinstance(answer, int) else web.json_response(answer)

    async with RawTestServer(handle) as server:
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "kubeconfig", str(server.make_url(""))))
        yield answers


@pytest.fixture
def operated():
    return Cluster()


@pytest.fixture
async def cluster(operated, tmp_path, monkeypatch):
    """The current context's API server, by default with ml/chat in mid-rollout."""
    cluster = operated
    async with RawTestServer(cluster.handle) as server:
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "kubeconfig", str(server.make_url(""))))
        yield cluster
        cluster.drop_watches()


@pytest.fixture
def fleet(cluster, cli_beside_servers):
    """Starts a command line against that cluster. Await it for the result."""
    return lambda line: asyncio.create_task(cli_beside_servers(*line.split()))
