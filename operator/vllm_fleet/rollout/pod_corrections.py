"""Learns from a crash that something which we added to the pod was at fault, and not the build."""

from collections.abc import Container
from dataclasses import replace

from vllm_fleet.api.codes import Code
from vllm_fleet.api.names import CONTAINER
from vllm_fleet.diagnosis.scanner import Diagnosis
from vllm_fleet.manifests.revision import Revision
from vllm_fleet.rollout.input import RevisionState


def with_pods_corrected(state: RevisionState) -> RevisionState:
    return _with_start_order_learned(_with_front_end_learned(state))


def _with_front_end_learned(state: RevisionState) -> RevisionState:
    """vLLM's Rust front end refuses our middleware."""
    crashed = {
        pod.name: pod.crash.diagnosis
        for pod in state.pods
        if pod.has_middleware and pod.crash and pod.crash.container == CONTAINER
    }
    revision = state.resolved.revision
    if not (crashed and (revision.rust_front_end or any(map(_is_refusal, crashed.values())))):
        return state
    return _corrected(state, replace(revision, rust_front_end=True), crashed)


def _with_start_order_learned(state: RevisionState) -> RevisionState:
    """The user put the sidecars beside vLLM, and some cannot start before it."""
    beside = {container["name"] for container in state.resolved.template["spec"]["containers"]}
    if not (held_up := {pod.name for pod in state.pods if pod.held_up_by in beside}):
        return state
    return _corrected(state, replace(state.resolved.revision, native_sidecars=False), held_up)


def _corrected(state: RevisionState, revision: Revision, failed: Container[str]) -> RevisionState:
    """The failed pods count as starting until they are replaced."""
    pods = (
        replace(pod, failure=None, crash=None, last_crash=None, must_be_replaced=True)
        if pod.name in failed
        else pod
        for pod in state.pods
    )
    return replace(state, resolved=replace(state.resolved, revision=revision), pods=tuple(pods))


def _is_refusal(diagnosis: Diagnosis) -> bool:
    # Once a server has started, its log can hold a client's words.
    cause = None if diagnosis.had_started else diagnosis.cause
    return cause is not None and cause.code == Code.UNSUPPORTED_BY_RUST_FRONT_END
