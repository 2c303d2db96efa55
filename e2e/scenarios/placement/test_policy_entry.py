"""A pipeline inspects an image once, and the operator and the gate go by its entry."""

import json

import pytest

from e2e.framework.gated import Tenant, registry_front, template, workload
from e2e.framework.webhook import Webhook
from e2e.lab import wait_for
from e2e.lab.nodes import POOL_LABEL
from tests.cli.stacks import install, members
from tests.inspection.readers.packing import tar


@pytest.fixture
def gate(lab, installation):
    lab.add_node("old", pool="h100-r575", driver="575.57.08")
    with Webhook(lab, replicas=1):
        yield


def test_the_entry_corrects_an_image_whose_variables_mislead(lab, namespace, gate, chat, policy, tmp_path):
    base = lab.registry.push(f"{namespace}/base:v1", cuda="12.9.1")
    built = f"{lab.registry.host}/{namespace}/vllm:v1"
    (wheels := tmp_path / "wheels.tar").write_bytes(tar(*members(install("13.0"))))
    lab.run("crane", "append", "-b", base.reference, "-f", str(wheels), "-t", built)
    manifest = json.loads(lab.run("crane", "manifest", built).stdout)
    printed = lab.run("vllm-fleet", "check", "--deep", built, "--policy-entry", "--no-cache", "-o", "json")
    tenant = Tenant(lab, namespace)

    with registry_front(lab) as front:
        front.open.set()
        image = built.replace(lab.registry.host, front.host)
        plain = workload("Deployment", template(image, nodeSelector={POOL_LABEL: "h100-r575"}))
        registries = {"insecure": [front.host]}
        policy(registries=registries)
        chat.apply(image, replicas=0)
        chat.wait_status("to trust the variables", lambda status: verdicts(status) == ["Native"])
        assert "CUDA 13" not in tenant.dry_run(plain).said

        policy(
            gate={"mode": "Enforce", "whenNoneFit": "Deny"},
            registries=registries,
            **json.loads(printed.stdout),
        )

        chat.wait_status("to go by the entry", lambda status: verdicts(status) == ["Incompatible"])
        wait_for("the gate to deny it", lambda: tenant.dry_run(plain).is_denied)
        assert "CUDA 13" in tenant.dry_run(plain).said

    blobs = {path.rpartition("/")[2] for path in front.paths if "/blobs/" in path}
    assert blobs == {manifest["config"]["digest"]}


def verdicts(status):
    return [pool["verdict"] for pool in status.get("pools", ())]
