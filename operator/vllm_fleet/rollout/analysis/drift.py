"""Takes out a slowdown that the old build shows too, as from a change in traffic that no log tells."""

import math
from collections.abc import Sequence

from vllm_fleet.api.evidence import Drift, Evidence, KindDrift, Latency
from vllm_fleet.rollout.analysis.accumulate import LATENCIES
from vllm_fleet.rollout.analysis.activity import Activity
from vllm_fleet.rollout.analysis.matching import Slowdown, add_samples, kinds_of, slowdown

_MEMORY = 8  # Samples.
_USUAL = 0.2  # In logarithms: how far a mean of so few strays by chance.


def follow(evidence: Evidence, activities: Sequence[Activity], *, is_promoted: bool) -> list[Drift]:
    """With the old pods' samples. After the promotion, the new pods' tell when a slowdown is over."""
    drifts = {each.name: each for each in evidence.drift if not is_promoted or _amount(each)}
    for name in [*drifts] if is_promoted else LATENCIES:
        samples = [sample for activity in activities for sample in activity.samples[name]]
        if samples and (slower := slowdown(getattr(evidence.stable, name), add_samples(Latency(), samples))):
            known = drifts.get(name) or Drift(name=name)
            drifts[name] = known.model_copy(update={"slowdown": _moved(known.slowdown, slower, _MEMORY)})
    return list(drifts.values())


def follow_kinds(evidence: Evidence, activities: Sequence[Activity]) -> list[KindDrift]:
    """With the old pods' samples. One adapter may slow down, or the host that some requests name."""
    known, drifts = {(each.name, each.kind): each for each in evidence.kind_drift}, []
    for name in LATENCIES:
        baseline, taken = getattr(evidence.stable, name), [each.samples[name] for each in activities]
        for kind in kinds if len(kinds := kinds_of(baseline)) > 1 else ():
            drift = known.get((name, kind)) or KindDrift(name=name, kind=kind)
            samples = [sample for each in taken for sample in each if sample.kind == kind]
            if samples and (slower := slowdown(baseline, add_samples(Latency(), samples))):
                mean = _moved(drift.slowdown, slower, _MEMORY / 2)
                drift = drift.model_copy(update={"slowdown": mean, "peak": max(mean, drift.peak)})
            drifts.append(drift)
    return drifts


def of_kind(evidence: Evidence, name: str, kind: int) -> float:
    """The ratio by which the old build has slowed down on that kind, at worst."""
    peak = next((each.peak for each in evidence.kind_drift if (each.name, each.kind) == (name, kind)), 0)
    return math.exp(peak) if peak > 2 * _USUAL else 1


def _moved(mean: float, latest: Slowdown, memory: float) -> float:
    return round(mean + (latest.beyond_load - mean) * latest.samples / (memory + latest.samples), 4)


def take_out(drifts: Sequence[Drift], activities: Sequence[Activity]) -> None:
    for drift in filter(_amount, drifts):
        for samples in (activity.samples[drift.name] for activity in activities):
            samples[:] = [each._replace(seconds=each.seconds - _amount(drift)) for each in samples]


def _amount(drift: Drift) -> float:
    amount = drift.slowdown if drift.at_promotion is None else drift.at_promotion
    return amount if min(amount, drift.slowdown) > _USUAL else 0
