import pytest

from tests.cli.cluster import NEW, OLD, SPEC, healthy, revision, rolling
from tests.clients.kube.mock import until


@pytest.mark.parametrize(
    ("verb", "action"),
    [*((verb, verb) for verb in ("pause", "promote", "abort", "retry")), ("promote --full", "promoteFull")],
)
async def test_a_verb_names_the_target_and_prints_the_answer(cluster, fleet, verb, action):
    cluster.chat["metadata"]["annotations"] = {"team": "ml"}
    result = await fleet(f"{verb} chat")
    assert (result.code, result.out.splitlines()[0], result.err) == (0, "Done.", "")
    assert (cluster.command["action"], cluster.command["revision"]) == (action, NEW)
    assert (cluster.chat["spec"], cluster.chat["metadata"]["annotations"]["team"]) == (SPEC, "ml")


async def test_an_earlier_answer_is_not_taken_for_this_one(cluster, fleet):
    await fleet("pause chat")
    cluster.accepts = None
    aborting = fleet("abort chat")
    await until(lambda: cluster.watches)
    cluster.answer(accepted=False)
    result = await aborting
    assert (result.code, result.out) == (1, "Not now.\n")


async def test_abort_after_a_promotion_names_the_stable_revision(cluster, fleet):
    cluster.report(healthy(previous=revision(OLD)))
    assert "The spec is unchanged" in (await fleet("abort chat")).out
    assert cluster.command["revision"] == NEW


@pytest.mark.parametrize("verb", ["pause", "promote", "abort", "retry", "undo"])
async def test_with_nothing_to_steer_nothing_is_written(cluster, fleet, verb):
    cluster.report(healthy())
    result = await fleet(f"{verb} chat")
    assert (result.code, result.out.startswith("chat has no "), cluster.writes) == (1, True, 0)


async def test_with_no_operator_the_command_stays_queued_until_the_next(cluster, fleet):
    cluster.accepts = None
    assert "may be down. The command stays queued" in (await fleet("pause chat --timeout 1ms")).failure
    assert "replaces the command pause" in (await fleet("abort chat --timeout 1ms")).err


async def test_a_command_that_is_removed_is_not_waited_for(cluster, fleet):
    cluster.accepts = None
    pausing = fleet("pause chat")
    await until(lambda: cluster.watches)
    cluster.chat["metadata"]["annotations"] = {}
    cluster.report(rolling())
    assert "replaced or removed" in (await pausing).failure


async def test_a_stale_status_is_waited_out(cluster, fleet):
    cluster.edit(image="other")
    assert "nothing was changed" in (await fleet("abort chat --timeout 1ms")).failure
    cluster.requests = []
    aborting = fleet("abort chat")
    await until(lambda: cluster.requests)
    cluster.report(rolling(target="c" * 10))
    assert ((await aborting).code, cluster.command["revision"], cluster.writes) == (0, "c" * 10, 1)


@pytest.mark.parametrize(("target", "code", "writes"), [(NEW, 0, 1), ("c" * 10, 1, 0)])
async def test_a_conflict_is_retried_only_for_the_same_rollout(cluster, fleet, target, code, writes):
    cluster.before_write = [lambda: cluster.report(rolling(target=target))]
    assert ((await fleet("promote chat")).code, cluster.writes) == (code, writes)


async def test_restart_adds_one_annotation_and_loses_no_other_edit(cluster, fleet):
    template = {"metadata": {"annotations": {"a": "b"}}, "spec": {"enableServiceLinks": None}}
    cluster.before_write = [lambda: cluster.edit(podTemplate=template)]
    assert (await fleet("restart chat")).code == 0
    assert cluster.chat["spec"]["podTemplate"]["metadata"]["annotations"].pop("vllmfleet.io/restartedAt")
    assert cluster.chat["spec"] == SPEC | {"podTemplate": template}


async def test_a_held_rollout_names_its_migration_and_can_be_promoted(cluster, fleet):
    hold = {"migration": "cuda-13", "image": SPEC["image"]}
    cluster.report(healthy(OLD, phase="Paused", target=revision(NEW, pods=0), heldBy=hold))
    assert "Held by:  migration/cuda-13" in (await fleet("status chat")).out
    assert ((await fleet("promote chat")).code, cluster.command["revision"]) == (0, NEW)
