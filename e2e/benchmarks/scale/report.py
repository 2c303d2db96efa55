"""The figures as Markdown tables, and the targets that they must meet."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from statistics import median

from e2e.benchmarks.scale.figures import Figures, Install, Size
from e2e.benchmarks.scale.gauges import PROGRAMS
from e2e.benchmarks.scale.rows import UPDATES_PER_SECOND

MEGABYTE = 10**6
_NOISE = 1.1

# What was measured, with its target, and whether that was met.
Target = tuple[str, bool]


def tables(runs: Mapping[Size, Figures], size: Size, plain: Mapping[Size, Install]) -> Iterator[str]:
    yield from _header("Deployments", "Nodes", "Plain: installed", "Ours: installed", "At rest", "Memory")
    for each, run in sorted(runs.items()):
        theirs = f"{plain[each].seconds:.1f} s" if each in plain else ""
        times = (theirs, f"{run.install.seconds:.1f} s", f"{run.settled_seconds:.1f} s")
        yield _row(*(f"{n:,}" for n in each), *times, f"{run.peak_bytes / MEGABYTE:.0f} MB")
    yield ""
    yield from _header("CPU for a deployment, until all are installed", *PROGRAMS.values())
    for kind, installs in (("Ours", {each: run.install for each, run in runs.items()}), ("Plain", plain)):
        for each, install in sorted(installs.items()):
            shares = (install.cpu_seconds[program] / each.deployments for program in PROGRAMS.values())
            yield _row(f"{kind}: {each}", *(f"{1000 * share:.1f} ms" for share in shares))
    yield ""
    yield from _header("The operator's writes, until it is at rest", "For a deployment")
    for write, count in runs[size].writes.most_common():
        yield _row(write, f"{count / size.deployments:.2f}")


def targets(runs: Mapping[Size, Figures], size: Size, plain: Install | None) -> Iterator[Target]:
    run = runs[size]
    if plain:
        yield _ratio("install, over plain Deployments", run.install.seconds, plain.seconds, 1.5)
    if turns := run.one_more:
        yield _ratio("one more, over a plain Deployment", median(turns.ours), median(turns.plain), 2)
    if restart := run.restart:
        yield _ratio("restart, over kubectl's listing", restart.seconds, restart.kubectl_seconds, 3)
        yield f"restart: {restart.writes} writes, for none", restart.writes == 0
    yield f"peak memory: {run.peak_bytes / MEGABYTE:.0f} MB, for under 250", run.peak_bytes < 250 * MEGABYTE
    if idle := run.idle:
        rate = f"idle: {idle.updates_per_second:.1f} node updates a second, for {UPDATES_PER_SECOND}"
        yield rate, idle.updates_per_second >= 0.95 * UPDATES_PER_SECOND
        yield f"idle: {idle.writes} writes, for none", idle.writes == 0
        yield f"idle: {idle.reconciles} reconciles, for none", idle.reconciles == 0
        yield f"idle: {idle.core_share:.1%} of a core, for under 10%", idle.core_share < 0.1
    yield from _growth(runs)


def _growth(runs: Mapping[Size, Figures]) -> Iterator[Target]:
    """The operator's own CPU for a deployment must not grow with their number."""
    for small, large in permutations(sorted(runs), 2):
        if small.deployments < large.deployments and small.nodes <= large.nodes:
            few, many = (1000 * runs[each].operator_cpu_seconds / each.deployments for each in (small, large))
            figures = f"CPU for a deployment {few:.1f} ms to {many:.1f} ms, for at most x{_NOISE:g}"
            yield f"from {small} to {large}: {figures}", many <= _NOISE * few


def _ratio(what: str, ours: float, theirs: float, limit: float) -> Target:
    figures = f"{ours:.3g} s / {theirs:.3g} s = {ours / theirs:.2f}"
    return f"{what}: {figures}, for at most {limit}", ours <= limit * theirs


def _header(*cells: str) -> Iterator[str]:
    yield _row(*cells)
    yield "|---" * len(cells) + "|"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
