"""The operator's metrics, and that the docs, the alerts and the dashboard use none but those that exist."""

import asyncio
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from e2e.framework.installation import free_port
from tests.cli import samples
from tests.cluster.deployment import serving
from tests.cluster.scripted import ScriptedSimulation
from tests.compat.samples import labels, node
from vllm_fleet.clients.kube.errors import Conflict
from vllm_fleet.clients.kube.health import health_endpoints
from vllm_fleet.clients.kube.workqueue import WorkQueue
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.metrics import Metrics
from vllm_fleet.controllers.metrics_fleet import ROLLBACK_CAUSES
from vllm_fleet.webhook.metrics import WebhookMetrics as GateMetrics

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/guides/monitoring.md").read_text()
MONITORING = ROOT / "charts" / "vllm-fleet" / "monitoring"
GROUPS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
ALERTS = [rule for group in GROUPS for rule in group["rules"]]
NODES = {"a1": 8, "a2": 8}


class Replica:
    """An operator's metrics over caches that the test fills."""

    def __init__(self):
        self.now = datetime(2027, 3, 1, 23, 59, tzinfo=UTC).timestamp()
        self.queue = WorkQueue()
        self.cluster = ClusterCache(SimpleNamespace(scope=None), self.queue)
        self.leadership = SimpleNamespace(is_leader=True)
        self.metrics = Metrics(lambda: self.now)
        self.metrics.follow(self.cluster, self.queue, self.leadership)
        self._version = 0
        for cache in self.cluster.caches:
            cache.synced.set()

    def _stored(self, manifest, status):
        self._version += 1
        metadata = manifest["metadata"] | {"uid": "u", "resourceVersion": str(self._version)}
        return manifest | {"metadata": metadata, "status": status}

    def show(self, status, name="chat", **spec):
        manifest = samples.chat(name, **spec)
        manifest["metadata"]["namespace"] = "ml"
        self.cluster.deployment_cache.deliver(self._stored(manifest, status))

    def show_migration(self, *states):
        side = {"image": "vllm"}
        members = [
            {"namespace": "ml", "name": "m", "state": s, "before": side, "after": side} for s in states
        ]
        manifest = {"metadata": {"name": "cuda13"}, "spec": {"pools": [{"from": "a", "to": "b"}]}}
        self.cluster.migration_cache.deliver(
            self._stored(manifest, {"phase": "Paused", "deployments": members})
        )

    def samples(self):
        families = text_string_to_metric_families(generate_latest(self.metrics.registry).decode())
        return [sample for family in families for sample in family.samples]

    def read(self, name, *by):
        found = [each for each in self.samples() if each.name == f"vllmfleet_{name}"]
        return {" ".join(each.labels[label] for label in by): each.value for each in found}


@pytest.fixture
async def replica():
    return Replica()


@pytest.fixture(scope="module")
def statuses():
    """Of one deployment: at rest, in its first rollout, paused at 25 %, and after its second abort."""
    with ScriptedSimulation() as cluster:
        chat = serving(cluster, NODES)
        seen = {"healthy": chat.status}
        for image in ("new", "newer"):
            chat.edit(image=image)
            seen.setdefault("started", chat.run().status)
            seen["paused"] = chat.until_phase("Paused").status
            chat.command("abort")
            seen["aborted"] = chat.until_phase("RolledBack").settle().status
    return SimpleNamespace(**{name: status.manifest() for name, status in seen.items()})


@pytest.fixture
async def busy(replica, statuses):
    """One with a sample of every metric."""
    replica.show(statuses.paused, pin={"owner": "legal", "until": "2027-03-01"})
    replica.show_migration("Moved", "Moved", "Pinned")
    replica.cluster.fleet.put(gpu_node(node("n", labels(pool="a"))))
    replica.metrics.audited({})
    return replica


async def test_reconciles_are_counted_by_result_and_their_wait_is_timed(replica):
    errors, done = [Conflict("stale"), ValueError("bug")], asyncio.Event()

    async def reconcile(key):
        if key[1] != "fine":
            raise errors.pop()
        done.set()

    for name in ("one", "two", "fine"):
        replica.queue.add(("ml", name))
    assert replica.read("queue_depth") == {"": 3}
    task = asyncio.create_task(replica.queue.run(replica.metrics.measured(reconcile), workers=3))
    await done.wait()
    task.cancel()

    assert replica.read("reconciles_total", "result") == {"success": 1, "conflict": 1, "error": 1}
    assert replica.read("reconcile_duration_seconds_count") == {"": 3}
    assert replica.read("queue_wait_seconds_count") == {"": 3}


async def test_nodes_add_up_by_pool_driver_and_cuda(replica):
    for manifest in (
        node("one", labels("13.0", "580.65.06", pool="a"), 8),
        node("cordoned", labels("13.0", "580.65.06", pool="a"), 4, unschedulable=True),
        node("behind", labels("12.2", "535.104.05", pool="a"), 2),
        node("bare", {"agentpool": "b"}, 1),
    ):
        replica.cluster.fleet.put(gpu_node(manifest))

    keys = ("a 580.65.06 13.0", "a 535.104.05 12.2", "b unknown unknown")
    assert replica.read("pool_nodes", "pool", "driver", "cuda") == dict(zip(keys, (2, 1, 1), strict=True))
    assert replica.read("pool_gpus", "pool", "driver", "cuda") == dict(zip(keys, (12, 2, 1), strict=True))


async def test_a_rollout_shows_while_it_lasts(replica, statuses):
    replica.show(statuses.healthy, "other")
    replica.show(statuses.paused)
    assert replica.read("rollout_weight_ratio", "deployment") == {"chat": 0.25}
    assert replica.read("rollout_phase", "deployment", "phase") == {"chat Paused": 1}
    assert replica.read("pool_verdicts", "pool", "verdict") == {"a Native": 2}

    replica.show(statuses.aborted)
    assert replica.read("rollout_weight_ratio") == replica.read("rollout_phase") == {}
    assert replica.read("deployment_phase", "deployment", "phase", "reason") == {
        "chat RolledBack Aborted": 1,
        "other Healthy Serving": 1,
    }


async def test_a_new_process_knows_the_rollbacks_so_far(replica, statuses):
    zeros = dict.fromkeys(ROLLBACK_CAUSES, 0)
    replica.show(statuses.aborted)
    assert replica.read("rollbacks_total", "cause") == zeros | {"Aborted": 2}

    replica.show(statuses.aborted | {"rollbacks": {"DriverTooOld": 2, "PodCrashed": 1}})
    assert replica.read("rollbacks_total", "cause") == zeros | {"PodCrashed": 3}


async def test_the_zeros_come_before_the_first_rollback(replica, statuses):
    replica.show(statuses.started)
    assert replica.read("rollbacks_total", "cause") == dict.fromkeys(ROLLBACK_CAUSES, 0)


def test_the_causes_are_those_of_the_manual():
    table = (ROOT / "docs/guides/rollouts.md").read_text().split("## Rollback")[1].split("\n## ")[0]
    reasons = "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", reasons)) == set(ROLLBACK_CAUSES)


async def test_a_pin_expires_by_the_clock(busy):
    assert busy.read("pin_expired", "deployment") == {"chat": 0}
    busy.now += 60
    assert busy.read("pin_expired", "deployment") == {"chat": 1}


async def test_a_migrations_members_are_counted(busy):
    counts = busy.read("migration_deployments", "state")
    assert {state: count for state, count in counts.items() if count} == {"Moved": 2, "Pinned": 1}


async def test_an_unreadable_or_new_deployment_spoils_no_scrape(replica, statuses):
    replica.show({}, "new")
    replica.show(statuses.healthy, replicas="many")
    assert replica.read("deployment_phase", "deployment") == {"chat": 1}
    assert list(replica.read("deployment_desired_replicas", "deployment")) == ["new"]


async def test_a_deleted_deployment_leaves_no_series(busy):
    assert any("deployment" in each.labels for each in busy.samples())
    busy.cluster.deployment_cache.forget(("ml", "chat"), "u")
    assert [each for each in busy.samples() if "deployment" in each.labels] == []


async def test_a_scrape_by_name_does_not_walk_the_fleet(busy):
    busy.cluster.deployments = None
    port = free_port()
    url = f"http://127.0.0.1:{port}/metrics?name[]=vllmfleet_reconciles_total&name[]=vllmfleet_queue_depth"
    async with (
        health_endpoints(port, lambda: True, busy.metrics.registry),
        aiohttp.request("GET", url) as reply,
    ):
        families = text_string_to_metric_families(await reply.text())
    assert {family.name for family in families} == {"vllmfleet_reconciles", "vllmfleet_queue_depth"}


def documented(text):
    rows = re.findall(r"^\| `(vllmfleet_\w+)` \|(.*?)\|", text, re.MULTILINE)
    return {name: set(re.findall(r"`(\w+)`", cell)) for name, cell in rows}


def exported(registry):
    """Each metric's labels."""
    suffixes = {"counter": "_total", "info": "_info"}
    return {
        family.name + suffixes.get(family.type, ""): {k for s in family.samples for k in s.labels} - {"le"}
        for family in registry.collect()
        if family.name.startswith("vllmfleet_")
    }


@pytest.fixture
async def existing(busy):
    gate = GateMetrics()
    gate.decisions.labels("Pod", "Warn", "Allowed")
    for metric in (gate.duration, gate.refusals, gate.lookups):
        metric.labels("any")
    return exported(busy.metrics.registry) | exported(gate.registry)


@pytest.mark.parametrize("why", ["standing by", "filling"])
async def test_only_a_leader_with_full_caches_reports_the_fleet(busy, why):
    if why == "standing by":
        busy.leadership.is_leader = False
    else:
        busy.cluster.pods.cache.synced.clear()

    section = PAGE.split("### From every replica of the operator")[1].split("###")[0]
    assert exported(busy.metrics.registry) == documented(section)
    assert busy.read("leader") == {"": why == "filling"}
    assert busy.read("cache_synced", "resource")["pods"] == (why == "standing by")


async def test_the_docs_list_exactly_the_metrics_and_their_labels(existing):
    assert documented(PAGE) == existing


async def test_queries_use_only_metrics_and_labels_that_exist(existing):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [
        *(rule["expr"] for rule in ALERTS),
        *(target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())),
        *(variable["query"] for variable in dashboard["templating"]["list"]),
        *re.findall(r"```promql\n(.*)", PAGE),
    ]
    used = set()
    for query in queries:
        names = {name.removesuffix("_bucket") for name in re.findall(r"vllmfleet_\w+", query)}
        assert names <= existing.keys(), query
        used |= names
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        matched = re.findall(r'(\w+)[=!]~?"', query)
        known = {"job", "instance", "pod", "le"}.union(*(existing[name] for name in names))
        assert not names or {*grouped, *matched} <= known, query
    assert existing.keys() - used == {
        "vllmfleet_gate_refused_requests_total",
        "vllmfleet_gate_image_lookups_total",
    }


def test_each_alert_has_a_section_that_gives_its_severity():
    sections = re.findall(r"^### (VLLMFleet\w+)\n\n(\w+)", PAGE, re.MULTILINE)
    assert sections == [(rule["alert"], rule["labels"]["severity"].title()) for rule in ALERTS]
