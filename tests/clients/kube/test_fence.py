import pytest

from tests.clients.kube.mock import pod
from vllm_fleet.clients.kube.errors import KubeError, NotLeader
from vllm_fleet.clients.kube.resources import PODS

POD = {"apiVersion": "v1", "kind": "Pod", **pod("p", 1)}
WRITES = {
    "create": lambda kube: kube.create(POD),
    "apply": lambda kube: kube.apply(POD),
    "replace": lambda kube: kube.replace(POD),
    "patch": lambda kube: kube.patch(PODS, "p", "ml", {}),
    "delete": lambda kube: kube.delete(PODS, "p", "ml"),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_closed_fence_lets_only_reads_through(kube, server, write):
    kube.transport.fence.close()
    with pytest.raises(NotLeader):
        await write(kube)
    await kube.list(PODS)
    assert [request.method for request in server.requests] == ["GET"]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
async def test_a_write_that_began_in_time_does_not_leave_late(kube, server, monkeypatch, write):
    identity = kube.transport.authenticator.identity

    async def slow_identity():
        kube.transport.fence.close()
        return await identity()

    monkeypatch.setattr(kube.transport.authenticator, "identity", slow_identity)
    with pytest.raises(KubeError):
        await write(kube)
    await kube.list(PODS)
    assert [request.method for request in server.requests] == ["GET"]
