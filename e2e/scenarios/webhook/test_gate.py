"""The gate on the sample cluster's four pools, of which only h100-r580 can run the CUDA 13 image."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.framework.deployment import MODEL
from e2e.framework.gated import Tenant, container, in_pools, pod, registry_front, template, terms_of, workload
from e2e.framework.sample_cluster import POOLS, add_pools
from e2e.framework.webhook import Webhook
from e2e.lab import wait_for
from e2e.lab.nodes import POOL_LABEL

FIT = "h100-r580-1"
ONLY_A100 = {POOL_LABEL: "a100-r535"}
EXEMPT = {"vllmfleet.io/exempt": "It brings its own driver libraries"}
# Without the gate, this puts one of four pods on each pool.
SPREAD = {
    "maxSkew": 1,
    "topologyKey": "kubernetes.io/hostname",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": {"matchLabels": {"app": "train"}},
}
EVERY_NODE = sorted(f"{pool.name}-1" for pool in POOLS)


@pytest.fixture(scope="module")
def webhook(lab, installation):
    add_pools(lab)
    # One replica, so that a policy which it has shown once holds for every later request.
    with Webhook(lab, replicas=1) as shared:
        yield shared
    lab.api.delete("CompatibilityPolicy", "default")
    for node in EVERY_NODE:
        lab.remove_node(node)


@pytest.fixture
def tenant(lab, webhook, namespace):
    earlier = len(webhook.log)
    yield Tenant(lab, namespace)
    log = webhook.log[earlier:]
    assert "Traceback" not in log, log


@pytest.fixture
def cuda13(image):
    return image.reference


@pytest.fixture
def in_house(lab, namespace):
    """A CUDA 13 image that only its registry can describe. The table of releases knows `image` by name."""
    return lab.registry.push(f"{namespace}/train:v1")


def test_warn_names_the_pools_and_changes_nothing(tenant, cuda13):
    tenant.set_policy()
    spread = template(cuda13, topologySpreadConstraints=[SPREAD])

    answer = tenant.kubectl("apply", "-f", "-", manifest=workload("Deployment", spread, replicas=4))

    for pool, why in {"h100-r575": "575", "a100-r535": "535", "v100-r580": "7.0"}.items():
        warning = next(line for line in answer.said.splitlines() if pool in line)
        assert warning.startswith("Warning: ")
        assert why in warning.replace(pool, "")
    assert tenant.wait_for_nodes(4) == EVERY_NODE
    assert not any("affinity" in each["spec"] for each in tenant.pods())


def test_enforce_puts_every_pod_of_a_deployment_where_it_runs(tenant, cuda13):
    tenant.set_policy(mode="Enforce")
    spread = template(cuda13, topologySpreadConstraints=[SPREAD])

    answer = tenant.create(workload("Deployment", spread, replicas=4))

    assert tenant.wait_for_nodes(4) == [FIT] * 4
    assert "affinity" not in answer.stored["spec"]["template"]["spec"]


def test_a_namespace_label_overrides_the_mode(tenant, cuda13):
    def label(mode):
        tenant.lab.kubectl("label", "--overwrite", "namespace", tenant.namespace, f"vllmfleet.io/gate={mode}")

    tenant.set_policy(mode="Warn")
    assert not tenant.dry_run(pod(cuda13)).is_narrowed
    label("Enforce")
    wait_for("Enforce to narrow", lambda: tenant.dry_run(pod(cuda13)).is_narrowed)

    tenant.set_policy(mode="Enforce")
    label("Warn")
    wait_for("Warn to change nothing", lambda: not tenant.dry_run(pod(cuda13)).is_narrowed)
    assert "a100-r535" in tenant.dry_run(pod(cuda13)).said
    label("Disabled")
    wait_for("Disabled to say nothing", lambda: not tenant.dry_run(pod(cuda13)).said)
    assert not tenant.dry_run(pod(cuda13)).is_narrowed


def test_a_pod_is_exempt_unless_the_policy_forbids_it(tenant, cuda13):
    tenant.set_policy(mode="Enforce")
    assert tenant.scheduled(tenant.create(pod(cuda13, EXEMPT, nodeSelector=ONLY_A100))) == "a100-r535-1"

    tenant.set_policy(mode="Enforce", exemptions="Forbid")
    answer = tenant.create(pod(cuda13, EXEMPT, nodeSelector=ONLY_A100))
    assert "vllmfleet.io/exempt" in answer.said
    assert tenant.scheduled(answer) is None


def test_a_pods_own_affinity_is_narrowed_and_never_widened(tenant, cuda13):
    tenant.lab.add_node("spare", pool="spare")
    tenant.set_policy(mode="Enforce")
    own = in_pools(["a100-r535", "spare"], ["h100-r575"])
    preference = {"matchExpressions": [{"key": POOL_LABEL, "operator": "NotIn", "values": ["spare"]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]
    }
    own["nodeAffinity"] |= preferred

    answer = tenant.create(pod(cuda13, affinity=own))

    assert tenant.scheduled(answer) == "spare"
    theirs = [term["matchExpressions"][0] for term in terms_of({"affinity": own})]
    for term in terms_of(answer.stored["spec"]):
        assert any(each in term["matchExpressions"] for each in theirs)
    assert preferred.items() <= answer.stored["spec"]["affinity"]["nodeAffinity"].items()


def test_a_node_name_known_to_fail_is_denied(tenant, cuda13):
    tenant.set_policy(mode="Enforce")
    answer = tenant.create(pod(cuda13, nodeName="a100-r535-1"))
    assert answer.is_denied
    assert "a100-r535-1" in answer.said
    assert tenant.dry_run(pod(cuda13, nodeName=FIT)).stored
    assert tenant.dry_run(pod(cuda13, nodeName="not-yet-registered")).stored

    tenant.set_policy(mode="Warn")
    answer = tenant.dry_run(pod(cuda13, nodeName="a100-r535-1"))
    assert answer.stored
    assert "a100-r535" in answer.said


def test_a_pod_that_fits_nowhere_stays_pending_or_is_denied(tenant, cuda13):
    tenant.set_policy(mode="Enforce")
    answer = tenant.create(pod(cuda13, nodeSelector=ONLY_A100))
    assert "a100-r535" in answer.said
    assert tenant.scheduled(answer) is None

    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    answer = tenant.create(pod(cuda13, nodeSelector=ONLY_A100))
    assert answer.is_denied
    assert "a100-r535" in answer.said


def test_a_full_pool_or_a_missing_one_is_no_reason_to_deny(tenant, cuda13):
    coming = {"name": "coming", "product": "H100", "driver": "580", "autoscaled": True}
    tenant.set_policy(mode="Enforce", whenNoneFit="Deny", pools=[coming])
    assert tenant.scheduled(tenant.create(pod(cuda13, containers=[container(cuda13, count=8)]))) == FIT

    assert tenant.scheduled(tenant.create(pod(cuda13))) is None
    assert tenant.scheduled(tenant.create(pod(cuda13, nodeSelector={POOL_LABEL: "nowhere"}))) is None
    assert tenant.scheduled(tenant.create(pod(cuda13, affinity=in_pools(["a100-r535", "coming"])))) is None


def test_a_node_that_joins_later_gets_the_pod_only_if_it_can_run_it(tenant, cuda13):
    tenant.set_policy(mode="Enforce")
    late = {POOL_LABEL: "late"}
    assert tenant.scheduled(tenant.create(pod(cuda13, nodeSelector=late))) is None

    tenant.lab.add_node("late-r550", pool="late", driver="550.127.05")
    tenant.create(pod(cuda13, EXEMPT, nodeSelector=late))
    assert tenant.wait_for_nodes(1) == ["late-r550"]
    tenant.lab.add_node("late-r580", pool="late")
    assert tenant.wait_for_nodes(2) == ["late-r550", "late-r580"]


def test_a_daemon_set_is_left_alone(tenant, cuda13):
    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    assert not tenant.create(workload("DaemonSet", template(cuda13))).said
    assert tenant.wait_for_nodes(4) == EVERY_NODE


def test_workloads_get_early_word_and_are_never_mutated(tenant, cuda13):
    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    for kind in ("Deployment", "StatefulSet", "Job", "CronJob"):
        warned = tenant.dry_run(workload(kind, template(cuda13)))
        assert "a100-r535" in warned.said, kind
        assert "affinity" not in json.dumps(warned.stored["spec"]), kind
        assert tenant.create(workload(kind, template(cuda13, nodeSelector=ONLY_A100))).is_denied, kind


def test_a_workload_that_would_now_be_denied_can_still_be_managed(tenant, cuda13):
    tenant.set_policy(mode="Warn")
    assert tenant.create(workload("Deployment", template(cuda13, nodeSelector=ONLY_A100), replicas=0)).stored
    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    newer = tenant.lab.registry.push(f"{tenant.namespace}/train:v2").reference
    assert tenant.kubectl("set", "image", "deployment/train", f"main={newer}").is_denied

    for edit in (
        ["scale", "deployment/train", "--replicas=2"],
        ["patch", "deployment/train", '--patch={"spec": {"replicas": 1}}'],
        ["label", "deployment/train", "team=research"],
        ["set", "env", "deployment/train", "LOG_LEVEL=debug"],
        ["set", "resources", "deployment/train", "--requests=cpu=2"],
        ["rollout", "restart", "deployment/train"],
    ):
        answer = tenant.kubectl(*edit)
        assert answer.stored, answer.said
    # In the foreground, because that takes an update to remove a finalizer.
    tenant.lab.kubectl(
        "-n", tenant.namespace, "delete", "deployment/train", "--cascade=foreground", "--timeout=60s"
    )


def test_a_vllm_deployment_that_would_be_blocked_is_accepted_with_a_warning(tenant, cuda13):
    def chat(image):
        spec = {"image": image, "model": {"name": MODEL}}
        kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment"}
        return kind | {"metadata": {"name": "chat"}, "spec": spec}

    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    blackwell_only = tenant.lab.registry.push(f"{tenant.namespace}/vllm:b200", architectures="10.0")

    assert not tenant.dry_run(chat(cuda13)).said
    answer = tenant.create(chat(blackwell_only.reference))
    assert answer.stored
    assert "Blocked" in answer.said


def test_every_container_that_gets_a_gpu_counts_and_no_other(tenant, cuda13):
    tenant.set_policy(mode="Enforce", whenNoneFit="Deny")
    anywhere = tenant.lab.registry.push(
        f"{tenant.namespace}/old:v1", cuda="12.2.0", architectures="8.0"
    ).reference

    def on_a100(**spec):
        return tenant.dry_run(pod(anywhere, nodeSelector=ONLY_A100, **spec))

    assert on_a100(initContainers=[container(cuda13, "init")]).is_denied
    assert on_a100(
        initContainers=[container(cuda13, "init")], containers=[container(anywhere, count=0)]
    ).is_denied
    assert on_a100(containers=[container(anywhere), container(cuda13, "second")]).is_denied
    assert on_a100(containers=[container(anywhere), container(cuda13, "no-gpu", count=0)]).stored


def test_a_mig_slice_is_a_gpu(tenant, cuda13):
    slices = {"nvidia.com/mig-1g.10gb": "7"}
    for name, driver in {"mig-r535": "535.230.02", "mig-r580": "580.65.06"}.items():
        tenant.lab.add_node(name, pool=name, card="A100", driver=driver)
        tenant.lab.api.patch(
            "Node", name, None, {"status": {"capacity": slices, "allocatable": slices}}, "status"
        )
    tenant.set_policy(mode="Enforce")
    sliced = [container(cuda13, resource="nvidia.com/mig-1g.10gb")]

    assert tenant.scheduled(tenant.create(pod(cuda13, containers=sliced))) == "mig-r580"
    answer = tenant.create(pod(cuda13, containers=sliced, nodeSelector={POOL_LABEL: "mig-r535"}))
    assert tenant.scheduled(answer) is None


def test_a_hanging_registry_is_asked_once_and_stops_no_pod(tenant, in_house, installation):
    installation.stop()  # The operator's audit would ask the registry too.
    tenant.set_policy(mode="Enforce")
    with registry_front(tenant.lab) as front, ThreadPoolExecutor(5) as threads:
        unseen = pod(front.reference(in_house), schedulerName="none")

        for answer in threads.map(tenant.create, [unseen] * 5):
            assert not answer.is_narrowed
            assert front.host in answer.said  # The webhook answered: the API server did not give up on it.

        tenant.set_policy(mode="Enforce", unknown="Deny")
        assert tenant.create(unseen).is_denied

        front.open.set()
        wait_for("the lookup to finish unasked", lambda: any("/blobs/" in path for path in front.paths))
        assert wait_for("its facts to count", lambda: tenant.create(unseen).stored)["spec"]["affinity"]
        assert sum("/manifests/" in path for path in front.paths) == 1


def test_a_dry_run_shows_the_affinity_and_writes_nothing(tenant, webhook, cuda13):
    tenant.set_policy(mode="Enforce")
    writes = tenant.lab.writes_by(webhook.username)

    rehearsal = tenant.dry_run(pod(cuda13))

    assert rehearsal.is_narrowed
    assert not tenant.pods()
    assert tenant.lab.writes_by(webhook.username) == writes
    assert tenant.create(pod(cuda13)).stored["spec"]["affinity"] == rehearsal.stored["spec"]["affinity"]


def test_a_second_pass_adds_nothing(tenant, cuda13, old_image):
    tenant.set_policy(mode="Enforce")
    for image in (cuda13, old_image.reference):
        for own in ({}, in_pools(["a100-r535", "h100-r580"], ["v100-r580"])):
            first = tenant.dry_run(pod(image, affinity=own))
            assert first.is_narrowed
            affinity = first.stored["spec"]["affinity"]
            assert tenant.dry_run(pod(image, affinity=affinity)).stored["spec"]["affinity"] == affinity


def test_a_private_images_facts_stay_in_the_namespace_that_may_read_them(lab, tenant, in_house):
    tenant.set_policy(mode="Enforce")
    stranger = Tenant(lab, "default")
    with registry_front(lab, login="research:secret") as front:
        front.open.set()
        login = [f"--docker-server={front.host}", "--docker-username=research", "--docker-password=secret"]
        assert tenant.kubectl("create", "secret", "docker-registry", "pull", *login).stored
        private = pod(front.reference(in_house), imagePullSecrets=[{"name": "pull"}])

        wait_for("the gate to have read it", lambda: tenant.dry_run(private).is_narrowed)
        answer = stranger.dry_run(private)

        assert not answer.is_narrowed
        assert front.host in answer.said
        assert "CUDA 13" not in answer.said
        assert tenant.dry_run(private).is_narrowed
