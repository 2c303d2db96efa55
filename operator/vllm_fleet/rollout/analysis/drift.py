"""Takes out a slowdown that the old build shows too, as from a change in traffic that no log tells."""

from collections.abc import Sequence

from vllm_fleet.api.evidence import Drift, Evidence, Latency
from vllm_fleet.rollout.analysis.activity import Activity
from vllm_fleet.rollout.analysis.fold import LATENCIES
from vllm_fleet.rollout.analysis.matching import add_samples, slowdown

_MEMORY = 8  # Samples.
_USUAL = 0.2  # In logarithms: how far a mean of so few strays by chance.


def follow(evidence: Evidence, activities: Sequence[Activity], *, is_promoted: bool) -> list[Drift]:
    """With the old pods' samples. After the promotion, the new pods' tell when a slowdown is over."""
    drifts = {each.name: each for each in evidence.drift if not is_promoted or _amount(each)}
    for name in [*drifts] if is_promoted else LATENCIES:
        samples = [sample for activity in activities for sample in activity.samples[name]]
        if samples and (slower := slowdown(getattr(evidence.stable, name), add_samples(Latency(), samples))):
            known, latest = drifts.get(name) or Drift(name=name), slower.beyond_load
            mean = known.slowdown + (latest - known.slowdown) * slower.samples / (_MEMORY + slower.samples)
            drifts[name] = known.model_copy(update={"slowdown": round(mean, 4)})
    return list(drifts.values())


def take_out(drifts: Sequence[Drift], activities: Sequence[Activity]) -> None:
    for drift in filter(_amount, drifts):
        for samples in (activity.samples[drift.name] for activity in activities):
            samples[:] = [each._replace(seconds=each.seconds - _amount(drift)) for each in samples]


def _amount(drift: Drift) -> float:
    amount = drift.slowdown if drift.at_promotion is None else drift.at_promotion
    return amount if min(amount, drift.slowdown) > _USUAL else 0
