import math
import random

import pytest

from vllm_fleet.rollout.analysis.confidence import Share, any_look


def test_a_rate_exactly_at_the_limit_seldom_fails_however_often_it_is_looked_at():
    rng = random.Random(1)

    def alarms():
        total, sure, one_look = 0, False, False
        for bad in range(1, 200):  # Looking just after each failure is as bad as looking always.
            total += math.ceil(math.log(1 - rng.random()) / math.log(0.99))
            sure |= Share(bad, total).surely_above(0.01)
            one_look |= Share(bad, total).likely_above(0.01)
        return sure, one_look

    sure, one_look = map(sum, zip(*(alarms() for _ in range(500)), strict=True))
    assert sure <= 5
    assert one_look > 100


def test_a_running_mean_seldom_leaves_its_bound():
    rng = random.Random(1)
    bounds = [any_look(n, 0.01) * math.sqrt(n) for n in range(1, 1000)]

    def strays():
        total = 0
        return any((total := total + rng.gauss()) > bound for bound in bounds)

    assert sum(strays() for _ in range(500)) <= 10


def test_the_extreme_limits():
    assert Share(1, 1000).surely_above(0)
    assert not Share(0, 1000).surely_above(0)
    assert not Share(1000, 1000).surely_above(1)
    assert Share(1000, 1000).likely_below(1.04)


@pytest.mark.parametrize(("bad", "chance"), [(4, 1 / 70), (3, 17 / 70), (0, 1)])
def test_the_exact_chance_of_four_bad_ones_among_eight(bad, chance):
    assert Share(bad, 4).chance_beside(Share(4 - bad, 4)) == pytest.approx(chance)
