"""A sidecar that exits while vLLM is absent is no fault of a build."""

import pytest

from tests.cluster.deployment import serving
from tests.cluster.objects import name_of

PROXY = {"spec": {"containers": [{"name": "proxy", "image": "proxy"}]}}
LOADING = {"ready": False, "state": {"running": {}}}
LOADED = {"ready": True, "state": {"running": {}}}
HELD_UP = {"ready": False, "state": {"waiting": {"reason": "PodInitializing"}}}


def with_new_pod(cluster, template=PROXY):
    """The kubelet leaves the status of that pod to the test."""
    chat = serving(cluster, {"a1": 8}, replicas=1, rollout={"steps": [], "progressDeadline": "10m"})
    chat.edit(image="stuck", podTemplate=template)
    [pod] = chat.run().pods("stuck")
    return chat, pod


def report(cluster, pod, vllm, reason="Error", unready_since=None):
    """The sidecar is down for the third time."""
    sidecar = {
        "name": "proxy",
        "ready": False,
        "restartCount": 2,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "reason": reason}},
    }
    status = {
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": unready_since}],
        "initContainerStatuses": [sidecar],
        "containerStatuses": [{"name": "vllm", **vllm}],
    }
    cluster.api.patch("Pod", pod.name, pod.namespace, {"status": status})


def test_it_may_exit_while_the_model_loads_and_until_its_next_start(cluster):
    chat, pod = with_new_pod(cluster)

    for vllm in (LOADING, LOADED):
        report(cluster, pod, vllm)
        assert chat.run(100).status.phase == "Progressing"

    assert "proxy exited" in chat.until_phase("RolledBack", "ProgressDeadlineExceeded").status.message


def test_it_counts_once_the_pod_has_been_ready(cluster):
    chat, pod = with_new_pod(cluster)
    running = LOADED | {"state": {"running": {"startedAt": cluster.api.timestamp()}}}

    report(cluster, pod, running, unready_since=cluster.api.timestamp(after=60))

    assert chat.run().status.reason == "PodCrashed"


def test_it_counts_if_it_was_killed(cluster):
    chat, pod = with_new_pod(cluster)

    report(cluster, pod, LOADING, "OOMKilled")

    assert chat.run().status.phase == "RolledBack"


@pytest.mark.parametrize("is_restarted", [False, True])
def test_one_that_keeps_vllm_from_starting_is_started_beside_it(cluster, is_restarted):
    chat, pod = with_new_pod(cluster)

    report(cluster, pod, HELD_UP)
    if is_restarted:
        cluster.is_fatal = lambda _: True

    [replacement] = map(chat.manifest_of, chat.run(30).pods("stuck"))
    assert (chat.status.phase, name_of(replacement) != pod.name) == ("Progressing", True)
    assert [each["name"] for each in replacement["spec"]["containers"]] == ["vllm", "proxy"]


def test_the_users_own_init_container_stays_where_it_is(cluster):
    chat, pod = with_new_pod(cluster, {"spec": {"initContainers": PROXY["spec"]["containers"]}})

    report(cluster, pod, HELD_UP)

    assert chat.run().status.reason == "PodCrashed"
