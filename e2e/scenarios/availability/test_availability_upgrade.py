"""The released operator holds no Lease, so an upgrade must never run it beside a new one."""

from itertools import groupby

import pytest

from e2e.framework.installation import CHART
from e2e.lab import wait_for
from e2e.scenarios.install.test_upgrade import check_out

NAME = "vllm-fleet-earlier"


def is_new(pod):
    return any(each.startswith("--lease=") for each in pod["spec"]["containers"][0]["args"])


def changes_since(lab, kind, obj):
    """Replays every change to that kind in the object's namespace, in the API server's order."""
    for change, each in lab.api.watch(kind, obj["metadata"]["resourceVersion"]):
        if each["metadata"]["namespace"] == obj["metadata"]["namespace"]:
            yield change, each


def sizes_until_empty(lab, replica_set):
    sizes = [replica_set["spec"]["replicas"]]
    changes = changes_since(lab, "ReplicaSet", replica_set)
    while sizes[-1]:
        _, each = next(changes)
        if each["metadata"]["uid"] == replica_set["metadata"]["uid"]:
            sizes.append(each["spec"]["replicas"])
    return [size for size, _ in groupby(sizes)]


def old_pods_at_the_first_new_one(lab, old_pod):
    """By name, whether each was still there."""
    is_there = {old_pod["metadata"]["name"]: True}
    for change, pod in changes_since(lab, "Pod", old_pod):
        if is_new(pod):
            break
        is_there[pod["metadata"]["name"]] = change != "DELETED" and pod["status"]["phase"] != "Failed"
    return is_there


@pytest.mark.slow
def test_an_upgrade_keeps_the_deployment_and_never_mixes_pods(lab, installation, namespace, tmp_path):
    released_tree = check_out("768595c", tmp_path)

    def deployment():
        return lab.api.get("Deployment", NAME, namespace)

    def sizes():
        return [each["spec"]["replicas"] for each in lab.api.list("ReplicaSet", namespace)]

    def pods():
        return lab.api.list("Pod", namespace)

    installation.stop()
    place = f"--namespace={namespace}"
    values = "--set=image.repository=example.com/vllm-fleet,nodeSelector.lab=no-such-node,crds.enabled=false"
    lab.helm("install", NAME, released_tree / "charts/vllm-fleet", place, values)
    try:
        [old_pod] = wait_for("the released pod", pods)
        [old_set] = lab.api.list("ReplicaSet", namespace)
        before, old_name = deployment(), old_pod["metadata"]["name"]
        # No kubelet confirms its end there, so it lingers as a pod does that is slow to stop.
        binding = {"metadata": {"name": old_name}, "target": {"name": "no-such-node"}}
        lab.api.request("POST", lab.api.path("Pod", old_name, namespace, "binding"), binding)

        notes = lab.helm(
            "upgrade", NAME, CHART, place, "--reuse-values", "--set=webhook.enabled=false"
        ).stdout
        after = deployment()
        assert after["metadata"]["uid"] == before["metadata"]["uid"]
        assert after["spec"]["selector"] == before["spec"]["selector"]
        assert f"rollout status deployment/{NAME}\n" in notes

        wait_for("the old pods to be told to stop", lambda: sizes() == [0] and len(pods()) == 1)
        wait_for("the controller to notice", lambda: not deployment()["status"].get("replicas"))
        assert [pod["metadata"]["name"] for pod in pods()] == [old_name]
        lab.api.delete("Pod", old_name, namespace, grace=0)
        wait_for("two new pods", lambda: list(map(is_new, pods())) == [True, True])
        old_pods, old_sizes = old_pods_at_the_first_new_one(lab, old_pod), sizes_until_empty(lab, old_set)
        print(f"The old ReplicaSet's sizes were {old_sizes}, and its pods {list(old_pods)}")
        assert not any(old_pods.values())

        [container] = after["spec"]["template"]["spec"]["containers"]
        environment = {"KUBECONFIG": str(lab.kubeconfig_for(namespace, NAME))}
        operator = lab.spawn("upgraded", container["command"] + container["args"], environment)
        try:
            operator.wait_until("it to lead", lambda: "Leading as" in operator.log.read_text())
        finally:
            operator.stop()
        assert lab.api.get("Lease", f"{NAME}-operator", namespace)
        assert old_sizes == [1, 2, 0], "docs/guides/operations.md describes this"
    finally:
        lab.helm("uninstall", NAME, place)
