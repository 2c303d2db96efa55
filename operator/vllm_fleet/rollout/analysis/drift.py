"""Whether the old build has slowed down too, as when the traffic has changed in a way that no log shows."""

import math
from collections.abc import Sequence

from vllm_fleet.api.evidence import Drift, Evidence, Latency
from vllm_fleet.rollout.analysis.activity import Activity
from vllm_fleet.rollout.analysis.fold import LATENCIES
from vllm_fleet.rollout.analysis.matching import add_samples, slowdown

_FEWEST_SAMPLES = 5
_MEMORY = 20  # Samples. The old build's figures are far slower to follow.
_USUAL = 0.15  # In logarithms: how far a mean of so few strays by chance.


def advance(evidence: Evidence, old: Sequence[Activity]) -> list[Drift]:
    drifts = {each.name: each for each in evidence.drift}
    for name in LATENCIES:
        samples = [sample for activity in old for sample in activity.samples[name]]
        if samples and (slower := slowdown(getattr(evidence.stable, name), add_samples(Latency(), samples))):
            known = drifts.get(name) or Drift(name=name)
            total = min(known.samples, _MEMORY) + slower.samples
            latest = math.log(max(slower.ratio, 1e-9)) - slower.unseen
            mean = known.slowdown + (latest - known.slowdown) * slower.samples / total
            drifts[name] = Drift(name=name, samples=round(total, 2), slowdown=round(mean, 4))
    return list(drifts.values())


def of_old_build(evidence: Evidence, name: str) -> float:
    """The factor by which that latency has grown."""
    drifts = (each for each in evidence.drift if each.name == name and each.samples >= _FEWEST_SAMPLES)
    return next((math.exp(each.slowdown) for each in drifts if each.slowdown > _USUAL), 1)
