"""Two releases of one name, each with a namespace of its own, under the chart's accounts and arguments."""

import urllib.request
from functools import partial

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.installation import CHART, answers_ok, free_port
from e2e.framework.migration import Migration
from e2e.framework.rollouts import SMOKE, through_gateway
from e2e.lab import wait_for
from e2e.scenarios.install.test_install import IMAGE, may

pytestmark = pytest.mark.slow

RELEASE = "team-vllm-fleet"
ROLLOUT = {"steps": [SMOKE], "keepPrevious": "1s"}


class Tenant:
    def __init__(self, lab):
        self.home, self.namespace = lab.create_namespace("operator"), lab.create_namespace("models")
        self.username = f"system:serviceaccount:{self.home}:{RELEASE}"
        self.chat, self.port = Deployment(lab, self.namespace), free_port()
        values = f"--set=watchNamespace={self.namespace},crds.enabled=false,nodeSelector.lab=no-such-node"
        lab.helm("install", RELEASE, CHART, f"--namespace={self.home}", IMAGE, values)
        [deployment] = lab.api.list("Deployment", self.home)
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        argv = [*container["command"], *container["args"], f"--health-port={self.port}"]
        env = {"KUBECONFIG": str(lab.kubeconfig_for(self.home, RELEASE)), "HF_HUB_OFFLINE": "1"}
        self.process = lab.spawn("tenant", argv, env)

    def audited(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=10) as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("vllmfleet_audit_workloads{"))


@pytest.fixture
def tenants(lab, installation, namespace):
    installation.stop()
    lab.start_gateway()
    both = [Tenant(lab), Tenant(lab)]
    for each in both:
        each.process.wait_until("readiness", partial(answers_ok, "127.0.0.1", each.port, "/readyz"), 90)
    yield both
    Migration(lab).delete()
    for each in both:
        each.process.stop()
        lab.helm("uninstall", RELEASE, f"--namespace={each.home}")
        for name in (each.home, each.namespace):
            lab.delete_namespace(name)


def test_two_installations_share_a_cluster(lab, namespace, tenants, policy, old_image, image):
    one, other = tenants
    lab.add_node("small", gpus=3)
    lab.add_node("old", "old", driver="470.57.02")
    policy(gate={"mode": "Warn"})
    migration = Migration(lab).apply(images=[{"from": old_image.reference, "to": image.reference}])
    nobodys = Deployment(lab, namespace).apply(image.reference)
    one.chat.apply(old_image.reference, rollout=ROLLOUT, traffic=through_gateway(lab))
    other.chat.apply(old_image.reference, replicas=2)
    for each in tenants:
        each.chat.wait_phase("Healthy", timeout=180)
        assert each.chat.ask()
        assert {pod["spec"]["nodeName"] for pod in each.chat.pods()} == {"small"}
        wait_for("the audit to count its one workload", lambda each=each: each.audited() == 1)

    # It cannot see that the other holds the remaining GPUs, and learns so from the scheduler.
    serving = one.chat.processes()
    one.chat.edit(image=image.reference)
    one.chat.wait_phase("Blocked", "Unschedulable")
    assert one.chat.processes() == serving
    other.chat.edit(replicas=1)
    assert one.chat.wait_phase("Healthy", timeout=180)["stable"]["digest"] == image.digest

    assert (nobodys.status, migration.status) == ({}, {})
    assert not lab.api.get("CompatibilityPolicy", "default").get("status")
    assert not [each for each in lab.api.list("MutatingWebhookConfiguration") if RELEASE in str(each)]
    for each in tenants:
        log = each.process.log.read_text()
        assert not [line for line in log.splitlines() if "forbidden" in line.lower() or "Traceback" in line]
        writes = lab.writes_by(each.username)
        assert {write["objectRef"].get("namespace") for write in writes} == {each.home, each.namespace}
        assert 403 not in {write["responseStatus"]["code"] for write in writes}
    assert may(lab, one.username, "get", "secrets", "-n", one.namespace)
    assert not any(may(lab, one.username, "get", kind, "-n", other.namespace) for kind in ("secrets", "pods"))
