"""Learns from a crash that a revision runs vLLM's Rust front end, which refuses our middleware."""

from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.names import CONTAINER
from vllm_fleet.diagnosis.scanner import Diagnosis
from vllm_fleet.rollout.input import RevisionState


def with_front_end_learned(state: RevisionState) -> RevisionState:
    """Our own flag is no evidence against a build, so such a pod counts as starting until it is replaced."""
    crashed = {
        pod.name: pod.crash.diagnosis
        for pod in state.pods
        if pod.has_middleware and pod.crash and pod.crash.container == CONTAINER
    }
    revision = state.resolved.revision
    if not (crashed and (revision.rust_front_end or any(map(_is_refusal, crashed.values())))):
        return state
    pods = (
        replace(pod, failure=None, crash=None, last_crash=None, must_be_replaced=True)
        if pod.name in crashed
        else pod
        for pod in state.pods
    )
    resolved = replace(state.resolved, revision=replace(revision, rust_front_end=True))
    return replace(state, resolved=resolved, pods=tuple(pods))


def _is_refusal(diagnosis: Diagnosis) -> bool:
    # Once a server has started, its log can hold a client's words.
    cause = None if diagnosis.had_started else diagnosis.cause
    return cause is not None and cause.code == Code.UNSUPPORTED_BY_RUST_FRONT_END
