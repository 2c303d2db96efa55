"""How often the analysis is wrong, over seeded simulations of the default rollout."""

import argparse
import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

from e2e.benchmarks.judge_cluster import Scenario
from e2e.benchmarks.judge_pod import Build
from e2e.benchmarks.judge_rollout import Case, Ending, Rollout
from e2e.benchmarks.judge_traffic import RARE_ADAPTER, SHAPES
from vllm_fleet.api.checks import Result

FIRST_SEED = 4000  # The analysis's constants were chosen on lower ones.
SCENARIOS = [Scenario(shape, by_gateway) for shape in SHAPES for by_gateway in (False, True)]
GOOD = (
    Case("equal", is_good=True),
    Case("speculates", Build(speculates=True), is_good=True),
    Case("noisy node", is_good=True, on_noisy_node=True),
)
FAILING_MOST = (
    Case("all 400", Build(fault="rejected", share=1)),
    Case("all hang", Build(fault="hang", share=1)),
)
SLOWER = Case("slower", Build(slowdown=1.5))
FAILING_FEW = (
    Case("5% 500", Build(fault="error", share=0.05)),
    Case("5% 400", Build(fault="rejected", share=0.05)),
    Case("5% cut", Build(fault="cut", share=0.05)),
    Case("5% empty", Build(fault="empty", share=0.05)),
    Case("5% hang", Build(fault="hang", share=0.05)),
)
ADAPTER = Case("adapter", Build(fault="error", share=1, model=RARE_ADAPTER))
BAD = (SLOWER, *FAILING_FEW, ADAPTER, *FAILING_MOST)
LATE = Case("late", Build(fault="error", share=0.3), once_promoted=True)
TO_CATCH = {
    "slower builds": (SLOWER,),
    "builds that fail 5 % of requests": FAILING_FEW,
    "other bad builds": (ADAPTER, *FAILING_MOST, LATE),
}


@dataclass(frozen=True)
class Row:
    scenario: Scenario
    endings: dict[Case, list[Ending]]

    def of(self, *cases: Case) -> list[Ending]:
        return [ending for case in cases for ending in self.endings[case]]

    def share(self, result: Result, *cases: Case) -> float:
        return statistics.fmean(ending.result is result for ending in self.of(*cases))

    def harmed(self, *cases: Case) -> float:
        """The median over the rollouts that were rolled back."""
        return statistics.median(
            [each.harmed for each in self.of(*cases) if each.result is Result.FAIL] or [math.nan]
        )

    def misses(self) -> Iterator[str]:
        if (share := self.share(Result.FAIL, *GOOD)) > 0.01:
            yield f"{share:.1%} of good builds were rolled back"
        if (share := 1 - self.share(Result.FAIL, *GOOD) - self.share(Result.PASS, *GOOD)) > 0.05:
            yield f"{share:.1%} of good builds were paused"
        for name, cases in TO_CATCH.items():
            if (share := self.share(Result.FAIL, *cases)) < 0.95:
                yield f"{share:.1%} of the {name} were caught"
        if any(ending.was_promoted for ending in self.of(*FAILING_MOST)):
            yield "a build that fails most requests was promoted"
        if harmed := self.harmed(*BAD):
            yield f"{harmed:g} clients were harmed at the median"


def measure(cases: Sequence[Case], seeds: range, scenario: Scenario, **settings: bool) -> Row:
    return Row(
        scenario,
        {case: [Rollout(scenario, case, seed, **settings).run() for seed in seeds] for case in cases},
    )


def _table(title: str, headings: Sequence[str], rows: Sequence[Row], cells: Sequence[Sequence[str]]) -> None:
    print(f"\n{title}")
    for name, line in zip(["", *(row.scenario.name for row in rows)], [headings, *cells], strict=True):
        print(
            f"{name:21}"
            + "".join(f"{cell:>{max(9, len(top) + 2)}}" for cell, top in zip(line, headings, strict=True))
        )
    sys.stdout.flush()


def _verdicts(source: str, rows: Sequence[Row]) -> None:
    headings = [*(f"{case.name}: back" for case in GOOD), "rolled back", "paused", "median minutes"]
    cells = [
        [
            *(f"{row.share(Result.FAIL, case):.1%}" for case in GOOD),
            f"{row.share(Result.FAIL, *GOOD):.1%}",
            f"{row.share(Result.INCONCLUSIVE, *GOOD) + row.share(Result.ERROR, *GOOD):.1%}",
            f"{statistics.median(each.minutes for each in row.of(*GOOD)):.0f}",
        ]
        for row in rows
    ]
    _table(f"Good builds, from {source}: {len(rows[0].of(*GOOD))} rollouts a row", headings, rows, cells)
    cases = (*BAD, LATE)
    cells = [
        [*(f"{row.share(Result.FAIL, case):.0%}" for case in cases), f"{row.share(Result.PASS, *cases):.1%}"]
        for row in rows
    ]
    title = f"Bad builds rolled back, from {source}: {len(rows[0].of(LATE))} rollouts a cell"
    _table(title, [*(case.name for case in cases), "left serving"], rows, cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=34, help="of each build in each row")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--jobs", type=int, help="processes. Default: one a core")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    fewer = seeds[: max(1, len(seeds) // 4)]
    with ProcessPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(partial(measure, (*GOOD, *BAD, LATE), seeds), SCENARIOS))
        _verdicts("the request log", rows)
        unshadowed = pool.map(partial(measure, BAD, fewer, shadow=False), SCENARIOS)
        cells = [
            [
                *(f"{row.harmed(case):g} ({other.harmed(case):g})" for case in BAD),
                f"{row.harmed(*BAD):g} ({other.harmed(*BAD):g})",
            ]
            for row, other in zip(rows, unshadowed, strict=True)
        ]
        title = f"Median clients harmed before the rollback (without shadow: {len(fewer)} rollouts a cell)"
        _table(title, [*(f"  {case.name}" for case in BAD), "  all builds"], rows, cells)
        for source, new_log in (("the old pods' metrics", True), ("the metrics alone", False)):
            run = partial(measure, (*GOOD, *BAD, LATE), fewer, old_log=False, new_log=new_log)
            _verdicts(source, list(pool.map(run, SCENARIOS)))
    misses = [f"Missed, {row.scenario.name}: {miss}" for row in rows for miss in row.misses()]
    print("", *misses or ["Every row meets the targets."], sep="\n")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
