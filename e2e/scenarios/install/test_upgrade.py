"""From the last release to this checkout, in mid-rollout or mid-migration, as docs/guides/install.md says."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.installation import CHART, NAMESPACE, RELEASE, Operator, install_chart
from e2e.framework.lossless import lossless
from e2e.framework.migration import Migration, states
from e2e.framework.rollouts import ANALYZE, ANY_SPEED, PAUSE, SMOKE, outcome, roles, wait_for_only
from e2e.lab import wait_for
from e2e.lab.isolation import PROJECT_ROOT

pytestmark = pytest.mark.slow

RELEASED_COMMIT = "42889e9"
PROPAGATION = 3
DRAIN = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}
STORED_KINDS = ("VLLMDeployment", "ControllerRevision", "ReplicaSet", "PodDisruptionBudget", "Service", "Pod")


def check_out(commit, tmp_path):
    archive = ["git", "-C", PROJECT_ROOT, "archive", commit, "operator", "crds", "charts"]
    try:
        packed = subprocess.run(archive, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"The commit {commit} is needed: use a clone with its whole history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=packed, check=True)
    return tmp_path


@pytest.fixture
def released(lab, tmp_path, installation):
    """The released operator, running on a cluster that has only that release's chart and CRDs."""
    released_tree = check_out(RELEASED_COMMIT, tmp_path)
    installation.stop()
    lab.helm("uninstall", RELEASE, f"--namespace={NAMESPACE}")
    lab.kubectl("delete", "-f", PROJECT_ROOT / "crds")
    values = (
        f"--set=image.repository={lab.registry.host}/vllm-fleet",
        "--set=nodeSelector.lab=no-such-node",
        "--set=webhook.enabled=false",
    )
    lab.helm("install", RELEASE, released_tree / "charts/vllm-fleet", f"--namespace={NAMESPACE}", *values)
    lab.kubectl("wait", "--for=condition=Established", "--timeout=60s", "-f", released_tree / "crds")
    command = ("env", f"PYTHONPATH={released_tree / 'operator'}", "vllm-fleet")
    assert "shadow" not in lab.run(*command, "crds").stdout, "This is not the released code"
    operator = Operator(lab, (*command, "operator"))
    operator.start()
    yield operator
    print(operator.log)
    operator.stop()
    installation.stop()
    lab.helm("uninstall", RELEASE, f"--namespace={NAMESPACE}")
    install_chart(lab)


def upgrade(lab, released, installation):
    lab.helm("upgrade", RELEASE, CHART, f"--namespace={NAMESPACE}", "--reset-then-reuse-values")
    lab.kubectl("wait", "--for=condition=Established", "--timeout=60s", "-f", PROJECT_ROOT / "crds")
    released.stop()
    installation.start()


def record(lab, namespace):
    """Writes the file that tests/upgrade opens, if RECORD_STORED_OBJECTS names one."""
    if path := os.environ.get("RECORD_STORED_OBJECTS"):
        objects = [each for kind in STORED_KINDS for each in lab.api.list(kind, namespace)]
        objects += lab.api.list("Node")
        for each in objects:
            each["metadata"].pop("managedFields", None)
        Path(path).write_text("[\n" + ",\n".join(map(json.dumps, objects)) + "\n]\n")


def test_a_rollout_that_the_release_began_finishes_after_an_upgrade_and_no_pod_restarts(
    lab, released, installation, namespace, old_image, image
):
    lab.add_node("old", "h100-r575", driver="575.57.08")
    lab.add_node("new", "h100-r580")
    chat, idle = Deployment(lab, namespace), Deployment(lab, namespace, "idle")
    steps = [SMOKE, {"weight": 50}, ANALYZE, PAUSE]
    rollout = {"steps": steps, "thresholds": ANY_SPEED, "keepPrevious": "1s"}
    chat.apply(
        old_image.reference, replicas=2, placement={"pools": ["h100-r575"]}, drain=DRAIN, rollout=rollout
    )
    idle.apply(old_image.reference).wait_phase("Healthy")
    chat.wait_phase("Healthy")
    assert chat.ask()
    idle_processes = idle.processes()
    standard = Deployment(lab, namespace, "standard")
    standard.apply(old_image.reference, rollout={"thresholds": ANY_SPEED}).wait_phase("Healthy")
    standard.edit(image=image.reference)
    analyzing = standard.wait_status(
        "to have evidence",
        lambda status: status["rollout"].get("evidence", {}).get("observedSeconds"),
        timeout=240,
    )["rollout"]

    with lossless(chat.url, "upgrade", propagation=PROPAGATION):
        chat.edit(image=image.reference, placement={"pools": ["h100-r580"]})
        half_done = outcome(chat, "Paused", "PauseStep")
        processes, serving = chat.processes(), roles(chat)
        record(lab, namespace)

        upgrade(lab, released, installation)
        wait_until_seen(chat, idle, max_unavailable=0)
        assert (chat.processes(), roles(chat)) == (processes, serving)
        carried = standard.wait_status(
            "to count the shadow step", lambda status: status["rollout"]["steps"] == 6
        )["rollout"]
        assert (carried["step"], carried["stepStartedAt"]) == (
            analyzing["step"] + 1,
            analyzing["stepStartedAt"],
        )

        chat.cli("promote")
        status = chat.wait_phase("Healthy", timeout=180)
        wait_for_only(chat, status["stable"], 2)

    assert status["stable"]["revision"] == half_done["target"]["revision"]
    assert status["rollout"]["startedAt"] == half_done["rollout"]["startedAt"]
    assert len(chat.processes() & processes) == 1, "The canary should have been promoted in place"
    assert idle.processes() == idle_processes
    assert "Traceback" not in installation.log_file.read_text()

    processes = chat.processes()
    installation.stop()
    lab.helm("rollback", RELEASE, f"--namespace={NAMESPACE}")
    released.start()
    wait_until_seen(chat, idle, max_unavailable=1)
    assert (chat.status["phase"], idle.status["phase"]) == ("Healthy", "Healthy")
    assert (chat.processes(), idle.processes()) == (processes, idle_processes)


@pytest.fixture
def migration(lab, released):
    """In place of the shared fixture, which would start this checkout's operator."""
    cuda_13 = Migration(lab)
    yield cuda_13
    print(cuda_13.describe())
    cuda_13.delete()


def test_a_migration_that_the_release_began_finishes_after_an_upgrade_and_no_pod_restarts(
    lab, released, installation, migration, namespace, old_image, image
):
    lab.add_node("old", "h100-r575", driver="575.57.08")
    lab.add_node("new", "h100-r580")
    # They move one at a time, in the order of their names.
    fleet = billing, chat, search = [
        Deployment(lab, namespace, name) for name in ("billing", "chat", "search")
    ]
    for each, replicas, steps in (
        (billing, 1, []),
        (chat, 2, [SMOKE, {"weight": 50}, PAUSE]),
        (search, 1, [SMOKE]),
    ):
        rollout = {"steps": steps, "keepPrevious": "1s"}
        each.apply(
            old_image.reference,
            replicas=replicas,
            placement={"pools": ["h100-r575"]},
            drain=DRAIN,
            rollout=rollout,
        )
    for each in fleet:
        each.wait_phase("Healthy")
        assert each.ask()

    with (
        lossless(chat.url, "in mid-rollout", propagation=PROPAGATION),
        lossless(search.url, "awaiting its turn", propagation=PROPAGATION),
    ):
        migration.apply(
            images=[{"from": old_image.reference, "to": image.reference}],
            pools=[{"from": "h100-r575", "to": "h100-r580"}],
            maxConcurrent=1,
        )
        halfway = {"billing": "Moved", "chat": "Moving", "search": "Ready"}
        migration.wait_status("to be halfway", lambda status: states(status) == halfway, timeout=180)
        half_done = chat.wait_phase("Paused", "PauseStep", timeout=180)
        wait_for_only(billing, billing.status["stable"], 1)
        processes, serving = [each.processes() for each in fleet], [roles(each) for each in fleet]
        records = [rollback_record(migration.member(each)) for each in (billing, chat)]

        upgrade(lab, released, installation)
        wait_until_seen(*fleet, max_unavailable=0)
        migration.edit(onFailure="Continue")  # Harmless, and shows when the new operator has been over it.
        assert states(migration.wait_phase("Paused", "RolloutPaused")) == halfway
        assert ([each.processes() for each in fleet], [roles(each) for each in fleet]) == (processes, serving)

        chat.cli("promote")
        assert states(migration.wait_phase("Completed", timeout=240)) == dict.fromkeys(halfway, "Moved")
        wait_for_only(chat, half_done["target"], 2)
        wait_for_only(search, search.status["stable"], 1)

    assert [digest_and_pools(each) for each in fleet] == [(image.digest, ["h100-r580"])] * 3
    assert chat.status["rollout"]["startedAt"] == half_done["rollout"]["startedAt"]
    assert billing.processes() == processes[0]
    assert len(chat.processes() & processes[1]) == 1, "The canary should have been promoted in place"
    assert [rollback_record(migration.member(each)) for each in (billing, chat)] == records

    migration.cli("undo")
    migration.wait_phase("RolledBack", "Undone", timeout=240)
    assert [digest_and_pools(each) for each in fleet] == [(old_image.digest, ["h100-r575"])] * 3
    assert "Traceback" not in installation.log_file.read_text()


def rollback_record(member):
    return member["before"], member["revert"]


def digest_and_pools(deployment):
    stable = deployment.status["stable"]
    return stable["digest"], stable["pools"]


def wait_until_seen(*deployments, max_unavailable):
    """A harmless edit. Once it has reached the budgets, the operator has also been over the ReplicaSets."""
    for each in deployments:
        each.edit(disruption={"maxUnavailable": max_unavailable})

    def allowances():
        budgets = [budget for each in deployments for budget in each.children("PodDisruptionBudget")]
        return {budget["spec"]["maxUnavailable"] for budget in budgets}

    wait_for("the budgets to follow", lambda: allowances() == {max_unavailable})


def test_orphaned_models_outlive_the_operator_and_its_crds(lab, installation, chat, image):
    lab.add_node("new", "h100-r580")
    chat.apply(image.reference, replicas=2).wait_phase("Healthy")
    processes = chat.processes()
    installation.stop()
    lab.helm("uninstall", RELEASE, f"--namespace={NAMESPACE}")
    try:
        lab.kubectl("delete", "vllm", "--all", "--all-namespaces", "--cascade=orphan")
        lab.kubectl("delete", "-f", "-", input=lab.run("vllm-fleet", "crds").stdout)

        children = [*chat.children("ReplicaSet"), *chat.children("Service")]
        assert [child["metadata"].get("ownerReferences") for child in children] == [None, None]
        assert chat.processes() == processes
        lab.api.evict(chat.pods()[0]["metadata"]["name"], chat.namespace)
        wait_for("a replacement", lambda: len(chat.ready_pods()) == 2 and chat.processes() != processes)
        assert chat.ask()
    finally:
        install_chart(lab)
