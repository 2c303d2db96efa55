import pytest

from e2e.benchmarks.judge import BAD, GOOD, SCENARIOS
from e2e.benchmarks.judge_rollout import Rollout
from vllm_fleet.api.checks import Result

(BURSTY,) = (scenario for scenario in SCENARIOS if scenario.name == "bursty, Gateway")


@pytest.mark.parametrize("case", [*GOOD, *BAD], ids=lambda case: case.name)
def test_a_simulated_rollout_under_bursts(case):
    ending = Rollout(BURSTY, case, seed=2000).run()
    assert ending.result is (Result.PASS if case.is_good else Result.FAIL), ending.message
