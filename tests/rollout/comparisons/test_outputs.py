import math

import pytest

from vllm_fleet.rollout.comparisons import outputs
from vllm_fleet.rollout.comparisons.outputs import OUTPUTS, Choice, Noise, Tolerance


def moved(by):
    """In both directions, so that a signed mean would see nothing."""
    return outputs.between_choices([(Choice(7, -4), Choice(7, -4 + by * sign)) for sign in (1, -1)])


def result_of(difference):
    return outputs.judge(OUTPUTS, difference, Noise(), Tolerance()).result


@pytest.mark.parametrize(
    ("noise", "difference", "tolerance", "result"),
    [
        (0, 0, Tolerance(), "Pass"),
        (0, 0.026, Tolerance(), "Pass"),
        (0, 0.25, Tolerance(), "Inconclusive"),
        (0.2, 0.25, Tolerance(), "Pass"),
        (0, 0.25, Tolerance(requantized=True), "Warn"),
        (0, 2, Tolerance(requantized=True), "Fail"),
        (0, 0.026, Tolerance(max_logprob_difference=0.01), "Fail"),
        (0, 0.9, Tolerance(max_logprob_difference=1), "Pass"),
        (3, 3, Tolerance(), "Inconclusive"),
    ],
)
def test_token_scores(noise, difference, tolerance, result):
    check = outputs.judge(OUTPUTS, moved(difference), Noise(noise), tolerance)
    assert (check.result, check.stable, check.target) == (
        result,
        f"{noise:.3f} nats",
        f"{difference:.3f} nats",
    )


@pytest.mark.parametrize(
    ("vector", "result"),
    [
        ([0.61, 0.79], "Pass"),
        ([0.8, -0.6], "Fail"),
        ([6, 8], "Fail"),
        ([0, 0], "Fail"),
    ],
)
def test_an_embedding_must_keep_its_direction_and_length(vector, result):
    assert result_of(outputs.between_vectors([[0.6, 0.8]], [vector])) == result


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        (0.5, 0.51, "Pass"),
        (0.0001, 0.01, "Fail"),
        (0.9998, 1.0, "Pass"),
        (-8.0, -8.1, "Pass"),
        (-8.0, 0.1, "Fail"),
    ],
)
def test_scores_are_compared_as_log_odds(old, new, result):
    assert result_of(outputs.between_predictions([[old]], [[new]])) == result


def test_a_result_must_keep_its_size():
    assert outputs.reshaped([384, 384], [384, 384]) is None
    assert outputs.reshaped([384, 384], [384, 768]).result == "Fail"


@pytest.mark.parametrize(("chance", "distance"), [(0.4, 0), (0.5, 0), (0.9, math.log(9))])
def test_another_token_counts_little_at_a_tie_and_much_if_both_builds_are_sure(chance, distance):
    pair = Choice(1, math.log(chance)), Choice(2, math.log(chance))
    assert outputs.between_choices([pair]).distance == pytest.approx(distance, abs=1e-9)


@pytest.mark.parametrize(
    ("logprob", "others", "result"),
    [(None, 1, "Pass"), (None, 3, "Inconclusive"), (None, 6, "Fail"), (-2, 3, "Pass"), (-2, 6, "Fail")],
)
def test_the_tokens_decide_without_logprobs_or_if_many_are_others(logprob, others, result):
    pairs = [(Choice(0, logprob), Choice(int(at < others), logprob)) for at in range(10)]
    assert result_of(outputs.between_choices(pairs)) == result
