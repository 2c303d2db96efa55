"""A real Prometheus watches a rollout, a rollback, a migration and a failover, as the chart sets it up."""

import json
import re
from contextlib import ExitStack

import pytest

from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.installation import NAMESPACE, Operator
from e2e.framework.load import Load
from e2e.framework.migration import NEW_POOL, OLD_POOL, Migration
from e2e.framework.monitoring import EVERYTHING, JOB, render
from e2e.framework.prometheus import Prometheus
from e2e.framework.replicas import LEASE
from e2e.framework.rollouts import PAUSE
from e2e.framework.webhook import Webhook
from e2e.lab import wait_for

VARIABLES = {"$namespace": ".+", "$deployment": ".+", "$__rate_interval": "10s"}


def stand_ins(lab, component, ports):
    """Gives the chart's pending pods an address, without which Prometheus would not discover them."""

    def all_pods():
        pods = lab.api.list("Pod", NAMESPACE, f"app.kubernetes.io/component={component}")
        return len(pods) == len(ports) and [pod["metadata"]["name"] for pod in pods]

    names = wait_for(f"the {component}'s pods", all_pods)
    status = json.dumps({"status": {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}})
    for name in names:
        lab.kubectl(
            "patch", "pod", name, "-n", NAMESPACE, "--subresource=status", "--type=merge", "-p", status
        )
    return dict(zip(names, ports, strict=True))


@pytest.fixture
def operators(lab, installation, namespace):
    """The leader, then the standby."""
    installation.stop()
    command = ["vllm-fleet", "operator", f"--lease={NAMESPACE}/{LEASE}", "--log-format=json"]
    both = [Operator(lab, command), Operator(lab, command)]
    with ExitStack() as cleanup:
        cleanup.callback(lab.api.delete, "Lease", LEASE, NAMESPACE)
        cleanup.callback(lab.api.delete, "CUDAMigration", Migration(lab).name)
        for each in both:
            cleanup.callback(each.stop)
            each.start()
            wait_for("the first to lead", lambda: "Leading as" in both[0].log)
        yield both


@pytest.fixture
def webhook(lab, installation):
    with Webhook(lab, {"replicas": 1}, replicas=1) as running:
        yield running


@pytest.fixture(scope="module")
def rendered():
    return render(*EVERYTHING, "monitoring.podMonitors.interval=1s")


@pytest.fixture
def prometheus(lab, rendered, operators, webhook):
    ports = stand_ins(lab, "operator", [each.port for each in operators])
    ports |= stand_ins(lab, "webhook", [each.health_port for each in webhook.replicas])
    running = Prometheus(lab, rendered["PodMonitor"], rendered["PrometheusRule"][0]["spec"], ports)
    yield running
    running.process.stop()


def expect(prometheus, query, labels, values):
    try:
        wait_for(query, lambda: prometheus.now(query, *labels.split()) == values, timeout=90)
    except TimeoutError:
        assert prometheus.now(query, *labels.split()) == values, query


def dashboard_queries(rendered):
    dashboard = json.loads(rendered["ConfigMap"][0]["data"]["vllm-fleet.json"])
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"]
            for variable, value in VARIABLES.items():
                query = query.replace(variable, value)
            yield query, target["legendFormat"]


@pytest.mark.slow
def test_prometheus_sees_it_all(lab, namespace, old_image, image, operators, webhook, prometheus, rendered):
    lab.add_node("old", OLD_POOL, driver="575.57.08", gpus=4)
    lab.add_node("new", NEW_POOL, gpus=2)
    spec = {"placement": {"pools": [OLD_POOL]}, "rollout": {"steps": [{"weight": 50}, PAUSE]}}
    chat = Deployment(lab, namespace).apply(old_image.reference, **spec)
    spec = {"placement": {"pools": [OLD_POOL]}, "pin": {"owner": "legal", "until": "2020-01-01"}}
    pinned = Deployment(lab, namespace, "pinned").apply(old_image.reference, replicas=0, **spec)
    stable = chat.wait_phase("Healthy")["stable"]["revision"]
    assert chat.ask()

    expect(
        prometheus,
        "sum by (job) (up)",
        "job",
        {f"{JOB}-operator": 2, f"{JOB}-webhook": 1, f"{JOB}-models": 1},
    )
    expect(prometheus, "sum(vllmfleet_leader)", "", {"": 1})
    pools = {f"{OLD_POOL} 12.9": 4, f"{NEW_POOL} 13.0": 2}
    expect(prometheus, "sum by (pool, cuda) (vllmfleet_pool_gpus)", "pool cuda", pools)
    expect(prometheus, "vllmfleet_pin_expired", "namespace deployment", {f"{namespace} pinned": 1})

    with Load(chat.url, MODEL, clients=1):
        chat.edit(env=[{"name": "TRIAL", "value": "1"}])
        target = chat.wait_phase("Paused")["target"]["revision"]
        expect(prometheus, "vllmfleet_rollout_weight_ratio", "deployment", {"chat": 0.5})
        expect(prometheus, "vllmfleet_rollout_phase", "phase", {"Paused": 1})
        serving = "count by (namespace, deployment, revision) (vllm:num_requests_running)"
        revisions = {f"{namespace} chat {each}": 1 for each in (stable, target)}
        expect(prometheus, serving, "namespace deployment revision", revisions)
        chat.cli("abort")
        rollbacks = "sum by (cause) (vllmfleet_rollbacks_total) > 0"
        expect(prometheus, rollbacks, "cause", {"Aborted": 1})

        chat.edit(env=None, rollout={"steps": []})
        chat.wait_phase("Healthy")
        migration = Migration(lab).apply(
            images=[{"from": old_image.reference, "to": image.reference}],
            pools=[{"from": OLD_POOL, "to": NEW_POOL}],
        )
        migration.wait_phase("Completed")
    expect(prometheus, "vllmfleet_migration_deployments > 0", "state", {"Moved": 1, "Pinned": 1})

    operators[0].kill()
    wait_for("the standby to lead", lambda: "Leading as" in operators[1].log)
    lab.api.delete("VLLMDeployment", pinned.name, namespace)
    expect(prometheus, "count by (deployment) (vllmfleet_deployment_phase)", "deployment", {"chat": 1})
    expect(prometheus, rollbacks, "cause", {"Aborted": 1})
    assert prometheus.now("vllmfleet_pin_expired") == {}

    queries = list(dashboard_queries(rendered))
    assert len(queries) > 20
    for query, legend in queries:
        found = prometheus.so_far(query)
        assert found, query
        assert all(label in found[0]["metric"] for label in re.findall(r"{{(\w+)}}", legend)), query
    pending = {series["metric"]["alertname"] for series in prometheus.so_far("ALERTS")}
    assert {"VLLMFleetPinExpired", "VLLMFleetRolloutPaused"} <= pending
    expect(prometheus, 'ALERTS{alertname=~"VLLMFleetNoLeader|VLLMFleetGateDown"}', "alertname", {})

    lines = [json.loads(line) for each in (*operators, webhook) for line in each.log.splitlines()]
    assert [line for line in lines if "traceback" in line] == []
    assert {(line["kind"], line.get("namespace"), line["name"]) for line in lines if "kind" in line} >= {
        ("VLLMDeployment", namespace, "chat"),
        ("CUDAMigration", None, migration.name),
    }
