import json
from base64 import b64decode

import pytest

from tests.clients.kube.mock import until
from tests.compat.samples import labels, node
from tests.webhook.rig import eventually, open_rig, patched, policy
from tests.workloads.pods import POOLS, admitted, container
from vllm_fleet.api.policy import EXEMPT_ANNOTATION, MODE_LABEL
from vllm_fleet.compat.affinity.selectors import REQUIRED
from vllm_fleet.webhook import cache

DECISIONS = "vllmfleet_gate_decisions_total"
UNTOUCHED = {"uid": "review-1", "allowed": True}
STRICT = {"mode": "Enforce", "whenNoneFit": "Deny"}
ON_OLD_DRIVER = {"nodeSelector": {"nvidia.com/cuda.driver-version.major": "575"}}


@pytest.fixture
async def rig(tmp_path):
    async with open_rig(tmp_path) as rig:
        yield rig


def nodes_for(pod):
    return admitted(pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"])


async def test_it_warns_by_default_and_enforces_where_a_namespace_says_so(rig):
    rig.cluster.objects["namespaces"] = [
        {"metadata": {"name": name, "labels": {MODE_LABEL: name}}} for name in ("enforce", "disabled")
    ]
    await rig.start()
    assert await rig.ask("pods", rig.pod(), namespace="disabled") == UNTOUCHED
    assert rig.registry.requests == []

    warned = await rig.ask("pods", rig.pod())
    assert warned.keys() == {"uid", "allowed", "warnings"}
    assert "h100-r575" in " ".join(warned["warnings"])
    assert "old" not in nodes_for(patched(rig.pod(), await rig.ask("pods", rig.pod(), namespace="enforce")))
    assert await rig.metric(DECISIONS, kind="Pod", mode="Warn", outcome="Warned") == 1
    assert await rig.metric(DECISIONS, kind="Pod", mode="Enforce", outcome="Narrowed") == 1
    assert await rig.metric("vllmfleet_gate_review_duration_seconds_count", webhook="pods") == 3
    assert await rig.metric("vllmfleet_gate_image_lookups_total", result="Found") == 2


async def test_the_patch_sets_the_required_terms_and_nothing_else(rig):
    await rig.start(mode="Enforce")
    own = [{"matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]}]
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": own[0]}]}
    affinity = {"podAffinity": {}, "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": own}} | preferred}
    pod = rig.pod({"uid": "1", "managedFields": [{}]}, affinity=affinity) | {"status": {}}

    answer = await rig.ask("pods", pod)
    (step,) = json.loads(b64decode(answer["patch"]))
    assert step["path"] == f"/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"
    assert all(own[0]["matchExpressions"][0] in term["matchExpressions"] for term in step["value"])
    assert "old" not in nodes_for(patched(pod, answer))
    assert await rig.ask("pods", pod, dryRun=True) == answer
    assert "patch" not in await rig.ask("pods", patched(pod, answer))


@pytest.mark.parametrize("affinity", [None, {"podAffinity": {}}, {"nodeAffinity": {}}])
async def test_the_patch_starts_where_the_pods_own_affinity_ends(rig, affinity):
    await rig.start(mode="Enforce")
    pod = rig.pod(affinity=affinity)
    result = patched(pod, await rig.ask("pods", pod))
    assert nodes_for(result) == {"new", "volta"}
    assert result["spec"]["affinity"].keys() == {"nodeAffinity", *(affinity or ())}


async def test_a_narrowed_pod_gets_one_line_and_its_workload_the_reasons(rig):
    rig.registry.push(env=["TORCH_CUDA_ARCH_LIST=9.0"])
    await rig.start(mode="Enforce")
    (line,) = (await rig.ask("pods", rig.pod()))["warnings"]
    assert "h100-r575" in line
    assert "DriverTooOld" in " ".join((await rig.ask("workloads", rig.workload()))["warnings"])


async def test_only_the_creation_of_a_gpu_pod_can_be_denied(rig):
    await rig.start(mode="Enforce", exemptions="Forbid")
    pod = rig.pod({"annotations": {EXEMPT_ANNOTATION: "please"}}, nodeName="old")
    denied = await rig.ask("pods", pod)
    assert (denied["allowed"], denied["status"]["code"]) == (False, 403)
    assert "575" in denied["status"]["message"]
    assert "forbids exemptions" in denied["warnings"][0]

    assert await rig.ask("pods", pod, pod) == UNTOUCHED
    assert await rig.ask("pods", None, pod, operation="DELETE") == UNTOUCHED
    assert (
        await rig.ask("pods", rig.pod(containers=[container(rig.image, "cpu")], nodeName="old")) == UNTOUCHED
    )
    of_a_daemon_set = rig.pod({"ownerReferences": [{"kind": "DaemonSet"}]}, nodeName="old")
    assert await rig.ask("pods", of_a_daemon_set) == UNTOUCHED


async def test_workloads_are_warned_or_denied_and_never_changed(rig):
    await rig.start(**STRICT)
    for kind in ("Deployment", "StatefulSet", "Job", "CronJob"):
        assert (await rig.ask("workloads", rig.workload(kind))).keys() == {"uid", "allowed", "warnings"}
        assert not (await rig.ask("workloads", rig.workload(kind, **ON_OLD_DRIVER)))["allowed"]
    assert not (await rig.ask("workloads", rig.workload(**ON_OLD_DRIVER), rig.workload()))["allowed"]

    scheduled = {"ownerReferences": [{"kind": "CronJob"}]}
    by_hand = scheduled | {"annotations": {"cronjob.kubernetes.io/instantiate": "manual"}}
    assert (await rig.ask("workloads", rig.workload("Job", scheduled, **ON_OLD_DRIVER)))["allowed"]
    assert not (await rig.ask("workloads", rig.workload("Job", by_hand, **ON_OLD_DRIVER)))["allowed"]


async def test_other_writes_to_a_doomed_workload_pass_without_a_lookup(rig):
    await rig.start(**STRICT, unknown="Deny")
    old = rig.workload(**ON_OLD_DRIVER)
    sidecar = {"name": "log", "image": "log:2"}
    for new in (
        rig.workload(replicas=9, **ON_OLD_DRIVER),
        rig.workload(containers=[container(rig.image, args=["--verbose"]), sidecar], **ON_OLD_DRIVER),
    ):
        assert await rig.ask("workloads", new, old) == UNTOUCHED
    leaving = rig.workload(metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    assert await rig.ask("workloads", old, leaving) == UNTOUCHED
    assert await rig.ask("workloads", None, old, operation="DELETE") == UNTOUCHED
    assert await rig.ask("workloads", old, rig.workload(), subResource="status") == UNTOUCHED
    assert rig.registry.requests == rig.cluster.reads == []


async def test_a_vllm_deployment_is_only_warned_and_only_when_its_pods_change(rig):
    rig.cluster.objects["nodes"] = POOLS[1:2]
    await rig.start(**STRICT, unknown="Deny", fail_closed=True)
    for deployment, word in [
        (rig.deployment(), "Blocked"),
        (rig.deployment(image="NOT AN IMAGE"), "InvalidImage"),
        (rig.deployment(model=7), "not valid"),
    ]:
        answer = await rig.ask("vllmdeployments", deployment)
        assert answer["allowed"]
        assert word in answer["warnings"][0]
    assert await rig.ask("vllmdeployments", rig.deployment(replicas=3), rig.deployment()) == UNTOUCHED
    secret = rig.deployment(podTemplate={"spec": {"imagePullSecrets": [{"name": "pull"}]}})
    assert "warnings" in await rig.ask("vllmdeployments", secret, rig.deployment())
    assert rig.cluster.reads[-1] == "/api/v1/namespaces/ml/secrets/pull"


@pytest.mark.parametrize("fail_closed", [False, True])
async def test_a_bug_admits_with_a_warning_unless_it_is_to_fail_closed(rig, monkeypatch, fail_closed):
    monkeypatch.setattr(cache, "rule", lambda *_: 1 / 0)
    await rig.start(fail_closed=fail_closed)
    for pod in (rig.pod(), rig.pod(tolerations=[7])):
        answer = await rig.ask("pods", pod)
        assert answer["allowed"] is not fail_closed
        assert "could not check" in (answer["status"]["message"] if fail_closed else answer["warnings"][0])
    assert await rig.metric("vllmfleet_gate_internal_errors_total") == 1
    assert await rig.ask("workloads", rig.workload(replicas=2), rig.workload()) == UNTOUCHED


async def test_a_decision_is_reused_until_the_fleet_or_the_policy_changes(rig, monkeypatch):
    decisions, rule = [], cache.rule
    monkeypatch.setattr(cache, "rule", lambda *facts: decisions.append(facts) or rule(*facts))
    await rig.start(mode="Enforce")
    for name in "abc":
        assert (await rig.ask("pods", rig.pod({"name": name}, **ON_OLD_DRIVER)))["allowed"]
    assert len(decisions) == 1

    async def is_allowed():
        return (await rig.ask("pods", rig.pod(**ON_OLD_DRIVER)))["allowed"]

    async def is_denied():
        return not await is_allowed()

    await until(lambda: {"nodes", "compatibilitypolicies"} <= rig.cluster.watches.keys())
    rig.cluster.send("compatibilitypolicies", policy(**STRICT))
    await eventually(is_denied)
    rig.cluster.send("nodes", node("old", labels(pool="h100-r575")))
    await eventually(is_allowed)


async def test_an_edit_that_changes_only_the_verdict_is_warned_and_never_denied(rig):
    def annotated(annotations):
        workload = rig.workload(**ON_OLD_DRIVER)
        workload["spec"]["template"]["metadata"] = {"annotations": annotations}
        return workload

    await rig.start(**STRICT)
    compat = container(rig.image, env=[{"name": "LD_LIBRARY_PATH", "value": "/usr/local/cuda/compat"}])
    for old in (annotated({EXEMPT_ANNOTATION: "why"}), rig.workload(containers=[compat], **ON_OLD_DRIVER)):
        answer = await rig.ask("workloads", annotated({}), old)
        assert answer["allowed"]
        assert "h100-r575" in " ".join(answer.get("warnings", ()))


async def test_a_huge_pod_is_admitted_unjudged(rig):
    def with_path(value):
        return container(rig.image, env=[{"name": "LD_LIBRARY_PATH", "value": value}])

    await rig.start(mode="Enforce")
    assert "patch" in await rig.ask("pods", rig.pod(containers=[with_path("x" * 10**4)]))
    for containers in ([with_path("x" * 10**5)], [with_path(str(n)) for n in range(65)]):
        answer = await rig.ask("pods", rig.pod(containers=containers))
        assert answer["allowed"]
        assert "could not check" in answer["warnings"][0]
