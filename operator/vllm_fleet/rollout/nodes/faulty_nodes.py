"""Tells one node's fault from the build's, by trying another node."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.lessons import Lesson
from vllm_fleet.api.names import CONTAINER
from vllm_fleet.cluster.pod_failures import UNSCHEDULABLE
from vllm_fleet.cluster.pods import Pod
from vllm_fleet.compat.affinity.selectors import HOSTNAME
from vllm_fleet.manifests.traffic_state import TrafficState
from vllm_fleet.rollout.input import RevisionState, RolloutInput

# Nodes get repaired, and a pod that cannot start harms no client.
_TRY_AGAIN_AFTER = timedelta(minutes=30)


def crashed_nodes(world: RolloutInput, known: Sequence[Lesson]) -> Iterator[Lesson]:
    """A lesson for each node that a crashed pod should leave."""
    for revision in filter(None, (world.stable, world.target)):
        for pod in revision.pods:
            if pod.node and pod.trouble and pod.crash and _should_move(world, revision, pod, known):
                evidence = pod.crash.quote or pod.crash.ending
                finding = pod.trouble.model_copy(update={"message": evidence})
                lesson = avoid_node(world, revision, pod.node, finding)
                # A pod that stays where it is can at least restart.
                if lesson and has_room_elsewhere(world, revision, pod.node):
                    yield lesson


def _should_move(world: RolloutInput, revision: RevisionState, pod: Pod, known: Sequence[Lesson]) -> bool:
    crash, is_stable = pod.crash, revision is world.stable
    if crash is None or crash.container != CONTAINER or pod.awaits_log:
        return False
    cause = crash.diagnosis.cause
    if crash.needs_repair:
        return pod.crash_loops or not is_stable
    may_be_node = not crash.diagnosis.had_started and (cause is None or cause.may_be_node)
    if is_stable or world.stable is None or not (pod.crash_loops and may_be_node):
        return False
    elsewhere = [other for other in revision.pods if other.node != pod.node]
    has_failed_elsewhere = any(other.crash for other in elsewhere) or bool(lessons_of(revision, known))
    return any(other.ready for other in elsewhere) or not has_failed_elsewhere


def has_room_elsewhere(
    world: RolloutInput, revision: RevisionState, node: str, *, needs_warm_pods: bool = False
) -> bool:
    capacity = world.capacity()
    if not needs_warm_pods:
        others = (pod for each in world.revisions.values() if each is not revision for pod in each.pods)
        capacity.release(pod for pod in others if pod.role is TrafficState.WARM)
    request = capacity.request_for(revision.resolved)
    request = replace(request, nodes={name: amount for name, amount in request.nodes.items() if name != node})
    return capacity.reserve(request, capacity.soonest_first(request)) is not None


def avoid_node(world: RolloutInput, revision: RevisionState, node: str, cause: Finding) -> Lesson | None:
    """None if no affinity could name the node."""
    if (hostname := world.node_labels(node).get(HOSTNAME)) is None:
        return None
    return Lesson(
        digest=revision.resolved.revision.digest or "",
        revision=revision.hash,
        scope="Node",
        node_labels={HOSTNAME: hostname},
        node=node,
        cause=cause.code,
        evidence=cause.message,
        fix=cause.fix,
        learned_at=world.now,
    )


def lessons_of(revision: RevisionState, lessons: Iterable[Lesson]) -> list[Lesson]:
    return [lesson for lesson in lessons if lesson.scope and lesson.revision == revision.hash]


def has_lapsed(world: RolloutInput, lesson: Lesson) -> bool:
    stable, target = world.stable, world.target
    if target and lesson.revision == target.hash:
        # Until the build has started somewhere, the lesson is also the record of its first try.
        return lesson.cause != Code.NODE_SUSPECTED and bool(target.ready) and world.now >= expiry(lesson)
    if stable and lesson.revision == stable.hash:
        needs_the_node = any(pod.trouble and pod.trouble.code == UNSCHEDULABLE for pod in stable.pods)
        is_judged = lesson.cause == Code.NODE_SUSPECTED and world.status.previous is not None
        return needs_the_node or (world.now >= expiry(lesson) and not is_judged)
    return True


def expiry(lesson: Lesson) -> datetime:
    return lesson.learned_at + _TRY_AGAIN_AFTER


def without_suspects(revision: RevisionState) -> RevisionState:
    """Pods on a suspected node count as unready, so that their traffic moves before they are replaced."""
    suspected = revision.suspected_nodes
    pods = tuple(replace(pod, ready=False) if pod.node in suspected else pod for pod in revision.pods)
    return replace(revision, pods=pods) if suspected else revision
