import asyncio
from copy import deepcopy

import pytest

from tests.clients.kube.mock import until
from tests.compat.test_policy import BROKEN, GOOD, policy
from vllm_fleet.clients.kube.errors import Conflict, Forbidden, NotFound
from vllm_fleet.clients.kube.fleet import FleetWatch
from vllm_fleet.controllers import policy as policy_status
from vllm_fleet.controllers.policy import PolicyStatusWriter


class Cluster:
    """Holds one policy, and shows each write to the watch."""

    scope = None

    def __init__(self):
        self.changes, self.writes, self.refusals, self.version = 0, 0, [], 0
        self.policy = policy({}, 0)
        self.writer = PolicyStatusWriter(self, lambda: self.watch.stored)
        self.watch = FleetWatch(self, self._changed, self.writer.wake)

    def _changed(self):
        self.changes += 1

    def edit(self, spec):
        self.policy["metadata"]["generation"] += 1
        self._store(spec=spec)

    def _store(self, **parts):
        self.version += 1
        self.policy |= parts
        self.policy["metadata"]["resourceVersion"] = str(self.version)
        self.watch.caches[-1].observe(deepcopy(self.policy))

    async def replace(self, manifest, subresource):
        if self.refusals:
            raise self.refusals.pop()
        if manifest["metadata"]["resourceVersion"] != str(self.version):
            raise Conflict("stale")
        self.writes += 1
        self._store(**{subresource: manifest[subresource]})


@pytest.fixture
async def cluster():
    cluster = Cluster()
    task = asyncio.create_task(cluster.writer.run())
    yield cluster
    assert task.cancel()


async def test_neither_a_status_nor_a_broken_spec_rebuilds_the_fleet(cluster):
    cluster.edit(GOOD)
    fleet = cluster.watch.fleet
    await until(lambda: cluster.writes)
    cluster.edit(BROKEN)
    await until(lambda: cluster.policy["status"]["conditions"][0]["status"] == "False")
    assert (cluster.changes, cluster.writes, cluster.watch.policy.gate.mode) == (1, 2, "Enforce")
    assert cluster.watch.fleet is fleet


@pytest.mark.parametrize("refusal", [NotFound, Forbidden])
async def test_a_refused_write_only_delays_the_status(cluster, refusal, monkeypatch, caplog):
    monkeypatch.setattr(policy_status, "FIRST_RETRY_SECONDS", 0.001)
    cluster.refusals = [refusal("no")] * 3
    cluster.edit(GOOD)
    cluster.edit(BROKEN)
    assert cluster.watch.policy.gate.mode == "Enforce"
    await until(lambda: cluster.writes)
    assert cluster.policy["status"]["lastGood"]["spec"] == GOOD
    assert caplog.text.count("Cannot write the CompatibilityPolicy's status") == 1
