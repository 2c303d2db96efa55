"""Learns from a crash which class of node cannot run an image."""

from collections.abc import Iterable, Iterator

from vllm_fleet.api.lessons import Lesson
from vllm_fleet.api.names import CONTAINER
from vllm_fleet.cluster.pods import Pod
from vllm_fleet.compat.affinity.exclusions import class_labels, heeding
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes.faulty_nodes import crashed_nodes, has_lapsed

MAX_LESSONS = 8


def learn(world: RolloutInput) -> list[Lesson]:
    """The lessons that still stand, and any new ones."""
    before = world.status.learned or []
    lessons = [each for each in before if not (has_lapsed if each.scope else _is_refuted)(world, each)]
    candidates = [each for each in _candidates(world) if not _is_in_doubt(world, each)]
    for lesson in (*candidates, *crashed_nodes(world, before)):
        if any(_same(lesson, known) for known in lessons):
            continue
        if _strands_stable(world, lesson, lessons):
            continue
        # Dropping one that is in use would send pods back to crash, for ever.
        unused = [known for known in lessons if not any(_concerned(world, known))]
        if len(lessons) >= MAX_LESSONS and unused:
            lessons.remove(unused[0])
        if len(lessons) < MAX_LESSONS:
            lessons.append(lesson)
    return lessons


def is_misplaced(world: RolloutInput, revision: RevisionState, pod: Pod, lessons: Iterable[Lesson]) -> bool:
    """Whether it has failed on a node that its revision is kept off."""
    digest, labels = revision.resolved.revision.digest, world.node_labels(pod.node)
    return (pod.crash is not None or pod.node in revision.suspected_nodes) and any(
        lesson.concerns(digest, revision.hash) and lesson.covers(labels) for lesson in lessons
    )


def _candidates(world: RolloutInput) -> Iterator[Lesson]:
    for revision in world.revisions.values():
        digest = revision.resolved.revision.digest
        for pod in revision.pods:
            crash = pod.crash
            if not (digest and pod.node and pod.trouble and crash and crash.container == CONTAINER):
                continue
            if pod.awaits_log or (cause := crash.diagnosis.cause) is None or cause.learn in (None, "Node"):
                continue
            if labels := class_labels(world.node_labels(pod.node), world.fleet.pool_labels):
                lesson = Lesson(
                    digest=digest,
                    revision=revision.hash if cause.learn == "Revision" else None,
                    node_labels=labels,
                    node=pod.node,
                    cause=cause.code,
                    evidence=crash.quote or crash.ending,
                    fix=pod.trouble.fix,
                    learned_at=world.now,
                )
                # After a crash while serving a restart brings the pod back, and a new one may find no room.
                # So only a new build that keeps crashing is moved: it would be rolled back otherwise.
                if not crash.diagnosis.had_started or (pod.crash_loops and not _stable_under(world, lesson)):
                    yield lesson


def _stable_under(world: RolloutInput, lesson: Lesson) -> RevisionState | None:
    """The stable revision, if the lesson would bind it."""
    return next((revision for revision in _concerned(world, lesson) if revision is world.stable), None)


def _strands_stable(world: RolloutInput, lesson: Lesson, known: Iterable[Lesson]) -> bool:
    """With no node left, what has served would stay down until a `retry`, even once the fault had passed."""
    if (stable := _stable_under(world, lesson)) is None:
        return False
    binding = [each for each in (*known, lesson) if each.concerns(lesson.digest, stable.hash)]
    return not any(group.eligible for group in heeding(stable.resolved.groups, binding, ""))


def _same(one: Lesson, other: Lesson) -> bool:
    return (one.digest, one.revision, one.node_labels) == (other.digest, other.revision, other.node_labels)


def _is_refuted(world: RolloutInput, lesson: Lesson) -> bool:
    """A ready pod on the class shows that one node was at fault, and not its kind."""
    same_image = (r for r in world.revisions.values() if r.resolved.revision.digest == lesson.digest)
    nodes = [node for revision in same_image for replica in revision.ready for node in replica.nodes]
    nodes += [node for digest, node in world.proven if digest == lesson.digest]
    return any(lesson.covers(world.node_labels(node)) for node in nodes)


def _is_in_doubt(world: RolloutInput, lesson: Lesson) -> bool:
    """A crash takes seconds and loading takes minutes, so a pod still loading on the class is heard out."""
    loading = (pod for r in _concerned(world, lesson) for pod in r.pods if not pod.ready and not pod.trouble)
    return _is_refuted(world, lesson) or any(lesson.covers(world.node_labels(pod.node)) for pod in loading)


def _concerned(world: RolloutInput, lesson: Lesson) -> Iterator[RevisionState]:
    return (r for r in world.revisions.values() if lesson.concerns(r.resolved.revision.digest, r.hash))
