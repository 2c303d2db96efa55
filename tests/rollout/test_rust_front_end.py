"""A revision that gets vLLM's Rust front end from where the operator cannot see."""

from tests.cluster.deployment import Deployment, serving
from tests.cluster.scripted_kubelet import REFUSES_MIDDLEWARE


def logs(chat, image=None):
    return [pod.has_request_log for pod in chat.pods(image)]


def test_a_first_install_starts_with_more_pods_than_logs_are_read(cluster):
    cluster.add_nodes({"a1": 8, "a2": 8})
    cluster.kubelet.use_rust_front_end("old")

    chat = Deployment(cluster, replicas=12).until_phase("Healthy").settle()

    assert logs(chat) == [False] * 12


def test_it_is_learned_once_for_a_revision_and_not_passed_on(cluster):
    chat = serving(cluster, {"a1": 8}, rollout={"steps": []})
    cluster.kubelet.use_rust_front_end("new")

    chat.edit(image="new")
    assert chat.until_phase("Healthy").serving == {"new": 4}

    cluster.api.delete("ControllerRevision", f"chat-{chat.status.stable.revision}", chat.namespace)
    chat.edit(replicas=5)
    assert logs(chat.run(), "new") == [False] * 5

    chat.edit(image="next")
    assert logs(chat.until_phase("Healthy"), "next") == [True] * 5


def test_of_a_revision_that_serves_only_the_pod_that_crashed_is_replaced(cluster):
    chat = serving(cluster, {"a1": 4})
    crashed, *others = chat.pods()
    cluster.excuse_loss_of([chat.manifest_of(crashed)], noticed_within=60)

    cluster.kubelet.use_rust_front_end("old")
    cluster.kubelet.restart(chat.manifest_of(crashed), REFUSES_MIDDLEWARE)

    assert chat.settle().serving == {"old": 4}
    assert [pod.name for pod in chat.pods() if pod.has_request_log] == [pod.name for pod in others]


def test_a_build_that_is_refused_another_argument_gets_one_more_try_and_is_rolled_back(cluster):
    chat = serving(cluster, {"a1": 8})
    cluster.kubelet.crash_log = REFUSES_MIDDLEWARE.replace("middleware", "tokenizer")

    chat.edit(image="crash")

    assert chat.until_phase("RolledBack", "UnsupportedByRustFrontEnd").serving == {"old": 4}


def test_its_crashes_do_not_use_up_the_deadline_while_the_operator_is_down(cluster):
    chat = serving(cluster, {"a": 8}, rollout={"steps": []})
    cluster.kubelet.use_rust_front_end("new")
    chat.edit(image="new")
    chat.until(lambda: chat.pods("new"))

    cluster.stop_operator()
    cluster.run(3000)
    cluster.start_operator()

    assert (chat.run(600).serving, chat.status.rollbacks) == ({"new": 4}, None)
