"""Learns from a crash that a revision's sidecars cannot start before vLLM."""

from dataclasses import replace

from vllm_fleet.rollout.input import RevisionState


def with_start_order_learned(state: RevisionState) -> RevisionState:
    """The user put them beside vLLM, so our order is no evidence against the build."""
    beside = {container["name"] for container in state.resolved.template["spec"]["containers"]}
    if not any(pod.held_up_by in beside for pod in state.pods):
        return state
    pods = (
        replace(pod, failure=None, crash=None, must_be_replaced=True) if pod.held_up_by in beside else pod
        for pod in state.pods
    )
    resolved = replace(state.resolved, revision=replace(state.resolved.revision, native_sidecars=False))
    return replace(state, resolved=resolved, pods=tuple(pods))
