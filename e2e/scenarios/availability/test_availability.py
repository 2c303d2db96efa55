"""Whatever happens to the operator or the API server, a rollout finishes and no request is lost."""

import re
import time
from contextlib import contextmanager
from itertools import groupby
from urllib.request import urlopen

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.installation import answers_ok
from e2e.framework.lossless import lossless
from e2e.framework.replicas import running_replicas
from e2e.framework.rollouts import NEW, OLD, PAUSE, SMOKE, answers, outcome, wait_for_only
from e2e.lab import wait_for

pytestmark = pytest.mark.slow

PROPAGATION = 5
OUTAGE_SECONDS = 120


@pytest.fixture
def replicas(lab, installation):
    installation.stop()
    with running_replicas(lab) as replicas:
        yield replicas
    logs = "\n".join(each.log for each in replicas.all)
    print(logs)  # pytest shows it when the test fails.
    assert "Traceback" not in logs
    assert_only_the_holder_wrote(replicas)


@pytest.fixture
def chat(lab, namespace, replicas):
    return Deployment(lab, namespace)


@pytest.fixture
def rolling_out(lab, chat, old_image, image):
    """A context under load, entered as a rollout begins. The block must promote it past its pause."""

    @contextmanager
    def run(what):
        lab.add_node("old", "h100-r575", driver="575.57.08")
        lab.add_node("new", "h100-r580")
        chat.apply(
            old_image.reference,
            replicas=2,
            placement={"pools": ["h100-r575"]},
            drain={"propagation": f"{PROPAGATION}s", "timeout": "10m"},
            rollout={"steps": [SMOKE, {"weight": 50}, PAUSE], "keepPrevious": "1s"},
        )
        chat.wait_phase("Healthy")
        assert chat.ask()
        with lossless(chat.url, what, propagation=PROPAGATION) as load:
            chat.edit(image=image.reference, placement={"pools": ["h100-r580"]})
            chat.wait_status("to begin", lambda status: status.get("target"))
            yield load
            stable = chat.wait_phase("Healthy", timeout=240)["stable"]
            wait_for_only(chat, stable, 2)
        assert stable["digest"] == image.digest
        assert answers(load.counts).keys() == {OLD, NEW}

    return run


def promote(chat):
    outcome(chat, "Paused", "PauseStep")
    chat.cli("promote")


def wait_for_kube_proxy(chat, load):
    """After an outage its watches back off for up to a minute, and it would miss the old pods' end."""
    outcome(chat, "Paused", "PauseStep")
    load.wait_until(lambda counts: NEW in answers(counts), timeout=120)


def assert_only_the_holder_wrote(replicas):
    """Each write comes from the process that last took or renewed the Lease."""
    holder, checked = None, 0
    for token, event in replicas.writes():
        if event["objectRef"]["resource"] == "leases":
            holder = token if event["responseStatus"]["code"] < 300 else holder
        else:
            assert token == holder, event
            checked += 1
    assert checked


def recent_writers(replicas, since):
    return [token for token, _ in groupby(token for token, _ in replicas.writes()[since:])]


def known_deployments(replica):
    """Only the leader reports any."""
    with urlopen(f"http://127.0.0.1:{replica.port}/metrics", timeout=30) as reply:
        return set(re.findall(r'deployment="([^"]+)"', reply.read().decode()))


def is_alive(replica):
    return replica.running and answers_ok("127.0.0.1", replica.port, "/healthz")


def test_the_leader_is_killed_again_and_again(replicas, chat, rolling_out):
    def kill_the_leader():
        leader, standby = replicas.roles()
        leader.kill()
        wait_for("the standby to lead", lambda: replicas.leads(standby))
        leader.start()

    with rolling_out("repeated kill -9"):
        kill_the_leader()
        outcome(chat, "Paused", "PauseStep")
        kill_the_leader()
        chat.cli("promote")
        kill_the_leader()


def test_a_leader_that_is_told_to_stop_hands_over(replicas, chat, rolling_out):
    with rolling_out("clean stop"):
        leader, standby = replicas.roles()
        assert "Leading" not in standby.log
        leader.stop()
        assert leader.process.returncode == 0
        assert "Released the Lease" in leader.log
        promote(chat)


def test_the_api_server_is_down_for_two_minutes(lab, replicas, chat, rolling_out):
    with rolling_out("API server outage") as load:
        leader, standby = replicas.roles()
        with lab.api_server_down():
            end = time.monotonic() + OUTAGE_SECONDS
            wait_for("the leader to step down", lambda: "Stepping down" in leader.log)
            standby.kill()
            standby.revive()
            assert not answers_ok("127.0.0.1", standby.port, "/readyz")

            def is_over():
                assert is_alive(leader)
                assert is_alive(standby)
                return time.monotonic() > end

            wait_for("the outage to end", is_over, timeout=2 * OUTAGE_SECONDS)
        wait_for_kube_proxy(chat, load)
        promote(chat)
    assert all(map(is_alive, replicas.all))


def test_a_node_and_a_deployment_are_deleted_while_the_watches_expire(
    lab, namespace, replicas, chat, old_image, rolling_out
):
    def pools():
        return {pool["name"] for pool in chat.status["pools"]}

    def wait_to_know(*names):
        """Each kind is listed again in its own time, and on a busy machine the Lease may lapse."""
        wait_for(f"the leader to know {names}", lambda: set(names) in map(known_deployments, replicas.all))

    lab.add_node("lost", "h100-spare", gpus=1)
    # It starts no pod, so only the operator's memory could keep it.
    gone = Deployment(lab, namespace, "gone").apply(old_image.reference, replicas=0)
    with rolling_out("expired watches") as load:
        first, second = replicas.all
        assert "h100-spare" in pools()
        wait_to_know(chat.name, gone.name)
        with first.process.frozen(), second.process.frozen():
            with lab.api_server_down():  # Or the deletions would wait in their sockets.
                pass
            lab.remove_node("lost")
            lab.api.delete("VLLMDeployment", gone.name, namespace)
            with lab.api_server_down():
                pass
        wait_for("the lost pool to leave the status", lambda: "h100-spare" not in pools())
        wait_to_know(chat.name)
        wait_for_kube_proxy(chat, load)
        promote(chat)
    assert all(map(is_alive, replicas.all))


def test_a_frozen_leader_wakes_and_writes_nothing(replicas, chat, rolling_out):
    with rolling_out("frozen leader"):
        leader, standby = replicas.roles()
        with leader.process.frozen():
            wait_for("the standby to lead", lambda: replicas.leads(standby))
            outcome(chat, "Paused", "PauseStep")  # So the frozen one has much to catch up on, and to undo.
            before = len(replicas.writes())
        wait_for("it to step down", lambda: "Stepping down" in leader.log)
        promote(chat)
    assert len(recent_writers(replicas, before)) == 1
    assert replicas.leads(standby)
    assert is_alive(leader)
