import pytest

from vllm_fleet.manifests.merge import matches


@pytest.mark.parametrize(
    ("live", "wanted"),
    [
        ({"a": 1, "defaulted": 2}, {"a": 1}),
        ({}, {"readOnly": False, "value": "", "tolerations": []}),
        ({"limits": {"cpu": "500m", "memory": "1Gi"}}, {"limits": {"cpu": "0.5", "memory": "1024Mi"}}),
        ({"sizeLimit": "2Mi"}, {"sizeLimit": "2048Ki"}),
        ({"requests": {"memory": "1G"}}, {"requests": {"memory": "1e9"}}),
    ],
)
def test_what_the_api_server_does_to_an_object_is_not_drift(live, wanted):
    assert matches(live, wanted)


@pytest.mark.parametrize(
    ("live", "wanted"),
    [
        ({"replicas": 2}, {"replicas": 0}),
        ({}, {"enableServiceLinks": False}),
        ({"args": ["a", "b"]}, {"args": ["a"]}),
        ({"args": ["1k"]}, {"args": ["1000"]}),
        ({"limits": {"memory": "1G"}}, {"limits": {"memory": "1Gi"}}),
        ({"selector": {"ours": "1", "theirs": "2"}}, {"selector": {"ours": "1"}}),
    ],
)
def test_anything_else_is(live, wanted):
    assert not matches(live, wanted)
