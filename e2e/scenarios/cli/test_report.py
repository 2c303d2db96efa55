"""`report` on a real migration, and the way back that it writes down."""

import re
import shlex

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.migration import NEW_POOL, OLD_POOL, states
from e2e.framework.rollouts import ANALYZE, ANY_SPEED, VERIFY

pytestmark = pytest.mark.slow

TEAMS = {"staging": ("coder", "draft"), "prod": ("chat", "custom", "regulated", "triage")}
STATES = dict.fromkeys(("coder", "draft", "chat", "triage"), "Moved")


@pytest.fixture
def namespaces(lab):
    for team in TEAMS:
        lab.kubectl("create", "namespace", team)
    yield
    for team in TEAMS:
        lab.delete_namespace(team)


@pytest.mark.usefixtures("namespaces")
def test_the_commands_of_the_report_lead_back(lab, migration, tmp_path):
    lab.add_node(OLD_POOL, OLD_POOL, "H100", "575.57.08")
    lab.add_node(NEW_POOL, NEW_POOL)
    push, cuda12 = lab.registry.push, {"cuda": "12.9.1", "version": "0.32.0"}
    old, new = push("vllm:v0.32.0-cu129", **cuda12), push("vllm:v0.33.0")
    custom, bad = (
        push("custom:1", env={"PLUGIN": "1"}, **cuda12),
        push("custom:2", env={"LAB_FAULT": "garbage"}),
    )
    fleet = {name: Deployment(lab, team, name) for team, names in TEAMS.items() for name in names}
    for name, deployment in fleet.items():
        rollout = {"steps": [VERIFY, {"weight": 50}, ANALYZE], "thresholds": ANY_SPEED, "keepPrevious": "1s"}
        pin = {"pin": {"owner": "compliance", "until": "2099-01-01"}} if name == "regulated" else {}
        image = custom if name == "custom" else old
        deployment.apply(image.reference, placement={"pools": [OLD_POOL]}, rollout=rollout, **pin)
    for deployment in fleet.values():
        deployment.wait_phase("Healthy", timeout=180)
    secret = {"name": "UPSTREAM_LOGIN", "value": "correct-horse-battery"}
    migration.apply(
        owner="ml-platform",
        images=[{"from": custom.reference, "to": bad.reference}, {"fromCUDA": "12", "to": new.reference}],
        pools=[{"from": OLD_POOL, "to": NEW_POOL}],
        overrides=[{"namespace": "prod", "name": "chat", "spec": {"env": [secret]}}],
        waves=[{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "staging"}}}],
        maxConcurrent=2,
        onFailure="Continue",
    )
    assert "Completed" in migration.cli("status", "--watch", "--timeout=6m").stdout.splitlines()[-1]
    assert states(migration.status) == STATES | {"custom": "RolledBack", "regulated": "Pinned"}
    last_tenants = "Still used by prod/custom, prod/regulated."
    migration.wait_status("to come to rest", lambda status: status["oldPools"][0]["message"] == last_tenants)
    saved = tmp_path / "saved.yaml"
    saved.write_text(lab.kubectl("get", "cudamigration,vllm", "-A", "-o", "yaml").stdout)

    page, ticket = migration.cli("report", "-o", "html").stdout, migration.cli("report").stdout
    (tmp_path / "report.html").write_text(page)
    assert ticket == lab.run("vllm-fleet", "report", "-f", saved).stdout
    for text in (page, ticket):
        assert all(fact in text for fact in (old.digest, "575.57.08", "ml-platform", "benchmarkTTFT"))
        assert secret["value"] not in text

    commands = re.findall(r"^vllm-fleet .*", ticket, re.MULTILINE)
    for command in (each for each in commands if " vllm/chat " in each):
        lab.run(*shlex.split(command))
    assert fleet["chat"].status["stable"]["digest"] == old.digest
    whole = [lab.run(*shlex.split(each), check=False) for each in commands if "migration/" in each]
    assert [each.returncode for each in whole] == [0, 1]
    assert {fleet[name].status["stable"]["digest"] for name in STATES} == {old.digest}


def test_with_external_one_goes_back_and_no_spec_is_written(lab, migration, namespace, old_image, image):
    lab.add_node(NEW_POOL, NEW_POOL)
    chat = Deployment(lab, namespace, "chat")
    chat.apply(old_image.reference, rollout={"steps": [], "keepPrevious": "1s"}).wait_phase("Healthy")
    moves = [{"from": old_image.reference, "to": image.reference}]
    migration.apply(images=moves, specChanges="External", paused=True).wait_phase("Paused")
    chat.edit(image=image.reference)
    chat.wait_phase("Paused")
    assert "Held by:  migration/cuda-13" in chat.cli("status").stdout
    migration.edit(paused=False)
    migration.wait_phase("Completed")
    chat.wait_status("to let the old pods go", lambda status: "previous" not in status)

    annotate, watch = re.findall(r"^\S+ \S+ vllm/chat .*", migration.cli("report").stdout, re.MULTILINE)
    lab.run(*shlex.split(annotate))
    assert lab.run(*shlex.split(watch), check=False).returncode == 1
    assert (chat.status["stable"]["digest"], chat.get()["spec"]["image"]) == (
        old_image.digest,
        image.reference,
    )
    assert f"image: {old_image.reference}" in migration.cli("undo").stdout
