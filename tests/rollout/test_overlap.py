"""A load balancer takes `propagation` to start using a pod, so those that it replaces stay that long."""

import pytest

from tests.cluster.deployment import STEPS, serving
from tests.cluster.objects import name_of, serves
from tests.rollout.test_gateway import GATEWAY

PROPAGATION = 15


class LoadBalancer:
    """Drops a pod at once, and uses a new one only after `propagation`. Make it while nothing changes."""

    def __init__(self, cluster, chat):
        self._chat, self._now = chat, cluster.loop.unix_time
        self._since = {name_of(pod): 0 for pod in chat.children("Pod") if serves(pod)}
        self.fewest = len(self._since)
        cluster.on_change.append(self._look)

    def _look(self):
        now, pods = self._now(), filter(serves, self._chat.children("Pod"))
        self._since = {name_of(pod): self._since.get(name_of(pod), now) for pod in pods}
        # A kubelet's times are whole seconds.
        self.fewest = min(self.fewest, sum(now - since >= PROPAGATION - 1 for since in self._since.values()))


def promoted(cluster):
    chat = serving(cluster, {"a1": 8}, rollout={"steps": []})
    chat.edit(image="new")
    return chat.run().until_phase("Healthy")


@pytest.mark.parametrize(
    ("gpus", "spec"),
    [
        (8, {"rollout": {"steps": []}}),
        (8, {"rollout": {"steps": [], "keepPrevious": "0s"}}),
        (8, {"rollout": {"steps": []}, "traffic": GATEWAY}),
        (8, {"rollout": {"steps": STEPS[:-1]}}),
        (5, {"rollout": {"steps": []}}),
        (2, {"rollout": {"steps": [], "allowDowntime": True}, "replicas": 1}),
    ],
)
def test_a_rollout_never_leaves_the_load_balancer_short(cluster, gpus, spec):
    chat = serving(cluster, {"a1": gpus}, **spec)
    balancer, replicas = LoadBalancer(cluster, chat), chat.spec.replicas

    chat.edit(image="new")

    assert chat.run().until_phase("Healthy").serving == {"new": replicas}
    assert balancer.fewest == replicas


@pytest.mark.parametrize("go_back", [lambda chat: chat.command("abort"), lambda chat: chat.edit(image="old")])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_warm_pods_come_first_and_the_others_go_after_propagation(cluster, go_back, is_restarted):
    chat = promoted(cluster)
    balancer = LoadBalancer(cluster, chat)

    go_back(chat)
    assert chat.run().serving == {"old": 4, "new": 4}
    if is_restarted:
        cluster.stop_operator()
        chat.run(5)
        cluster.start_operator()

    assert chat.run(PROPAGATION - 5 * is_restarted - 2).serving == {"old": 4}
    assert balancer.fewest == 4


def test_the_wait_counts_from_the_label_and_not_from_the_decision(cluster):
    chat = promoted(cluster)
    balancer = LoadBalancer(cluster, chat)

    chat.edit(image="old")
    cluster.stop_operator_when(lambda: chat.serving.get("old") == 1)
    chat.run(60)
    cluster.start_operator()

    assert (chat.run(PROPAGATION + 5).serving, balancer.fewest) == ({"old": 4}, 4)


def test_pods_that_cannot_answer_do_not_wait(cluster):
    chat = promoted(cluster)

    for pod in chat.pods("new"):
        chat.crash(pod)

    assert (chat.run().serving, chat.pods("new")) == ({"old": 4}, [])


def test_a_failed_build_keeps_only_what_makes_up_half_of_the_replicas(cluster):
    chat = promoted(cluster)

    for pod in chat.pods("new")[:2]:
        chat.crash(pod)

    assert (chat.run().status.phase, chat.serving) == ("RolledBack", {"old": 4, "new": 2})
    assert chat.run(PROPAGATION).serving == {"old": 4}


def test_a_failed_canary_leaves_at_once_if_half_of_the_replicas_carry_on(cluster):
    chat = serving(cluster, {"a1": 8})
    chat.edit(image="new")
    chat.until_step(4).settle()

    chat.crash(chat.pods("new")[0])

    assert (chat.until_phase("RolledBack").serving, chat.pods("new")) == ({"old": 4}, [])


def test_a_scale_down_does_not_wait(cluster):
    chat = promoted(cluster)

    chat.edit(replicas=1)

    assert chat.run().serving == {"new": 1}
