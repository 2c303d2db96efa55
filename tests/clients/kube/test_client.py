import pytest

from tests.clients.kube.mock import pod
from vllm_fleet.clients.kube.errors import (
    Conflict,
    Expired,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
    Unreachable,
)
from vllm_fleet.clients.kube.resources import NODES, PODS, SECRETS

REPLICA_SET = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "r", "namespace": "x"}}
WRITE = {"fieldManager": "vllm-fleet", "fieldValidation": "Strict"}


async def test_lists_are_paged_and_items_get_their_type(kube, server):
    server.pods = [pod(name, 1) for name in "abcde"]
    items = await kube.list(PODS, labels="app in (a+b),x=y")
    assert [(item["kind"], item["metadata"]["name"]) for item in items] == [("Pod", name) for name in "abcde"]
    assert {(r.path, r.query["labelSelector"]) for r in server.requests} == {
        ("/api/v1/pods", "app in (a+b),x=y")
    }


async def test_create_apply_and_replace(kube, server):
    assert await kube.create(REPLICA_SET, dry_run=True) == REPLICA_SET
    await kube.apply(REPLICA_SET)
    await kube.replace(REPLICA_SET, subresource="status")
    path, applying = "/apis/apps/v1/namespaces/x/replicasets", {"force": "true", "fieldValidation": "Ignore"}
    assert [(r.method, r.path, r.query, r.headers["Content-Type"]) for r in server.requests] == [
        ("POST", path, WRITE | {"dryRun": "All"}, "application/json"),
        ("PATCH", f"{path}/r", WRITE | applying, "application/apply-patch+yaml"),
        ("PUT", f"{path}/r/status", WRITE, "application/json"),
    ]


@pytest.mark.parametrize(
    ("patch", "kind"), [({"a": None}, "merge"), ([{"op": "remove", "path": "/a"}], "json")]
)
async def test_the_shape_of_a_patch_picks_its_type(kube, server, patch, kind):
    await kube.patch(NODES, "n", None, patch)
    [request] = server.requests
    assert (request.path, request.body) == ("/api/v1/nodes/n", patch)
    assert request.headers["Content-Type"] == f"application/{kind}-patch+json"


async def test_a_missing_object_is_no_error_to_get_or_delete(kube, server):
    server.failures = [404, 404]
    assert await kube.get(PODS, "p") is None
    await kube.delete(PODS, "p", uid="u", grace_seconds=0)
    assert server.requests[1].path == "/api/v1/namespaces/ml/pods/p"
    options = {"propagationPolicy": "Background", "preconditions": {"uid": "u"}, "gracePeriodSeconds": 0}
    assert options.items() <= server.requests[1].body.items()


@pytest.mark.parametrize(
    ("status", "kind"),
    {
        400: Invalid,
        403: Forbidden,
        404: NotFound,
        409: Conflict,
        410: Expired,
        422: Invalid,
        500: KubeError,
    }.items(),
)
async def test_errors_carry_the_servers_message(kube, server, status, kind):
    server.failures = [status]
    with pytest.raises(KubeError) as caught:
        await kube.apply(REPLICA_SET)
    assert (type(caught.value), caught.value.status, str(caught.value)) == (kind, status, f"no: {status}")


async def test_throttling_is_retried_a_few_times(kube, server):
    server.failures = [429] * 7
    with pytest.raises(KubeError, match="429"):
        await kube.apply(REPLICA_SET)
    assert await kube.apply(REPLICA_SET) == REPLICA_SET


@pytest.mark.parametrize("name", ["", "..", "../../other/secrets/s", "%2e%2e"])
async def test_a_name_cannot_address_something_else(kube, server, name):
    with pytest.raises(Invalid):
        await kube.get(SECRETS, name)
    assert server.requests == []


async def test_a_stopped_server_is_unreachable(kube, server):
    await server.stop()
    with pytest.raises(Unreachable, match=server.url) as caught:
        await kube.get(PODS, "p")
    assert caught.value.status == 0
