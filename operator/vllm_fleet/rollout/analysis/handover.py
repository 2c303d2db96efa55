"""What one part of a rollout leaves to the next."""

from vllm_fleet.api.evidence import Evidence, Side
from vllm_fleet.rollout.analysis import pairs, unexplained
from vllm_fleet.rollout.analysis.accumulate import LATENCIES
from vllm_fleet.rollout.analysis.stored import damage, upgraded
from vllm_fleet.rollout.analysis.windows import SYNTHETIC

_LASTING = (
    "clients",
    "kinds",
    "cursors",
    "largest_batch",
    "largest_load",
    "token_pace",
    "restarts",
    "crashed",
    "hung",
    "pods",
    "gpu_models",
)


def next_step(evidence: Evidence) -> Evidence:
    """Failures and the old build's figures last. A step's time, and the new build's latencies, begin anew."""
    if damage(evidence):
        return Evidence()
    evidence = upgraded(evidence)
    return Evidence(
        format=evidence.format,
        source=evidence.source,
        gpu_model_changed=evidence.gpu_model_changed,
        stable=_only(evidence.stable, *_LASTING, *LATENCIES),
        target=_only(evidence.target, *_LASTING),
        windows=[window for window in evidence.windows if window.name != SYNTHETIC],
        stable_nodes=evidence.stable_nodes,
        drift=evidence.drift,
        kind_drift=[each.model_copy(update={"peak": max(0, each.slowdown)}) for each in evidence.kind_drift],
        failures=evidence.failures,
        nodes=[node.model_copy(update={"samples": 0, "slowdown": 0}) for node in evidence.nodes],
    )


def after_promotion(evidence: Evidence, seconds_on_other_port: float | None = None) -> Evidence:
    """The old pods are read no more, so their figures stay as they are.

    The second argument is the rollout's length, if the Service takes another port only now.
    """
    evidence = next_step(evidence)
    if seconds_on_other_port is not None:
        evidence = unexplained.awaiting_clients(evidence, seconds_on_other_port)
    stable = _without_pairs(evidence.stable).model_copy(update={"cursors": [], "hung": 0})
    drift = [each.model_copy(update={"at_promotion": each.slowdown}) for each in evidence.drift]
    return evidence.model_copy(
        update={"stable": stable, "target": _without_pairs(evidence.target), "drift": drift}
    )


def without_target(evidence: Evidence) -> Evidence:
    """For another try. The cursors stay, or the pods that remain would be read from their start again."""
    evidence = next_step(evidence)
    cursors = [cursor.model_copy(update={"state": None}) for cursor in evidence.target.cursors]
    return Evidence(
        format=evidence.format,
        source=evidence.source,
        stable=evidence.stable,
        target=Side(cursors=cursors),
        stable_nodes=evidence.stable_nodes,
        drift=evidence.drift,
        kind_drift=evidence.kind_drift,
    )


def against_earlier(earlier: Evidence, evidence: Evidence) -> Evidence:
    """The new pods from now on, beside the old build of an earlier rollout."""
    return without_target(earlier).model_copy(update={"target": Side(cursors=evidence.target.cursors)})


def _without_pairs(side: Side) -> Side:
    """A shadow step's many would hide what the few samples after the promotion show."""
    none = dict.fromkeys(pairs.COUNTS, 0)
    kinds = [tally.model_copy(update=none) for tally in side.kinds]
    return side.model_copy(update={"clients": side.clients.model_copy(update=none), "kinds": kinds})


def _only(side: Side, *names: str) -> Side:
    return Side(**{name: getattr(side, name) for name in names})
