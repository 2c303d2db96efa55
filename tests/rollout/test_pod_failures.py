import pytest

from vllm_fleet.cluster.pod_failures import pod_failure
from vllm_fleet.cluster.pods import read_pod


def failure(**container):
    return pod_failure("chat-1", {}, {}, [{"name": "vllm", **container}])


@pytest.mark.parametrize(
    ("container", "code"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, None),
        ({"state": {"running": {}}}, None),
        ({"state": {"terminated": {"exitCode": 0}}, "ready": True}, None),
        ({"state": {"waiting": {"reason": "ImagePullBackOff"}}}, "ImagePullFailed"),
        ({"state": {"waiting": {"reason": "CreateContainerError"}}}, "ContainerConfigError"),
        ({"lastState": {"terminated": {"exitCode": 0}}, "restartCount": 3}, "PodCrashed"),
        ({"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}, "OOMKilled"),
        ({"state": {"terminated": {"exitCode": 1, "message": "CUDA out of memory."}}}, "OutOfGPUMemory"),
        (
            {
                "state": {
                    "waiting": {"reason": "RunContainerError", "message": "unsatisfied condition: cuda>=13"}
                }
            },
            "DriverTooOld",
        ),
    ],
)
def test_a_containers_state_names_its_trouble(container, code):
    assert getattr(failure(**container), "code", None) == code


def test_an_evicted_pod_says_why():
    status = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on ephemeral-storage."}

    assert "low on ephemeral-storage" in pod_failure("chat-1", status, {}, []).message


def test_the_last_error_is_quoted_without_secrets():
    log = "INFO loading\nOSError: 401 for https://me:pw@hub/x?token=abc with Bearer xyz and hf_AbC123\nbye"

    message = failure(state={"terminated": {"exitCode": 1, "message": log}}).message

    assert (
        "OSError: 401 for https://[redacted]@hub/x?token=[redacted] with Bearer [redacted] and [redacted]"
        in message
    )


@pytest.mark.parametrize(
    ("state", "restarts", "crash_loops"),
    [("waiting", 2, True), ("waiting", 1, False), ("running", 5, False)],
)
def test_a_pod_crash_loops_only_while_one_container_is_down_yet_again(state, restarts, crash_loops):
    ended = {"terminated": {"exitCode": 255}}
    status = {
        "initContainerStatuses": [{"name": "init", "ready": True, "restartCount": 1}],
        "containerStatuses": [
            {"name": "vllm", "state": {state: {}}, "lastState": ended, "restartCount": restarts}
        ],
    }
    metadata = {"name": "a", "namespace": "ml", "uid": "1", "labels": {"vllmfleet.io/deployment": "chat"}}

    assert read_pod({"metadata": metadata, "spec": {}, "status": status}).crash_loops is crash_loops


@pytest.mark.parametrize(
    ("unready_since", "is_quoted"), [("2027-01-01T10:00:00Z", True), ("2027-01-01T10:09:00Z", False)]
)
def test_a_server_that_has_had_clients_is_not_quoted(unready_since, is_quoted):
    ended = {
        "exitCode": 1,
        "startedAt": "2027-01-01T10:00:00Z",
        "message": "ValueError: cannot parse my diary",
    }
    ready = {"Ready": {"lastTransitionTime": unready_since}}

    failure = pod_failure("chat", {}, ready, [{"name": "vllm", "state": {"terminated": ended}}])

    assert ("ValueError" in failure.message, "diary" in failure.message) == (True, is_quoted)
