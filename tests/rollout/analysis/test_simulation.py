from e2e.benchmarks.judge import FIRST_SEED, combined, fixed_rule_failed, measure
from e2e.benchmarks.judge_rollout import SCENARIOS


def test_the_judge_meets_its_targets_where_fixed_thresholds_do_not():
    figures = combined(measure(scenario, range(FIRST_SEED, FIRST_SEED + 4)) for scenario in SCENARIOS)
    assert figures.missed_targets == []
    assert fixed_rule_failed(figures.equal) > 0.25
