"""Neither a quota nor our own cordon stops a rollout or a return, and no request is lost."""

from contextlib import ExitStack, contextmanager

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.lossless import lossless
from e2e.framework.migration import NEW_POOL, OLD_POOL, Migration, pool_states
from e2e.framework.rollouts import SMOKE
from e2e.lab import wait_for

pytestmark = pytest.mark.slow

PROPAGATION = 3
DRAIN = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}
GPUS = "requests.nvidia.com/gpu"


@pytest.fixture
def serve(lab, namespace, operator, old_image):
    lab.add_node("old", OLD_POOL, driver="575.57.08")
    lab.add_node("new", NEW_POOL)

    def start(name, replicas=1, **rollout):
        spec = {"placement": {"pools": [OLD_POOL]}, "drain": DRAIN, "rollout": {"steps": []} | rollout}
        deployment = Deployment(lab, namespace, name).apply(old_image.reference, replicas=replicas, **spec)
        deployment.wait_phase("Healthy")
        return deployment

    return start


def set_quota(lab, namespace, gpus):
    metadata, hard = {"name": "team", "namespace": namespace}, {GPUS: str(gpus)}
    lab.api.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    wait_for(
        "the quota", lambda: lab.api.get("ResourceQuota", "team", namespace)["status"].get("hard") == hard
    )


@contextmanager
def under_load(what, *deployments):
    with ExitStack() as loads:
        for each in deployments:
            assert each.ask()
            loads.enter_context(lossless(each.url, f"{what}, {each.name}", propagation=PROPAGATION))
        yield


def wait_to_serve(deployment, image):
    def serves(status):
        return (status["phase"], status["stable"]["digest"]) == ("Healthy", image.digest)

    deployment.wait_status(f"to serve {image.reference}", serves, timeout=300)


def reasons(deployment):
    return {event["reason"] for event in deployment.events()}


def test_three_replicas_roll_once_a_quota_of_three_gpus_is_raised_to_four(lab, namespace, serve, image):
    set_quota(lab, namespace, 3)
    chat = serve("chat", replicas=3, steps=[SMOKE, {"weight": 50}])

    with under_load("rollout under a quota", chat):
        chat.edit(image=image.reference, placement={"pools": [NEW_POOL]})
        assert "ResourceQuota team from 3 to 4" in chat.wait_phase("Blocked", "NotEnoughQuota")["message"]
        set_quota(lab, namespace, 4)
        wait_to_serve(chat, image)

    assert lab.api.list("Event", namespace, fields="reason=FailedCreate") == []
    assert sum(event.get("count", 1) for event in chat.events() if event["reason"] == "NotEnoughQuota") == 1


def test_a_migration_is_undone_though_a_warm_pod_fills_the_quota(
    lab, namespace, migration, serve, move, old_image
):
    set_quota(lab, namespace, 3)
    first, second = serve("first"), serve("second")

    with under_load("migration and undo under a quota", first, second):
        migration.apply(**move).wait_status("to end", lambda s: s["phase"] == "Completed", timeout=300)
        migration.cli("undo")
        for each in (second, first):
            wait_to_serve(each, old_image)

    migration.wait_phase("RolledBack", "Undone")
    assert not {"PodsRefused", "NotEnoughQuota"} & (reasons(first) | reasons(second))


@pytest.mark.parametrize("undone", ["one model", "the second migration"])
def test_our_own_cordon_blocks_no_return(
    lab, namespace, migration, set_cordon_value, serve, move, old_image, undone
):
    set_cordon_value("true")
    _, chat = (serve(name, keepPrevious="0s") for name in ("other", "chat"))
    later = Migration(lab, "later")
    for each, name in ((migration, "other"), (later, "chat")):
        lab.kubectl("label", "vllmdeployment", name, "-n", namespace, f"team={name}")
        policy = "Cordon" if each is migration else "Keep"
        each.apply(**move, selector={"matchLabels": {"team": name}}, retireOldPools=policy)
        each.wait_status("to end", lambda status: status["phase"] == "Completed", timeout=300)
    migration.wait_status("to cordon", lambda s: pool_states(s)[OLD_POOL] == "Cordoned", timeout=120)

    with under_load(f"undo of {undone} after a cordon", chat):
        (chat if undone == "one model" else later).cli("undo")
        wait_to_serve(chat, old_image)

    assert not lab.api.get("Node", "old")["spec"].get("unschedulable")
    assert "NoEligibleNode" not in reasons(chat)
