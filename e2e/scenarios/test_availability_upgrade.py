"""The released operator holds no Lease, and still an upgrade never has two writers."""

import pytest

from e2e.installation import CHART
from e2e.lab import wait_for
from e2e.scenarios.test_upgrade import released_tree  # noqa: F401

NAME = "vllm-fleet-earlier"


@pytest.mark.slow
def test_nobody_leads_until_the_released_operator_is_gone(lab, installation, namespace, released_tree):  # noqa: F811
    def replica_sets():
        return {
            each["metadata"]["ownerReferences"][0]["name"]: each["spec"]["replicas"]
            for each in lab.api.list("ReplicaSet", namespace)
        }

    installation.stop()
    place = f"--namespace={namespace}"
    values = "--set=image.repository=example.com/vllm-fleet,nodeSelector.lab=no-such-node,crds.enabled=false"
    lab.helm("install", NAME, released_tree / "charts/vllm-fleet", place, values)
    [old_pod] = wait_for("the released pod", lambda: lab.api.list("Pod", namespace))
    # As a GitOps tool that does not prune would leave it.
    lab.kubectl("annotate", place, "deployment", NAME, "helm.sh/resource-policy=keep")

    lab.helm("upgrade", NAME, CHART, place, "--reuse-values", "--set=webhook.enabled=false")
    new = lab.api.get("Deployment", f"{NAME}-operator", namespace)
    [container] = new["spec"]["template"]["spec"]["containers"]
    environment = {"KUBECONFIG": str(lab.kubeconfig_for(namespace, NAME))}
    operator = lab.spawn("upgraded", container["command"] + container["args"], environment)
    try:
        operator.wait_until("it to yield", lambda: "until the ReplicaSet" in operator.log.read_text())
        assert replica_sets() == {NAME: 1, f"{NAME}-operator": 2}

        lab.kubectl("delete", place, "deployment", NAME, "--cascade=orphan")
        owner = old_pod["metadata"]["ownerReferences"][0]["name"]
        lab.kubectl("delete", place, "replicaset", owner, "--cascade=orphan")
        operator.wait_until("it to yield to the pod", lambda: "until the pod" in operator.log.read_text())
        assert lab.api.list("Lease", namespace) == []

        lab.api.delete("Pod", old_pod["metadata"]["name"], namespace)
        operator.wait_until("it to lead", lambda: "Leading as" in operator.log.read_text())
    finally:
        operator.stop()
        lab.helm("uninstall", NAME, place)
