import pytest

from vllm_fleet.cluster.devices import devices_held

GPU = "nvidia.com/gpu"


def container(gpus, **fields):
    return {"resources": {"limits": {GPU: str(gpus), "cpu": "4"}}, **fields}


def sidecar(gpus):
    return container(gpus, restartPolicy="Always")


@pytest.mark.parametrize(
    ("init", "main", "held"),
    [
        ([], [container(1), container(2), {}], 3),
        ([container(4), container(3)], [container(1)], 4),
        ([sidecar(1)], [container(2)], 3),
        ([sidecar(1), container(4)], [container(1)], 5),
        ([container(4), sidecar(1)], [container(1)], 4),
    ],
)
def test_a_pod_holds_the_most_that_it_ever_needs_at_once(init, main, held):
    assert devices_held({"spec": {"initContainers": init, "containers": main}}) == {GPU: held}


@pytest.mark.parametrize(("phase", "held"), [("Running", {GPU: 1}), ("Succeeded", {}), ("Failed", {})])
def test_a_terminating_pod_holds_its_devices_until_it_has_finished(phase, held):
    pod = {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"containers": [container(1)]}}
    assert devices_held(pod | {"status": {"phase": phase}}) == held


def test_only_extended_resources_that_are_asked_for_count():
    resources = {
        "requests": {"memory": "1Gi", GPU: 0, "example.com/nic": 2},
        "limits": {"example.com/nic": 2},
    }
    assert devices_held({"spec": {"containers": [{"resources": resources}]}}) == {"example.com/nic": 2}
