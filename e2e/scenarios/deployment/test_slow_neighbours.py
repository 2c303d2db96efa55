"""One slow registry, hub or pod delays no other deployment.

More requests hang at once than the operator has workers, so no worker can be waiting for them.
"""

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.hub_server import COMMIT, serving_hub
from e2e.framework.installation import free_port
from e2e.framework.rollouts import SMOKE, outcome
from e2e.lab import wait_for
from vllm_fleet.controllers.leader_tasks import WORKERS

pytestmark = pytest.mark.slow

STUCK = WORKERS + 4


@pytest.fixture(autouse=True)
def _node(lab, namespace):
    lab.add_node("node", "h100")


def create(lab, namespace, name, **spec):
    kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment"}
    lab.api.create(kind | {"metadata": {"name": name, "namespace": namespace}, "spec": spec})


def test_a_registry_that_hangs_delays_no_other_deployment(lab, operator, chat, image, policy):
    host = f"127.0.0.1:{(port := free_port())}"
    policy(registries={"insecure": [host]})
    with serving_hub(hangs_on="/v2/", port=port) as waiting:
        operator.stop()
        for n in range(STUCK):
            create(lab, chat.namespace, f"stuck-{n}", image=f"{host}/vllm:{n}", model={"name": "/model"})
        operator.start()
        wait_for("every lookup to hang", lambda: len(waiting) == STUCK)

        chat.apply(image.reference)

        wait_for("the other deployment's pod", chat.pods)
        assert len(waiting) == STUCK
        # A lookup that had timed out, and so freed a worker, would have left its deployment Blocked.
        for n in range(STUCK):
            Deployment(lab, chat.namespace, f"stuck-{n}").wait_phase(
                "Progressing", "ReadingImage", timeout=10
            )


def test_a_hub_that_hangs_on_some_models_delays_no_other_deployment(lab, operator, chat, image):
    with serving_hub(hangs_on="/stuck/") as waiting:
        operator.stop()
        for n in range(STUCK):
            spec = {"model": {"name": f"stuck/model-{n}"}, "placement": {"pools": ["none"]}}
            create(lab, chat.namespace, f"stuck-{n}", image=image.reference, **spec)
        operator.start()
        wait_for("more lookups to hang than there are workers", lambda: len(waiting) > WORKERS)

        chat.apply(image.reference, model={"name": f"{chat.namespace}/model"})

        [pod] = wait_for("the other deployment's pod", chat.pods)
        assert COMMIT in pod["spec"]["containers"][0]["args"]  # The hub's answer came in time to pin it.


def test_a_pod_that_hangs_under_verification_delays_no_other_rollout(lab, chat, old_image, image):
    stuck = Deployment(lab, chat.namespace, "stuck")
    for each in (stuck, chat):
        each.apply(old_image.reference, rollout={"steps": [SMOKE]})
    for each in (stuck, chat):
        each.wait_phase("Healthy")
    stuck.edit(image=lab.registry.push(f"{chat.namespace}/hangs:1", env={"LAB_FAULT": "hang"}).reference)
    stuck.wait_phase("Progressing", "Verifying")

    chat.edit(image=image.reference)

    assert outcome(chat, "Healthy")["stable"]["digest"] == image.digest
    # Even the stuck one is still reconciled while its check hangs.
    stuck.edit(disruption={"maxUnavailable": 2})
    assert stuck.wait_phase("Progressing", "Verifying", timeout=20)["rollout"]["checks"] == []
