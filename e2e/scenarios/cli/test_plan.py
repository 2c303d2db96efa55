"""`vllm-fleet plan` against a real API server, registry and operator."""

import json
import shlex

import pytest
import yaml

from e2e.framework.deployment import MODEL, QUICK_DRAIN, Deployment
from e2e.framework.migration import states
from e2e.framework.watched import condition

OLD_DRIVER = "575.57.08"
OLD_BUILD = {"cuda": "12.9.1", "version": "0.19.1", "architectures": "7.0 7.5 8.0 9.0"}
AT_ONCE = {"steps": [], "keepPrevious": "0s"}


@pytest.mark.slow
def test_the_operator_does_what_the_plan_said(lab, namespace, migration, image):
    lab.add_node("old", "h100-r575", driver=OLD_DRIVER)
    lab.add_node("new", "h100-r580")
    lab.add_node("ampere", "a100-r575", "A100", OLD_DRIVER)
    lab.add_node("volta", "v100", "V100", OLD_DRIVER)
    old = lab.registry.push(f"{namespace}/vllm/vllm-openai:v0.19.1", **OLD_BUILD)
    mirrored = lab.registry.push(f"{namespace}/mirror/vllm/vllm-openai:v0.19.1", **OLD_BUILD)
    custom = lab.registry.push(f"{namespace}/acme/engine:7", **OLD_BUILD, env={"PYTHONPATH": "/acme"})
    on_old = {"placement": {"pools": ["h100-r575"]}, "rollout": AT_ONCE}

    def serve(name, reference, **spec):
        return Deployment(lab, namespace, name).apply(reference, **spec)

    volta = serve("volta", old.reference, placement={"pools": ["v100"]}, rollout=AT_ONCE)
    facts = {"imageFacts": {"cuda": "12.9"}}
    env = [{"name": "VLLM_ENABLE_CUDA_COMPATIBILITY", "value": "1"}]
    fleet = [
        volta,
        serve("chat", f"{old.reference}@{old.digest}", **on_old),
        serve("stale", old.reference, compatibility=facts, env=env, **on_old),
        serve("mirrored", mirrored.reference, **on_old),
        serve("custom", custom.reference, **on_old),
        serve("done", image.reference),
        serve("waits", old.reference, placement={"pools": ["a100-r575"]}),
    ]
    for each in fleet:
        each.wait_phase("Healthy")

    def plan(*options):
        return lab.run("vllm-fleet", "plan", *options, check=False)

    options = ("--to", image.reference, "-n", namespace, "--name", migration.name, "--owner", "o'neil")
    table, report = plan(*options, "--provider=gke"), json.loads(plan(*options, "-o", "json").stdout)
    print(table.stdout, table.stderr)
    assert table.returncode == 1
    assert states(report) == {
        "chat": "Ready",
        "custom": "NeedsChange",
        "done": "Ready",
        "mirrored": "NeedsChange",
        "stale": "NeedsChange",
        "volta": "Impossible",
        "waits": "NeedsPool",
    }

    lab.registry.push(f"{namespace}/mirror/vllm/vllm-openai:v0.33.0")
    printed = plan(*options, "-o", "yaml")
    print(printed.stdout, printed.stderr)
    assert printed.returncode == 0
    lab.kubectl("apply", "-f", "-", input=printed.stdout)
    assert migration.get()["spec"].items() >= yaml.safe_load(printed.stdout)["spec"].items()
    moved = dict.fromkeys(("chat", "mirrored", "stale"), "Moved")
    expected = moved | {"volta": "Impossible", "waits": "NeedsPool"}
    migration.wait_status("to move what it can", lambda status: states(status) == expected)

    print(plan(migration.name).stdout)
    patches = list(yaml.safe_load_all(plan(migration.name, "--patches").stdout))
    assert {patch["metadata"]["name"] for patch in patches} == moved.keys()
    [pin] = [each["command"] for each in report["deployments"] if each["proposedPin"]]
    lab.kubectl(*shlex.split(pin)[1:])
    assert volta.get()["spec"]["pin"]["owner"] == "o'neil"
    assert states(json.loads(plan(migration.name, "-o", "json").stdout))["volta"] == "Pinned"


@pytest.mark.slow
def test_the_patches_fit_kustomize_and_kubectl_and_a_server_side_apply_is_seen(
    lab, namespace, migration, old_image, image, tmp_path
):
    lab.add_node("old", "h100-r575", driver=OLD_DRIVER)
    lab.add_node("new", "h100-r580")
    spec = {"model": {"name": MODEL}, "placement": {"pools": ["h100-r575"]}, "rollout": AT_ONCE}
    spec |= {"image": old_image.reference, "drain": QUICK_DRAIN}
    kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment"}
    fleet = [Deployment(lab, namespace, name) for name in ("chat", "rank")]
    base = [kind | {"metadata": {"name": each.name, "namespace": namespace}, "spec": spec} for each in fleet]
    (tmp_path / "base.yaml").write_text(yaml.safe_dump_all(base))

    def sync(patches=""):
        (tmp_path / "patches.yaml").write_text(patches)
        more = {"patches": [{"path": "patches.yaml"}]} if patches else {}
        (tmp_path / "kustomization.yaml").write_text(json.dumps({"resources": ["base.yaml"]} | more))
        lab.kubectl("apply", "--server-side", "--field-manager=git", "-k", tmp_path)

    def to_commit(action):
        migration.wait_status(
            f"to ask for {action}", lambda s: {m.get("commit") for m in s["deployments"]} == {action}
        )
        return lab.run("vllm-fleet", "plan", migration.name, "--patches").stdout

    sync()
    for each in fleet:
        each.wait_phase("Healthy")
    options = ("--to", image.reference, "-n", namespace, "--name", migration.name, "-o", "yaml")
    lab.kubectl("apply", "-f", "-", input=lab.run("vllm-fleet", "plan", *options).stdout)
    assert migration.cli("status", "--watch").returncode == 0
    moved = [each.get()["spec"] for each in fleet]

    sync(to_commit("Patch"))
    assert [each.get()["spec"] for each in fleet] == moved
    assert to_commit(None) == ""
    assert condition(migration.status, "ManifestsCurrent")["status"] == "True"

    migration.cli("undo")
    migration.wait_phase("RolledBack")
    assert old_image.digest in lab.run("vllm-fleet", "report", migration.name).stdout
    reverts = to_commit("Revert")
    for revert in yaml.safe_load_all(reverts):
        target = ("vllmdeployment", revert["metadata"]["name"], "-n", namespace)
        assert (
            "(no change)"
            in lab.kubectl("patch", *target, "--type=merge", "-p", yaml.safe_dump(revert)).stdout
        )
    sync(reverts)
    assert to_commit(None) == ""


@pytest.mark.slow
def test_it_reads_the_gpu_stack_with_and_without_its_crds(lab, namespace, chat, old_image, image):
    def stack():
        options = ("--to", image.reference, "-n", namespace, "-o", "json")
        return json.loads(lab.run("vllm-fleet", "plan", *options, check=False).stdout)["gpuStack"]

    lab.add_node("old", "h100-r575", driver=OLD_DRIVER)
    chat.apply(old_image.reference).wait_phase("Healthy")
    assert (stack()["gpuOperator"], stack()["findings"]) == (None, [])

    operator_image = "--image=nvcr.io/nvidia/gpu-operator:v24.9.2"
    lab.kubectl("create", "deployment", "gpu-operator", "-n", namespace, "--replicas=0", operator_image)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusterpolicies.nvidia.com"},
        "spec": {
            "group": "nvidia.com",
            "scope": "Cluster",
            "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    policy["spec"] = {"driver": {"enabled": True, "upgradePolicy": {"autoUpgrade": True}}}
    lab.api.apply(crd)
    try:
        lab.kubectl("wait", "--for=condition=Established", "crd/clusterpolicies.nvidia.com")
        lab.api.request("POST", "/apis/nvidia.com/v1/clusterpolicies", policy)
        messages = " ".join(finding["message"] for finding in stack()["findings"])
    finally:
        lab.kubectl("delete", "crd/clusterpolicies.nvidia.com")
    assert "GPU Operator 24.9.2 does not support driver 580" in messages
    assert "upgrades drivers in place on h100-r575" in messages
