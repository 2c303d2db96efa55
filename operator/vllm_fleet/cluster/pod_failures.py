"""Why a pod that is not ready will not become ready by waiting."""

from collections.abc import Mapping, Sequence

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.nodes.gfd import NodeFacts
from vllm_fleet.diagnosis.advice import advise
from vllm_fleet.diagnosis.catalog import catalog
from vllm_fleet.diagnosis.crashes import RUNTIME_REFUSALS, STARTING, Crash, crash_of
from vllm_fleet.util.redaction import excerpt, redact

UNSCHEDULABLE = "Unschedulable"

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def pod_failure(
    name: str, status: Manifest, conditions: Mapping[str, Manifest], containers: Sequence[Manifest]
) -> Finding | None:
    if status.get("phase") == "Failed" and status.get("reason"):
        return Finding(
            code=Code.POD_FAILED,
            message=f"Pod {name} failed ({status['reason']}): {_sentence(status.get('message', ''))}",
            fix="Give it what the node found missing, in spec.resources or spec.model.cache.",
        )
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("reason") == "Unschedulable":
        return Finding(
            code=UNSCHEDULABLE,
            message=f"Pod {name} fits no node: {_sentence(scheduled.get('message', ''))}",
            fix="Free or add capacity in an eligible pool, or lower spec.replicas.",
        )
    unready_since = conditions.get("Ready", {}).get("lastTransitionTime", "")
    return next(filter(None, (_container_failure(name, each, unready_since) for each in containers)), None)


def _container_failure(pod: str, container: Manifest, unready_since: str) -> Finding | None:
    waiting = (container.get("state") or {}).get("waiting") or {}
    crash = first_crash([container], unready_since)
    is_explained = crash is not None and crash.diagnosis.cause is not None
    reason = waiting.get("reason")
    if reason and reason not in STARTING and not (is_explained and reason in RUNTIME_REFUSALS):
        message = f"Pod {pod} cannot start: {_sentence(waiting.get('message') or reason)}"
        if reason in _PULL_FAILURES:
            fix = "Check the image's name, and that the nodes may pull it."
            return Finding(code=Code.IMAGE_PULL_FAILED, message=message, fix=fix)
        fix = "Create what is missing, or correct the spec."
        return Finding(code=Code.CONTAINER_CONFIG_ERROR, message=message, fix=fix)
    return crash_finding(pod, crash) if crash else None


def first_crash(containers: Sequence[Manifest], unready_since: str = "") -> Crash | None:
    # An init container that has done its work has ended too, but is ready.
    unready = (each for each in containers if not each.get("ready"))
    return next(filter(None, (crash_of(each, unready_since) for each in unready)), None)


def crash_finding(
    pod: str, crash: Crash, node: NodeFacts | None = None, image: ImageFacts | None = None
) -> Finding:
    """It quotes the log, because a rollback removes the pod and its log with it."""
    cause, evidence = crash.diagnosis.cause, crash.quote
    ending = f"In pod {pod}, {crash.container} {crash.ending}."
    said = f" It said: {evidence.rstrip('. ')}." if evidence and evidence != crash.ending else ""
    if cause is None:
        fix = f"See why with `kubectl logs {pod} -c {crash.container} --previous`."
        return Finding(code=Code.POD_CRASHED, message=f"{ending}{said}", fix=fix)
    return Finding(code=cause.code, message=f"{ending} {cause.summary}{said}", fix=advise(cause, node, image))


def is_crash(failure: Finding) -> bool:
    """Whether a pod's failure is a crash, with or without a known cause."""
    return failure.code == Code.POD_CRASHED or (
        failure.code in catalog().by_code and failure.code != Code.IMAGE_PULL_FAILED
    )


def _sentence(text: str) -> str:
    return f"{excerpt(redact(text), 0, 400).rstrip('. ')}."
