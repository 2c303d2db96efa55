import pytest

from tests.compat import samples
from vllm_fleet.cli.plan.cluster import read_gpu_stack
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.migration.runbook.gpu_stack import GpuStack, read_stack, stack_findings

ON, OFF = {"upgradePolicy": {"autoUpgrade": True}}, {"upgradePolicy": {"autoUpgrade": False}}
BY_CRD = {"useNvidiaDriverCRD": True}


def workload(name, image, labels=None):
    pod = {"containers": [{"name": name, "image": image}]}
    return {"metadata": {"name": name, "labels": labels}, "spec": {"template": {"spec": pod}}}


def operator(version):
    return workload("gpu-operator", f"nvcr.io/nvidia/gpu-operator:v{version}")


def policy(driver=None, **spec):
    spec["driver"] = driver
    return {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "c"}, "spec": spec}


def driver(pool=None, **spec):
    spec["nodeSelector"] = pool and {samples.GKE_POOL: pool}
    metadata = {"name": pool or "default"}
    return {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": metadata, "spec": spec}


def upgrades(version, *custom, **labels):
    fleet = samples.fleet(*(samples.node(p, samples.labels(pool=p) | labels) for p in ("live", "idle")))
    return stack_findings(read_stack([operator(version)], custom), None, {"live"}, fleet)


def test_versions_come_from_what_runs_and_else_from_the_cluster_policy():
    workloads = [
        workload(
            "gpu-operator", "mirror:5000/gpu-operator@sha256:ab", {"app.kubernetes.io/version": "v25.3.0"}
        ),
        workload("nvidia-device-plugin-daemonset", "nvcr.io/nvidia/k8s-device-plugin:v0.17.1-ubi9"),
        workload("gpu-feature-discovery", "nvcr.io/nvidia/k8s-device-plugin:v0.16.0"),
        workload("amdgpu", "docker.io/rocm/k8s-device-plugin:1.31.0"),
    ]
    declared = policy(
        {"enabled": False}, devicePlugin={"version": "v0.18.0"}, toolkit={"version": "v1.17.5-ubi8"}
    )
    assert read_stack(workloads, [declared]) == GpuStack("25.3.0", "0.17.1", "1.17.5")


def test_kyvernos_cluster_policy_is_not_nvidias():
    assert read_stack([], [policy(ON) | {"apiVersion": "kyverno.io/v1"}]) == GpuStack()


@pytest.mark.parametrize(
    ("version", "branch", "codes"),
    [
        ("25.3.0", 580, ["GPUOperatorTooOld"]),
        ("25.3.1", 580, []),
        ("25.10.0", 580, []),
        ("25.3.0", 575, ["GPUOperatorTooOld"]),
        ("24.9.2, 25.10.0", 580, ["GPUOperatorTooOld"]),
        ("99.1.0", 990, ["GPUOperatorSupportUnknown"]),
        ("unknown", 580, ["GPUOperatorSupportUnknown"]),
        (None, 580, []),
    ],
)
def test_the_operators_age(version, branch, codes):
    assert [each.code for each in stack_findings(GpuStack(version), branch, (), samples.fleet())] == codes


@pytest.mark.parametrize(
    ("version", "custom", "switch"),
    [
        ("25.3.1", [policy(ON)], "ClusterPolicy c"),
        ("25.3.1", [policy(OFF)], None),
        ("25.3.1", [policy({})], None),
        ("25.3.1", [policy(ON | {"enabled": False})], None),
        ("25.3.1", [policy(ON | BY_CRD), driver("live")], "ClusterPolicy c"),
        ("25.3.1", [policy(ON | BY_CRD), driver("idle")], None),
        ("25.3.1", [policy(OFF | BY_CRD), driver("live")], None),
        ("26.7.0", [policy(OFF | BY_CRD), driver("live")], "NVIDIADriver live"),
        ("26.7.0", [policy(OFF), driver("live")], None),
        ("26.7.0", [policy(BY_CRD), driver("idle"), driver(default=True)], "NVIDIADriver default"),
        ("26.7.0", [policy(ON | BY_CRD), driver("live", **OFF), driver(default=True)], None),
    ],
)
def test_automatic_upgrades_of_a_live_pool(version, custom, switch):
    found = upgrades(version, *custom)
    assert [each.code for each in found] == (["InPlaceDriverUpgrade"] if switch else [])
    for each in found:
        assert "in place on live," in each.message
        assert f"autoUpgrade in {switch} to false" in each.fix


@pytest.mark.parametrize(
    "labels",
    [{"nvidia.com/gpu-driver-upgrade.skip": "true"}, {"nvidia.com/gpu.deploy.driver": "pre-installed"}],
)
def test_exempt_nodes(labels):
    assert upgrades("25.3.1", policy(ON), **labels) == []


async def test_a_missing_crd_is_nothing_and_a_missing_permission_is_said():
    class Kube:
        async def pages(self, resource):
            if resource.kind != "Deployment":
                raise (Forbidden if resource.kind == "DaemonSet" else NotFound)("no")
            yield [operator("25.3.1")], ""

    stack = await read_gpu_stack(Kube())
    assert stack == GpuStack("25.3.1", unread=("daemonsets",))
    assert [each.code for each in stack_findings(stack, 580, (), samples.fleet())] == ["GPUStackUnread"]
