import asyncio
import io
import json

import pytest

from tests.clients.kube.mock import until
from tests.webhook.rig import eventually, open_rig, policy, review
from vllm_fleet.cli.main import run
from vllm_fleet.clients.kube import informer
from vllm_fleet.webhook.server import LARGEST_REVIEW_BYTES


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(tmp_path) as rig:
        yield rig


async def test_it_answers_no_review_from_empty_caches(rig):
    async def refuses():
        return (await rig.post("pods", review(rig.pod())))[0] == 503

    rig.cluster.lists_nodes.clear()
    rig.mount_certificate()
    rig.launch()
    await eventually(refuses)
    assert not await rig.is_ready()
    rig.cluster.lists_nodes.set()
    await eventually(rig.is_ready)
    assert "warnings" in await rig.ask("pods", rig.pod())


async def test_it_is_not_ready_until_its_certificate_is(rig):
    await rig.start()
    rig.certificates.ready.clear()
    assert not await rig.is_ready()


async def test_it_works_before_our_crds_exist_and_takes_up_the_policy_afterwards(rig, monkeypatch):
    async def enforces():
        return "patch" in await rig.ask("pods", rig.pod())

    monkeypatch.setattr(informer, "LONGEST_RETRY_SECONDS", 0.01)
    del rig.cluster.objects["compatibilitypolicies"]
    await rig.start()
    assert not await enforces()
    assert (await rig.ask("vllmdeployments", rig.deployment(image="?")))["warnings"]

    rig.cluster.objects["compatibilitypolicies"] = [policy(mode="Enforce")]
    await until(lambda: "compatibilitypolicies" in rig.cluster.watches)
    rig.cluster.send("compatibilitypolicies", policy(mode="Enforce"), "ADDED")
    await eventually(enforces)


async def test_it_goes_on_without_an_api_server(rig):
    await rig.start(mode="Enforce")
    before = await rig.ask("pods", rig.pod())
    await rig.cluster.stop()
    assert await rig.ask("pods", rig.pod()) == before
    assert await rig.is_ready()


async def test_a_request_in_flight_finishes_when_it_is_told_to_stop(rig):
    async def is_closed():
        return not await rig.is_ready()

    await rig.start(mode="Enforce")
    release = asyncio.Event()

    async def hold(_):
        await release.wait()

    rig.registry.intercept = hold
    request = asyncio.create_task(rig.ask("pods", rig.pod()))
    await until(lambda: rig.registry.requests)
    rig.stop.set()
    await eventually(is_closed)
    release.set()
    assert "patch" in await request
    await rig.process


async def test_bad_requests_are_refused_with_the_cause(rig):
    async def chunks():
        for _ in range(9):
            yield b" " * 2**20

    await rig.start()
    good = review(rig.pod())
    for path, body, status, cause in [
        ("", good, 404, "Not Found"),
        ("pods/", good, 404, "Not Found"),
        ("pods", b"", 400, "not JSON"),
        ("pods", b"\xff{", 400, "not JSON"),
        ("pods", b"[" * 100_000, 400, "not JSON"),
        ("pods", b"[]", 400, "not AdmissionReview"),
        ("pods", good | {"apiVersion": "v2"}, 400, "apiVersion"),
        ("pods", good | {"request": None}, 400, "request is missing"),
        ("pods", review(rig.pod(), uid=7), 400, "request.uid is not text"),
        ("pods", review(rig.pod(), operation="PUT"), 400, "request.operation"),
        ("pods", review(None), 400, "request.object is missing"),
        ("pods", review(rig.pod() | {"spec": []}), 400, "request.object.spec is not an object"),
        ("pods", review(rig.pod({"labels": "a"})), 400, "labels is not an object"),
        ("workloads", review(rig.workload(metadata={"ownerReferences": [1]})), 400, "ownerReferences"),
        ("workloads", review(rig.workload(), operation="UPDATE"), 400, "request.oldObject is missing"),
        ("pods", io.BytesIO(b" " * (LARGEST_REVIEW_BYTES + 1)), 413, "larger than 8 MiB"),
        ("pods", chunks(), 413, "larger than 8 MiB"),
    ]:
        answer = await rig.post(path, body)
        assert (answer[0], cause in answer[1]) == (status, True), answer
    assert await rig.metric("vllmfleet_gate_refused_requests_total", reason="TooLarge") == 2


async def test_an_update_of_the_largest_object_fits(rig):
    await rig.start()
    largest = rig.workload(volumes=[{"name": "x" * 3 * 2**20}])
    status, _ = await rig.post("workloads", io.BytesIO(json.dumps(review(largest, largest)).encode()))
    assert status == 200


@pytest.mark.parametrize("options", [[], ["--tls-secret=a"], ["--tls-dir=a", "--service=b"]])
def test_it_needs_exactly_one_source_of_certificates(options, capsys):
    assert run(["webhook", *options]) == 2
    assert "either --tls-dir, or all of" in capsys.readouterr().err
