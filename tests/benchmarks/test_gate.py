import pytest

from e2e.benchmarks.gate.figures import Label, Race, Samples
from e2e.benchmarks.gate.report import targets


def race(nodes, ours=1.2, tail=1.2, machine=1.0, unmutated=0):
    """Four rounds of 50 pods, in which ours wavers by 1 %."""
    theirs = [[machine] * 50] * 4
    rounds = [[ours * machine * waver] * 49 + [tail * machine] for waver in (0.99, 1.01, 0.99, 1.01)]
    samples = {Label.DO_NOTHING: Samples(theirs), Label.OURS: Samples(rounds, mutated=200 - unmutated)}
    return Race(nodes, clients=1, samples=samples)


def missed(small, large):
    return [target for target, met in targets([small], [large]).items() if not met]


def test_neither_noise_nor_a_machine_that_slows_down_is_a_miss():
    assert missed(race(50), race(5000, ours=1.21, machine=3)) == []


@pytest.mark.parametrize(
    ("small", "large", "target"),
    [
        (race(50, ours=1.3), race(5000, ours=1.3), "median ratio"),
        (race(50), race(5000, tail=1.6), "p99 ratio"),
        (race(50, ours=1.1), race(5000), "no slower than with 50"),
        (race(50), race(5000, unmutated=1), "every pod mutated"),
    ],
)
def test_each_target_can_be_missed(small, large, target):
    (only,) = missed(small, large)
    assert target in only
