import pytest
from pydantic import ValidationError

from tests.manifests.samples import spec
from vllm_fleet.api.base import seconds
from vllm_fleet.api.validation import describe


@pytest.mark.parametrize(("duration", "expected"), [("1h30m", 5400), ("2.5s", 2.5), ("1m500ms", 60.5)])
def test_durations(duration, expected):
    assert seconds(duration) == expected


def test_fields_of_a_newer_release_are_ignored():
    assert spec(future=1, gpus={"future": 1}) == spec()


def test_unicode_spaces_pass_as_they_do_on_the_api_server():
    assert spec(model={"name": "model\u00a0"}).model.name == "model\u00a0"


def test_errors_name_each_field_once_and_quote_no_value():
    with pytest.raises(ValidationError) as error:
        spec(env=[{"name": "secret="}], sharedMemory="secret", startupTimeout="secret")
    problems = describe(error.value)
    paths = [problem.partition(":")[0] for problem in problems.split("; ")]
    assert paths == ["env[0].name", "sharedMemory", "startupTimeout"]
    assert "secret" not in problems
