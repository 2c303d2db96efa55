"""The figures as Markdown tables, and the targets that they must meet."""

from collections.abc import Iterator, Sequence

from e2e.benchmarks.gate.figures import Growth, Label, Race

LIMITS = {50: 1.25, 99: 1.5}
_NAMES = {50: "median", 99: "p99"}


def tables(small: Sequence[Race], large: Sequence[Race]) -> Iterator[str]:
    yield (
        "| Nodes | Clients | Webhook | Pods | Mutated | Median | p99 | Median ratio | p99 ratio "
        "| API server CPU | Webhook CPU |"
    )
    yield "|---" * 11 + "|"
    for race in (*large, *small):
        for label, samples in race.samples.items():
            cpu = map(samples.cpu_seconds_per_pod, ("API server", "webhook"))
            yield _row(
                *(f"{race.nodes:,}", str(race.clients), label, f"{samples.pods:,}", f"{samples.mutated:,}"),
                *(_milliseconds(samples.percentile(percent)) for percent in LIMITS),
                *(f"{race.ratio(percent, label):.2f}" for percent in LIMITS),
                *map(_milliseconds, cpu),
            )
    yield ""
    yield f"| Clients | Our median ratio, {large[0].nodes:,} nodes over {small[0].nodes:,} | Noise |"
    yield "|---|---|---|"
    for few, many in zip(small, large, strict=True):
        growth = Growth.between(few, many)
        yield _row(str(many.clients), f"{growth.factor:.2f}", f"±{growth.noise:.2f}")


def targets(small: Sequence[Race], large: Sequence[Race]) -> dict[str, bool]:
    """Each target, and whether it was met."""
    ours = [race.samples[Label.OURS] for race in (*small, *large)]
    met = {"every pod mutated": all(samples.mutated == samples.pods for samples in ours)}
    for few, many in zip(small, large, strict=True):
        load = f"{many.nodes:,} nodes, {many.clients} at a time"
        for percent, limit in LIMITS.items():
            ratio = many.ratio(percent)
            met[f"{load}: {_NAMES[percent]} ratio of {ratio:.2f}, for at most {limit}"] = ratio <= limit
        met[f"{load}: no slower than with {few.nodes}, within noise"] = Growth.between(few, many).is_noise
    return met


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
