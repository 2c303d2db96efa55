import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.lab import wait_for


@pytest.fixture
def cli(lab, tmp_path):
    def run(*arguments, stdin=""):
        command = [Path(sys.executable).with_name("vllm-fleet"), *arguments]
        environment = {**os.environ, **lab.environment, "DOCKER_CONFIG": str(tmp_path)}
        return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def image(lab, namespace):
    lab.add_node("new", pool="h100-r580", driver="580.65.06")
    lab.add_node("old", pool="h100-r575", driver="575.57.08")
    return lab.registry.push(f"{namespace}/vllm:v1")


def test_inventory_counts_the_gpus_that_a_pod_holds(cli, lab, namespace, image):
    container = {"name": "main", "image": image.reference, "command": ["sleep", "600"]}
    spec = {
        "nodeName": "new",
        "containers": [container | {"resources": {"limits": {"nvidia.com/gpu": 3}}}],
    }
    metadata = {"name": "notebook", "namespace": namespace}
    lab.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    pools = {pool["name"]: pool for pool in json.loads(cli("inventory", "-o", "json").stdout)["pools"]}

    assert (pools["h100-r575"]["freeGpus"], pools["h100-r580"]["freeGpus"]) == (8, 5)
    assert pools["h100-r580"]["workloads"] == [{**metadata, "kind": "Pod", "pods": 1, "gpus": 3}]


def test_what_kubectl_saves_stands_in_for_the_cluster(cli, lab, image):
    def facts(*arguments, stdin=""):
        nodes = json.loads(cli("inventory", "-o", "json", *arguments, stdin=stdin).stdout)["nodes"]
        return [node | {"freeGpus": None} for node in nodes]

    live = facts()
    assert [node["driver"] for node in live] == ["580.65.06", "575.57.08"]
    for output in ("json", "yaml"):
        assert facts("--nodes", "-", stdin=lab.kubectl("get", "nodes", "-o", output).stdout) == live


@pytest.fixture
def plain_http_policy(cli, lab):
    """Lets the lab's registry be read, unless the cluster has a policy that does already."""
    if lab.kubectl("get", "compatibilitypolicy", "default", check=False).returncode == 0:
        yield
        return
    lab.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", input=cli("crds").stdout)
    policy = {
        "apiVersion": "vllmfleet.io/v1alpha1",
        "kind": "CompatibilityPolicy",
        "metadata": {"name": "default"},
        "spec": {"registries": {"insecure": [lab.registry.host]}},
    }

    def is_applied():
        return lab.kubectl("apply", "-f", "-", input=json.dumps(policy), check=False).returncode == 0

    wait_for("the policy to be accepted", is_applied)
    yield
    lab.kubectl("delete", "compatibilitypolicy", "default")


@pytest.mark.usefixtures("plain_http_policy")
def test_check_reads_the_registry_as_the_clusters_policy_says(cli, lab, image):
    result = cli("check", image.reference, "-o", "json")

    report = json.loads(result.stdout)
    assert (result.returncode, report["image"]["digest"]) == (0, image.digest)
    assert {node["name"]: node["verdict"] for node in report["nodes"]} == {
        "new": "Native",
        "old": "ForwardCompat",
    }
    lab.remove_node("new")
    assert cli("check", image.reference).returncode == 1
