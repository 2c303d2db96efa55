"""After the promotion clients fail, and nothing shows whose fault that is."""

import pytest

from tests.cluster.deployment import serving
from tests.cluster.fleet import Fleet
from tests.rollout.test_blame import add_nodes, promoted
from tests.rollout.test_restore import restore
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.commands import Action
from vllm_fleet.api.evidence import RecentFailures
from vllm_fleet.api.steering import last_good_revision, revision_for
from vllm_fleet.rollout.analysis import AnalysisMode, Observation

KEEP_PREVIOUS = 1800


def promotion_monitor(cluster):
    return next(each for each in cluster.monitors if each.stage.mode is AnalysisMode.PROMOTED)


def report(cluster, chat, *, failing):
    chat.until(lambda: chat.status.promotion).run(10)
    figures = {"failed": 150, "are_too_many": True, "doubt_left_seconds": 300} if failing else {}
    recent = RecentFailures(settled_seconds=90, requests=500, **figures)
    evidence = chat.status.promotion.evidence.model_copy(update={"unexplained": recent})
    promotion_monitor(cluster).report(Observation(evidence, None, None))
    return chat.run()


def paused(cluster):
    chat = serving(cluster, {"a": 8}, replicas=2, rollout={"steps": [{"verify": {}}]})
    chat.edit(image="new")
    return report(cluster, chat, failing=True).until_phase("Paused", "AnalysisInconclusive")


def test_it_outlasts_a_lull_and_ends_after_a_quiet_keep_previous(cluster):
    chat = paused(cluster).run(2 * KEEP_PREVIOUS)

    report(cluster, chat, failing=False).run(KEEP_PREVIOUS - 60)
    report(cluster, chat, failing=True)
    report(cluster, chat, failing=False).run(KEEP_PREVIOUS - 60)
    assert (chat.status.phase, len(chat.pods("old"))) == ("Paused", 2)

    assert (chat.run(120).status.phase, chat.pods("old")) == ("Healthy", [])


def test_it_outlives_a_fix_that_fails_and_is_reverted(cluster):
    chat = paused(cluster).run(2 * KEEP_PREVIOUS)

    chat.edit(image="garbage")
    assert "is in doubt" in chat.until_phase("RolledBack").status.message
    chat.edit(image="new")

    assert (chat.run(100).status.phase, chat.status.previous.image) == ("Paused", "old")


def test_a_fix_is_judged_against_the_revision_before_the_doubtful_one(cluster):
    chat = paused(cluster)

    chat.edit(image="next")

    status = chat.until(lambda: chat.status.stable.image == "next").settle().status
    assert (status.phase, status.previous.image, chat.serving) == ("Healthy", "old", {"next": 2})


@pytest.mark.parametrize("edit", [{}, {"image": "garbage"}, {"placement": {"pools": ["nowhere"]}}])
@pytest.mark.parametrize(("action", "image"), [(Action.ABORT, "old"), (Action.PROMOTE, "new")])
def test_a_person_can_decide_it_also_after_an_edit_that_came_to_nothing(cluster, edit, action, image):
    chat = paused(cluster)
    chat.edit(**edit)
    chat.run(200)

    assert chat.command(action, revision_for(action, chat.status)).accepted

    assert chat.settle().serving == {image: 2}
    assert "After its promotion" not in chat.status.message


def test_it_outlives_a_restore(cluster):
    chat = paused(cluster)

    restore(cluster, chat)

    assert (chat.settle().status.phase, chat.status.previous.image) == ("Paused", "old")


def test_a_migration_waits_for_the_decision(cluster):
    fleet = Fleet(cluster, {"a1": 8, "b1": 8}, "one", "second", "third").start()
    one = report(cluster, fleet["one"], failing=True)

    assert (fleet.run(1000).status.phase, fleet.status.reason) == ("Paused", "RolloutPaused")
    assert fleet.member("third").state != "Moved"

    one.command("promote", one.status.stable.revision)
    fleet.until_phase("Completed")


def report_a_restart(cluster, chat):
    evidence = chat.run(10).status.promotion.evidence
    target = evidence.target.model_copy(update={"restarts": 1, "pods": 2})
    promotion_monitor(cluster).report(Observation(evidence.model_copy(update={"target": target}), None, None))
    return chat.settle()


def test_a_pod_that_is_briefly_unready_makes_no_room_for_too_few_old_ones(cluster):
    spec = {"replicas": 2, "placement": {"pools": ["a"]}, "rollout": {"steps": [{"verify": {}}]}}
    chat = serving(cluster, {"a1": 1, "a2": 1, "b1": 2}, **spec)
    chat.edit(image="new", placement={"pools": ["b"]})
    chat.until(lambda: chat.status.promotion).settle()
    cluster.drain("a2")
    cluster.kubelet.fail_probe(chat.manifest_of(chat.settle().pods("new")[0]), 60)

    assert (report_a_restart(cluster, chat).status.phase, chat.serving) == ("Degraded", {"new": 2})


def test_a_migration_waits_while_a_promoted_build_cannot_be_judged(cluster):
    fleet = Fleet(cluster, {"a1": 8, "b1": 8}, "one", "second")
    fleet["second"].edit_rollout(steps=[{"pause": {}}])
    one = fleet.start()["one"]
    evidence = one.until(lambda: one.status.promotion).run(10).status.promotion.evidence

    damaged = evidence.model_copy(update={"problem": "The request log is damaged."})
    promotion_monitor(cluster).report(Observation(damaged, None, None))

    assert one.until_phase("Paused", "CheckError").run(30)
    assert (fleet.status.phase, fleet.status.reason) == ("Paused", "RolloutPaused")


def test_a_failed_build_that_cannot_go_back_stays_degraded_until_it_can(cluster):
    chat = promoted(cluster, 1)
    cluster.drain("o")

    assert report_a_restart(cluster, chat.settle()).run(3 * KEEP_PREVIOUS).status.phase == "Degraded"

    cluster.reopen("o")
    assert chat.until_phase("RolledBack").settle().serving == {"old": 1}


@pytest.mark.parametrize(("cure", "sound"), [("new", "new"), ("next", "old")])
def test_a_fix_that_fails_never_goes_back_to_a_broken_revision(cluster, cure, sound):
    chat = serving(cluster, {"a": 8}, replicas=2, rollout={"steps": [{"verify": {}}]})
    cluster.verify = lambda pod: Check(
        name="outputs", result=Result.WARN, is_cure=cure in pod["spec"]["containers"][0]["image"]
    )
    chat.edit(image="new")
    report(cluster, chat, failing=True).until_phase("Paused").edit(image="next")
    chat.until(lambda: chat.status.stable.image == "next").settle()

    assert report_a_restart(cluster, chat).serving == {sound: 2}


def test_it_outlives_a_revert_that_is_taken_back(cluster):
    chat = serving(cluster, {"a": 3}, replicas=2, rollout={"steps": [{"verify": {}}]})
    chat.edit(image="new")
    report(cluster, chat, failing=True).until_phase("Paused").edit(image="old")

    chat.run(5).edit(image="new")

    assert (chat.settle().status.phase, chat.status.previous.image) == ("Paused", "old")


def test_undo_does_not_choose_a_build_that_was_rolled_back_after_its_promotion(cluster):
    chat = report_a_restart(cluster, promoted(cluster, 2))
    assert chat.status.phase == "RolledBack"
    chat.edit(image="next")
    chat.until(lambda: chat.status.stable.image == "next").settle()

    revision = last_good_revision(chat.status)  # What `vllm-fleet undo` asks for.
    chat.edit(image=chat.image_of(revision))
    chat.command("undo", revision)

    assert chat.settle().serving == {"old": 2}, (chat.status.phase, chat.status.promotion)


def test_a_doubtful_build_that_gitops_puts_back_after_an_undo_is_still_judged(cluster):
    chat = paused(cluster)
    chat.edit(image="old")
    assert chat.until_phase("Healthy").settle().serving == {"old": 2}
    verified = []
    cluster.verify = lambda pod: verified.append(pod) or Check(name="smoke", result=Result.PASS)

    chat.edit(image="new")

    status = chat.settle().status
    assert verified or status.promotion, (status.phase, chat.serving, cluster.monitors)


def test_one_worker_hang_among_four_nodes_rolls_no_promoted_build_back(cluster):
    chat = promoted(cluster, 4)
    add_nodes(cluster, {"spare": 1})
    error = "INFO Application startup complete.\nWatchdog caught collective operation timeout"
    cluster.kubelet.restart(chat.manifest_of(chat.pods("new")[0]), error)

    assert report_a_restart(cluster, chat).status.stable.image == "new", chat.status.message


def test_a_failed_build_goes_back_though_an_autoscaler_asks_for_more_than_fits(cluster):
    chat = promoted(cluster, 2)
    chat.edit(replicas=5)

    report_a_restart(cluster, chat.settle())

    assert "new" not in chat.run(600).serving, chat.status.message


@pytest.mark.parametrize(
    "change",
    [{"format": 99}, {"copies": -1}, {"problem": "chat-1 serves a request log that is damaged"}],
    ids=["version", "damage", "unreadable"],
)
def test_evidence_that_cannot_be_read_after_the_promotion_is_no_pass(cluster, change):
    chat = promoted(cluster, 2)
    evidence = chat.status.promotion.evidence.model_copy(update=change)
    promotion_monitor(cluster).report(Observation(evidence, None, evidence.problem))
    assert ("evidence", "Error") in [(each.name, each.result) for each in chat.run().status.rollout.checks]

    status = chat.run(3 * KEEP_PREVIOUS).status
    assert (status.phase, status.previous.image) == ("Paused", "old")

    if "problem" in change:
        promotion_monitor(cluster).report(
            Observation(evidence.model_copy(update={"problem": None}), None, None)
        )
    else:
        chat.command("promote")
    assert (chat.settle().status.phase, chat.status.previous) == ("Healthy", None)
