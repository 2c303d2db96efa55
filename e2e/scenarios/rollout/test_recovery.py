"""After a lost pool or a restore, the build that is known to work answers again."""

from contextlib import contextmanager

import pytest

from e2e.framework.deployment import MODEL
from e2e.framework.load import Load
from e2e.framework.lossless import describe, lossless
from e2e.framework.migration import NEW_POOL, OLD_POOL
from e2e.framework.rollouts import NEW, OLD, SMOKE, VERIFY, answers, outcome, roles, wait_for_only
from e2e.lab import wait_for

pytestmark = pytest.mark.slow

PROPAGATION = 3
DRAIN = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}
# In the order in which Velero restores them.
KINDS = ("Pod", "ReplicaSet", "Service", "ControllerRevision", "PodDisruptionBudget", "VLLMDeployment")
KEPT = ("name", "namespace", "labels", "annotations")


@contextmanager
def interrupted(chat, what):
    """Runs the block under load, waits for answers after it, and prints how long there were none."""
    assert chat.ask()
    # A connection to a machine that is gone may hang, which must not count as the operator's delay.
    with Load(chat.url, MODEL, tokens=2, deadline=2) as load:
        load.wait_until(lambda counts: counts.whole >= 50)
        yield load
        enough = load.counts.whole + 50
        load.wait_until(lambda counts: counts.whole >= enough)
    print(f"{what}: {load.counts.longest_silence:.1f} s without an answer, {describe(load.counts)}")


def back_up(chat):
    """With no status, UIDs or owner references. The Service keeps its address, as the lab has no DNS."""

    def saved(obj):
        metadata = {key: value for key, value in obj["metadata"].items() if key in KEPT}
        if obj["kind"] == "Pod":
            del obj["spec"]["nodeName"]
        return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}

    return [saved(each) for kind in KINDS for each in chat.lab.api.list(kind, chat.namespace)]


def restore(lab, backup):
    """What is still there is left as it is."""
    for each in backup:
        if not lab.api.get(each["kind"], each["metadata"]["name"], each["metadata"]["namespace"]):
            lab.api.create(each)


def assert_still_rolled_back(chat, before):
    after = outcome(chat, "RolledBack", "VerificationFailed")
    assert (after["stable"]["revision"], after["history"]) == (
        before["stable"]["revision"],
        before["history"],
    )
    wait_for_only(chat, before["stable"], 2)


@pytest.fixture
def rolled_back(lab, chat, old_image):
    """The status of chat, whose spec still names the build that failed."""
    lab.add_node("node", "h100")
    bad = lab.registry.push(f"{chat.namespace}/bad:garbage", env={"LAB_FAULT": "garbage"})
    chat.apply(old_image.reference, replicas=2, drain=DRAIN, rollout={"steps": [VERIFY, {"weight": 50}]})
    chat.wait_phase("Healthy")
    chat.edit(image=bad.reference)
    status = outcome(chat, "RolledBack", "VerificationFailed")
    wait_for_only(chat, status["stable"], 2)
    return status


def test_warm_pods_answer_when_the_new_pool_is_lost_after_the_promotion(lab, chat, old_image, image):
    lab.add_node("old", OLD_POOL, driver="575.57.08")
    lab.add_node("new", NEW_POOL)
    spec = {"replicas": 2, "drain": DRAIN, "rollout": {"steps": [SMOKE]}}
    old = chat.apply(old_image.reference, placement={"pools": [OLD_POOL]}, **spec).wait_phase("Healthy")[
        "stable"
    ]
    warm = chat.processes()
    chat.edit(image=image.reference, placement={"pools": [NEW_POOL]})
    new = outcome(chat, "Healthy")["stable"]
    promoted = {(new["revision"], "serving"): 2, (old["revision"], "warm"): 2}
    wait_for("the old pods to be warm", lambda: roles(chat) == promoted)

    with interrupted(chat, "loss of the new pool") as load:
        lab.remove_node("new")
        wait_for("the warm pods to serve", lambda: roles(chat)[old["revision"], "serving"] == 2)

    assert answers(load.counts).keys() == {OLD, NEW}
    assert chat.processes() == warm
    lab.add_node("another", NEW_POOL)
    wait_for("the new build to serve again", lambda: roles(chat) == promoted, timeout=120)


def test_a_lost_namespace_is_restored_with_the_build_that_served(lab, chat, rolled_back):
    backup = back_up(chat)

    with interrupted(chat, "restore of a lost namespace") as load:
        for kind in reversed(KINDS):
            for each in lab.api.list(kind, chat.namespace):
                lab.api.delete(kind, each["metadata"]["name"], chat.namespace, grace=0)
        wait_for("the pods to end", lambda: not lab.layout.has_sandboxes(chat.namespace))
        restore(lab, backup)
        assert_still_rolled_back(chat, rolled_back)

    assert answers(load.counts).keys() == {OLD}


def test_a_restore_over_running_pods_restarts_none_and_loses_no_request(lab, chat, rolled_back):
    backup, processes = back_up(chat), chat.processes()
    assert chat.ask()

    with lossless(chat.url, "restore over running pods", propagation=PROPAGATION) as load:
        lab.kubectl("delete", "vllmdeployment", chat.name, "-n", chat.namespace, "--cascade=orphan")
        restore(lab, backup)
        assert_still_rolled_back(chat, rolled_back)

    assert answers(load.counts).keys() == {OLD}
    assert chat.processes() == processes
