from collections import Counter
from dataclasses import replace

import pytest

from e2e.benchmarks.rollout import delays, report
from e2e.benchmarks.rollout.delays import Cause
from e2e.benchmarks.rollout.timeline import WatchEvent
from e2e.framework.load import Counts

STEPS = [{"weight": 50}, {"pause": {"duration": "2s"}}, {"pause": {}}]


def rollout(at, step, began=0, command="earlier"):
    status = {"revision": "new", "step": step, "steps": 3, "stepStartedAt": f"1970-01-01T00:00:{began:02}Z"}
    obj = {
        "metadata": {"annotations": {"vllmfleet.io/command": command}},
        "spec": {"replicas": 4, "rollout": {"steps": STEPS}},
        "status": {"rollout": status},
    }
    return WatchEvent(at, obj)


def ready_pod(at, uid, revision):
    metadata = {"uid": uid, "labels": {"vllmfleet.io/revision": revision, "pod-template-hash": revision}}
    return WatchEvent(
        at, {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    )


def replica_set(at, name, replicas):
    return WatchEvent(at, {"metadata": {"name": name}, "spec": {"replicas": replicas}})


PODS = [
    ready_pod(0, "a", "old"),
    ready_pod(3, "b", "new"),
    ready_pod(4, "b", "new"),
    ready_pod(5, "c", "new"),
]


def test_each_step_is_timed_from_what_made_it_due():
    seen = [
        rollout(1, 0),
        rollout(5.25, 1, began=5),
        rollout(7.5, 2),
        rollout(9, 2, command="promote"),
        rollout(9.75, 3, command="promote"),
    ]

    assert delays.of_operator(seen, PODS) == {Cause.POD: [0.25], Cause.TIMER: [0.5], Cause.COMMAND: [0.75]}


def test_the_deployment_controller_is_timed_from_each_ready_pod_to_a_scale_down():
    seen = [
        replica_set(0, "old", 2),
        replica_set(1, "new", 1),
        replica_set(3.25, "old", 1),
        replica_set(3.5, "old", 1),
        replica_set(5.5, "old", 0),
    ]

    assert delays.of_deployment_controller(seen, PODS) == [0.25, 0.5]


@pytest.mark.parametrize(
    "change",
    [
        {"fleet": Counts(sent=2000, whole=1999, causes=Counter(["HTTP 500"]))},
        {"fleet": Counts(sent=1999, whole=1999)},
        {"operator": {Cause.POD: [1.0] * 30}},
        {"operator": {Cause.POD: [0.1] * 29}},
    ],
)
def test_a_loss_a_slow_operator_or_too_little_data_misses_a_target(change):
    good = report.Figures(Counts(sent=2000, whole=2000), {}, {Cause.POD: [0.1] * 30}, [0.01])

    assert all(report.targets(good).values())
    assert not all(report.targets(replace(good, **change)).values())
