from collections import Counter
from dataclasses import replace

import pytest

from e2e.benchmarks.scale.figures import Figures, Idle, Install, OneMore, Restart, Size
from e2e.benchmarks.scale.report import MEGABYTE, targets

FULL = Size(1000, 5000)


def install(seconds):
    return Install(seconds, Counter())


def missed(small_cpu_seconds=2, **changes):
    """Without changes, each target is just met."""
    run = Figures(
        install(150),
        settled_seconds=200,
        operator_cpu_seconds=21.9,
        peak_bytes=249 * MEGABYTE,
        one_more=OneMore(ours=[2, 2, 90], plain=[1, 1, 1]),
        restart=Restart(seconds=30, kubectl_seconds=10, writes=0),
        idle=Idle(updates_per_second=49, writes=0, reconciles=0, core_share=0.099),
    )
    small = Figures(install(15), 20, small_cpu_seconds)
    runs = {FULL: replace(run, **changes), FULL.corners[0]: small}
    return [target for target, met in targets(runs, FULL, install(100)) if not met]


def test_figures_at_their_limits_pass():
    assert missed() == []


@pytest.mark.parametrize(
    ("changes", "target"),
    [
        ({"install": install(151)}, "install, over plain"),
        ({"one_more": OneMore([2.1], [1])}, "one more"),
        ({"restart": Restart(31, 10, 0)}, "kubectl"),
        ({"restart": Restart(30, 10, 1)}, "restart: 1 writes"),
        ({"peak_bytes": 250 * MEGABYTE}, "peak memory"),
        ({"idle": Idle(40, 0, 0, 0)}, "node updates"),
        ({"idle": Idle(50, 1, 0, 0)}, "idle: 1 writes"),
        ({"idle": Idle(50, 0, 1, 0)}, "1 reconciles"),
        ({"idle": Idle(50, 0, 0, 0.1)}, "of a core"),
        ({"small_cpu_seconds": 1.9}, "19.0 ms to 21.9 ms"),
    ],
)
def test_each_target_can_be_missed_alone(changes, target):
    [found] = missed(**changes)
    assert target in found
