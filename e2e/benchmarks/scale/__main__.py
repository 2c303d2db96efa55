import argparse
import asyncio
import os
import sys
import time
from collections.abc import Collection

from e2e.benchmarks.exiting import exit_with
from e2e.benchmarks.scale import gauges, report, rows
from e2e.benchmarks.scale.figures import Figures, Install, Size
from e2e.benchmarks.scale.stage import Stage, new_stage
from e2e.framework.installation import Operator
from e2e.lab import enter

FULL, QUICK = Size(1000, 5000), Size(100, 500)
ROWS = ("install", "one-more", "restart", "memory", "idle", "growth")
IDLE_SECONDS = 30
_FEWEST = 10


def measure_plain(size: Size) -> Install:
    print(f"Plain: {size}", file=sys.stderr)
    with new_stage(size.nodes) as stage:
        return _install(stage, stage.workloads.plain, size)


def measure_ours(size: Size, wanted: Collection[str]) -> Figures:
    """Every row needs the deployments installed, so that and the memory are always measured."""
    print(f"Ours: {size}", file=sys.stderr)
    with new_stage(size.nodes) as stage:
        operator = Operator(stage.lab)
        operator.start()
        gauges.wait_until_calm()
        before, started = gauges.cpu_seconds(), time.monotonic()
        install = _install(stage, stage.workloads.ours, size)
        settled = gauges.wait_until_reconciled(operator, size.deployments) - started
        used = (gauges.cpu_seconds() - before)[gauges.OPERATOR]
        figures = Figures(install, settled, used, gauges.writes(stage.lab), gauges.operator_peak_bytes())
        if "restart" in wanted or "memory" in wanted:
            figures.restart = rows.restart(stage, operator, size.deployments)
        if "idle" in wanted:
            figures.idle = rows.idle(stage, operator, IDLE_SECONDS)
        if "one-more" in wanted:
            gauges.wait_until_calm()
            figures.one_more = asyncio.run(rows.one_more(stage, size.deployments))
        figures.peak_bytes = max(figures.peak_bytes, gauges.operator_peak_bytes())
        return figures


def _install(stage: Stage, build: rows.Builder, size: Size) -> Install:
    install = asyncio.run(rows.install(stage, build, size.deployments))
    share = install.cpu_seconds.total() / install.seconds
    print(f"  installed in {install.seconds:.1f} s, on {share:.1f} cores", file=sys.stderr)
    return install


def read_arguments() -> tuple[Size, Collection[str]]:
    parser = argparse.ArgumentParser(description="Measure the operator at scale, beside plain Deployments.")
    parser.add_argument("--quick", action="store_true", help=str(QUICK))
    parser.add_argument("--deployments", type=int, help=f"default: {FULL.deployments}")
    parser.add_argument("--nodes", type=int, help=f"default: {FULL.nodes}")
    parser.add_argument("--row", action="append", choices=ROWS, help="may be repeated; default: all")
    options = parser.parse_args()
    wanted, default = options.row or ROWS, QUICK if options.quick else FULL
    size = Size(
        default.deployments if options.deployments is None else options.deployments,
        default.nodes if options.nodes is None else options.nodes,
    )
    if min(size) < _FEWEST:
        parser.error(f"--deployments and --nodes must be at least {_FEWEST}")
    for each in (size, *(size.corners if "growth" in wanted else ())):
        extra = 2 * rows.ONE_MORE_ROUNDS if each == size and "one-more" in wanted else 0
        if each.deployments + extra > 16 * (each.nodes // 5):  # Of five nodes, two fit, with 8 GPUs each.
            parser.error(f"there are too few GPUs for {each}")
    return size, wanted


def main() -> int:
    size, wanted = read_arguments()
    enter()
    plain: dict[Size, Install] = {}
    runs: dict[Size, Figures] = {}
    for each in (size, *(size.corners if "growth" in wanted else ())):
        if "install" in wanted:
            plain[each] = measure_plain(each)
        runs[each] = measure_ours(each, wanted if each == size else ())
    print("", *report.tables(runs, size, plain), "", sep="\n")
    print(f"{len(os.sched_getaffinity(0))} cores, five-minute load average {os.getloadavg()[1]:.1f}. {size}:")
    targets = dict(report.targets(runs, size, plain.get(size)))
    for target, met in targets.items():
        print(f"{'Met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    exit_with(main)
