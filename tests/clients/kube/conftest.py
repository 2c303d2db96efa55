import pytest

from tests.clients.kube.mock import ApiServer, write_kubeconfig
from vllm_fleet.clients.kube.client import Kube


@pytest.fixture(autouse=True)
def no_real_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
async def server():
    server = await ApiServer().start()
    yield server
    await server.stop()


@pytest.fixture
async def kube(server, tmp_path):
    async with Kube.connect(kubeconfig=write_kubeconfig(tmp_path / "config", server.url)) as kube:
        yield kube
