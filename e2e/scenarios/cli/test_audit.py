import json
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.framework import plain
from e2e.framework.installation import free_port
from e2e.lab import wait_for

NONE = {"Misplaced": 0, "AtRisk": 0, "Unknown": 0, "Safe": 0}


def audit(lab, namespace, *options):
    done = lab.run("vllm-fleet", "audit", "-n", namespace, "-o", "json", *options, check=False)
    assert done.returncode in (0, 1), done.stderr
    workloads = json.loads(done.stdout)["workloads"]
    return {f"{each['kind']}/{each['name']}": (each["risk"], each["stranded"]) for each in workloads}


@pytest.fixture
def health_port(installation, monkeypatch):
    """Ask for it before `operator`, which then starts on this port."""
    port = free_port()
    monkeypatch.setattr("e2e.framework.installation.free_port", lambda: port)
    installation.stop()
    return port


def counts(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=5) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {each.labels["risk"]: each.value for each in samples if each.name == "vllmfleet_audit_workloads"}


def idle(namespace, name, image, **pod):
    deployment = plain.deployment(namespace, image.reference, 1, **pod)
    deployment["metadata"]["name"] = name
    deployment["spec"]["template"]["spec"]["containers"][0] |= {"command": ["sleep"], "args": ["600"]}
    return deployment


def test_the_audit_and_its_metric_agree_on_what_is_misplaced(lab, namespace, health_port, chat, image):
    lab.add_node("new", pool="h100-r580", driver="580.65.06")
    lab.add_node("old", pool="h100-r575", driver="575.57.08")
    chat.apply(image.reference)
    lab.api.create(idle(namespace, "misplaced", image, nodeName="old"))
    lab.api.create(idle(namespace, "pinned", image, nodeName="new"))
    on_new = {"key": "metadata.name", "operator": "In", "values": ["new"]}
    weighted = {"weight": 100, "preference": {"matchFields": [on_new]}}
    preference = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [weighted]}}
    lab.api.create(idle(namespace, "lucky", image, affinity=preference))
    wait_for("4 bound pods", lambda: len(lab.api.list("Pod", namespace, fields="spec.nodeName!=")) == 4)

    assert audit(lab, namespace) == {
        "Deployment/misplaced": ("Misplaced", True),
        "Deployment/lucky": ("AtRisk", False),
        "Deployment/pinned": ("Safe", False),
        "VLLMDeployment/chat": ("Safe", False),
    }
    wait_for("the counts", lambda: counts(health_port) == NONE | {"Misplaced": 1, "AtRisk": 1, "Safe": 2})
    assert audit(lab, namespace, "--set-driver", "h100-r580=570.86.15")["VLLMDeployment/chat"] == (
        "Safe",
        True,
    )

    lab.api.delete("Deployment", "misplaced", namespace)
    lab.remove_node("old")
    wait_for("the counts to follow", lambda: counts(health_port) == NONE | {"Safe": 3})


def test_a_broken_policy_leaves_the_last_good_one_in_force(lab, operator, chat, image, policy):
    def valid(generation):
        status = lab.api.get("CompatibilityPolicy", "default").get("status", {})
        return status.get("observedGeneration") == generation and status["conditions"][0]

    lab.add_node("new", pool="h100-r580", driver="580.65.06", labels={"example.com/pool": "ours"})
    earlier = len(lab.writes_by(operator.username))
    policy(poolLabel="example.com/pool")
    assert wait_for("the first status", lambda: valid(1))["status"] == "True"
    policy(poolLabel="example..com/pool")
    assert wait_for("the second status", lambda: valid(2))["message"].startswith("spec.poolLabel: ")
    assert " False " in lab.kubectl("get", "compatibilitypolicy").stdout

    operator.restart()
    chat.apply(image.reference, replicas=0)
    status = chat.wait_status("to list its pools", lambda status: status.get("pools"))
    assert [pool["name"] for pool in status["pools"]] == ["ours"]
    writes = lab.writes_by(operator.username)[earlier:]
    assert sum("compatibilitypolicies" in str(write) for write in writes) == 2
