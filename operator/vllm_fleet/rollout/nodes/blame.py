"""Whether a failed check is the build's fault, or may be its node's."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.exclusions import NodeExclusion
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.rollout.health import revision_failure
from vllm_fleet.rollout.input import RevisionState
from vllm_fleet.rollout.nodes.exclusions import (
    MAX_EXCLUSIONS,
    avoid_node,
    can_take_over,
    exclusions_of,
    has_room_elsewhere,
    is_only_node_and_proven,
)
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.rollout.traffic.target_port import proxy_bypass
from vllm_fleet.util.text import as_sentence

_NODE_CHECK = "node"
_LONGEST_EVIDENCE = 400
_AFTERMATH = timedelta(minutes=1)


def assign(
    state: RolloutState, revision: RevisionState, checks: Sequence[Check], failure: Finding
) -> Finding | None:
    """The failure, if it is the build's. Otherwise the build is tested again, or its crash's log awaited."""
    if any(pod.awaits_log for pod in revision.pods):
        return None
    since = state.judged_since
    for pod in revision.pods:
        if since and _node_failed_under(pod, since):
            _note(state, f"Node {pod.node} failed under pod {pod.name}, so the build was tested again.")
            state.test_again()
            return None
    nodes = {check.node for check in checks if check.result is Result.FAIL}
    node = _hung_node(revision, checks, since) or (nodes.pop() if len(nodes) == 1 else None)
    if node and try_another_node(state, revision, node, failure):
        return None
    state.record(checks)
    # The rollback deletes a crashed pod, and its log with it.
    said = [pod.failure.message for pod in revision.pods if pod.crash and pod.failure]
    failure = failure.model_copy(update={"message": " ".join([failure.message, *said[:1]])})
    return with_nodes(state, revision, node, failure)


def _hung_node(revision: RevisionState, checks: Sequence[Check], since: datetime | None) -> str | None:
    """Where alone a pod stalls, or has crashed as a node can make it. That explains other failures too."""
    by_name = {check.name: check for check in checks}
    if "restarts" not in by_name or by_name["restarts"].result is not Result.FAIL:
        return by_name["stall"].node if "stall" in by_name else None
    nodes = {
        pod.node if crash.diagnosis.cause and crash.diagnosis.cause.may_be_node else None
        for pod in revision.pods
        if (crash := pod.crash or pod.last_crash) and crash.ended_at and since
        if crash.ended_at >= since - _AFTERMATH
    }
    return nodes.pop() if len(nodes) == 1 else None


def _node_failed_under(pod: PodInfo, since: datetime) -> bool:
    """Also just before, since the requests that it lost are read late, some only once its server is back."""
    if pod.node_failed_at is None:
        return False
    since = since.replace(microsecond=0)  # A kubelet's times are whole seconds.
    return pod.node_failed_at >= since - _AFTERMATH or (
        pod.ready_since is not None and pod.ready_since >= since
    )


def try_another_node(state: RolloutState, revision: RevisionState, node: str, failure: Finding) -> bool:
    """Once in a rollout, so that a build which fails now and then cannot try until it is lucky.

    The lack of another node is no obstacle: the old pods serve until there is one with room.
    """
    observed, stable = state.observed, state.stable
    assert stable
    tried = exclusions_of(revision, state.learned)
    if (
        any(exclusion.cause == Code.NODE_SUSPECTED for exclusion in tried)
        or len(state.learned) >= MAX_EXCLUSIONS
    ):
        return False
    is_promoted = revision is stable
    old = state.previous if is_promoted else stable
    elsewhere = sum(node not in replica.nodes for replica in revision.serving)
    others_carry_on = (
        elsewhere > 0
        and 2 * elsewhere >= len(revision.serving)
        and has_room_elsewhere(observed, revision, node)
    )
    if not others_carry_on and (
        is_only_node_and_proven(observed, revision, old, node)
        or not _old_pods_may_serve(state, revision, node)
    ):
        return False
    suspicion = Finding(
        code=Code.NODE_SUSPECTED,
        message=failure.message[:_LONGEST_EVIDENCE],
        fix="Check the node and its GPUs.",
    )
    if (exclusion := avoid_node(observed, revision, node, suspicion)) is None:
        return False
    if is_promoted and not others_carry_on and revision is observed.wanted:
        state.start_over(suspicion)
    if others_carry_on or can_take_over(observed, old) or not revision.serving:
        # Unless other pods vouch for the build, it has to prove itself again before clients meet it.
        _move_off(state, exclusion, None if others_carry_on else 0)
    elif not (state.current.pause and state.current.pause.code == Code.ANALYSIS_INCONCLUSIVE):
        state.update(suspect=exclusion)
        resume_when_covered(state)
    return True


def resume_when_covered(state: RolloutState) -> None:
    """The new pods give their GPUs back first, and serve meanwhile as far as they have to."""
    suspect, stable, target = state.current.suspect, state.stable, state.target
    assert suspect
    assert stable
    assert target
    if not target.pods and can_take_over(state.observed, stable):
        _move_off(state, suspect.model_copy(update={"learned_at": state.now}), 0)
    elif obstacle := revision_failure(stable) or state.obstacle_to_return(stable):
        pause = Finding(
            code=Code.ANALYSIS_INCONCLUSIVE,
            severity=Severity.WARNING,
            message=f"Node {suspect.node} may have caused this: {as_sentence(suspect.evidence)}"
            f" The old pods cannot come back while another is tried. {obstacle.message}",
            fix="Drain that node and `retry`, or decide with `promote` or `abort`.",
        )
        state.update(suspect=None, pause=pause)


def _old_pods_may_serve(state: RolloutState, revision: RevisionState, node: str) -> bool:
    if revision is state.target:
        return not (revision.serving and state.replaces_broken_build)
    observed, previous = state.observed, state.previous
    assert previous
    if state.previous_is_broken or proxy_bypass(observed, previous):
        return False
    if revision is observed.wanted:
        return state.obstacle_to_return(previous) is None
    # A revision that the spec has left gets no new rollout, so warm pods must stand in while it moves.
    return can_take_over(observed, previous) and has_room_elsewhere(
        observed, revision, node, needs_warm_pods=True
    )


def _move_off(state: RolloutState, exclusion: NodeExclusion, step: int | None) -> None:
    state.learned.append(exclusion)
    _note(state, f"Moved off node {exclusion.node}, which may have caused this: {exclusion.evidence}")
    state.test_again(step)


def with_nodes(state: RolloutState, revision: RevisionState, node: str | None, failure: Finding) -> Finding:
    if node is None:
        return failure
    earlier = [
        exclusion.node for exclusion in exclusions_of(revision, state.learned) if exclusion.node != node
    ]
    before = f", after a failure on {', '.join(earlier)}" if earlier else ""
    return failure.model_copy(update={"message": f"{failure.message} That was on node {node}{before}."})


def _note(state: RolloutState, message: str) -> None:
    state.record([Check(name=_NODE_CHECK, result=Result.WARN, message=message)])
