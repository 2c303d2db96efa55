"""Other GPU models run other kernels, so a new build is verified on each before clients meet it there."""

import pytest

from tests.cluster.deployment import serving
from tests.cluster.objects import is_ready, selects
from tests.rollout.test_drains import GATEWAY
from vllm_fleet.api.checks import Check, Result

ROUTERS = pytest.mark.parametrize("traffic", [{}, GATEWAY], ids=["Service", "Gateway"])


class H200s:
    """Nodes of a second GPU model, on which `verify` gives `result`."""

    def __init__(self, cluster, result, *, is_cure=False):
        self._cluster, self.result, self._is_cure = cluster, result, is_cure
        self.tested = []
        self.had_clients_before = None
        """How many verifications had ended when a client could first reach one."""
        cluster.hardware["b"] = {"card": "H200"}
        cluster.verify = self._verify
        cluster.on_change.append(self._look)

    def _verify(self, pod):
        self.tested.append(node := pod["spec"]["nodeName"])
        if node.startswith("b"):
            return Check(name="outputs", result=self.result, node=node)
        return Check(name="outputs", result=Result.PASS, is_cure=self._is_cure or None)

    def _look(self):
        api = self._cluster.api
        routes = (each.get("status", {}).get("route", {}) for each in api.list("VLLMDeployment"))
        names = ["chat", *(f"chat-{revision}" for route in routes for revision in route.get("weights", ()))]
        services = filter(None, (api.get("Service", name, "default") for name in names))
        pods = [pod for pod in api.list("Pod") if is_ready(pod) and pod["spec"]["nodeName"].startswith("b")]
        if self.had_clients_before is None and any(selects(each, pod) for each in services for pod in pods):
            self.had_clients_before = len(self.tested)


def promoted(cluster, nodes, **spec):
    chat = serving(cluster, nodes, rollout={"steps": [{"verify": {}}]}, **{"replicas": 1} | spec)
    chat.edit(image="new")
    return chat.until(lambda: chat.status.promotion).settle()


def restart_on_h200(cluster, chat):
    """As after a request that has killed it."""
    [pod] = [pod for pod in chat.pods("new") if pod.node.startswith("b")]
    cluster.kubelet.fail_probe(chat.manifest_of(pod), 100)
    return chat.run()


def onto_both_models(cluster, traffic):
    steps = [{"verify": {}}, {"weight": 50}]
    chat = serving(cluster, {"a1": 3}, replicas=2, rollout={"steps": steps}, traffic=traffic)
    chat.edit(image="new")
    chat.until(lambda: chat.pods("new") and chat.pods("new")[0].node)
    cluster.add_nodes({"b1": 4})
    return chat.run(400)


def scaled_up_after_promotion(cluster, traffic):
    chat = promoted(cluster, {"a1": 2}, traffic=traffic)
    cluster.add_nodes({"b1": 1, "b2": 1, "b3": 1})
    chat.edit(replicas=2)
    return chat.run(600)


@ROUTERS
@pytest.mark.parametrize("arrive", [onto_both_models, scaled_up_after_promotion])
def test_a_pod_on_another_gpu_model_serves_once_it_has_passed(cluster, arrive, traffic):
    h200s = H200s(cluster, Result.PASS)

    chat = arrive(cluster, traffic)

    assert (chat.status.phase, chat.serving) == ("Healthy", {"new": 2})
    assert (len(h200s.tested), h200s.had_clients_before) == (2, 2)


@ROUTERS
@pytest.mark.parametrize("arrive", [onto_both_models, scaled_up_after_promotion])
def test_a_doubt_on_another_gpu_model_waits_for_a_person(cluster, arrive, traffic):
    h200s = H200s(cluster, Result.INCONCLUSIVE)

    chat = arrive(cluster, traffic).run(2000)

    assert (chat.status.phase, chat.status.reason) == ("Paused", "VerificationInconclusive")
    assert "`promote`" in chat.status.message
    assert h200s.had_clients_before is None
    chat.command("promote")
    assert chat.until_phase("Healthy").settle().serving == {"new": 2}


@ROUTERS
@pytest.mark.parametrize(("is_cure", "left"), [(False, {"old": 2}), (True, {"old": 1, "new": 1})])
def test_a_failure_on_another_gpu_model_meets_no_client(cluster, traffic, is_cure, left):
    h200s = H200s(cluster, Result.FAIL, is_cure=is_cure)

    chat = onto_both_models(cluster, traffic)

    assert (chat.status.phase, chat.status.reason) == ("Paused", "VerificationFailed")
    assert chat.serving.keys() == left.keys()
    assert h200s.had_clients_before is None


@ROUTERS
def test_a_promoted_build_that_fails_on_two_nodes_of_another_gpu_model_goes_back(cluster, traffic):
    h200s = H200s(cluster, Result.FAIL)

    chat = scaled_up_after_promotion(cluster, traffic)

    assert (chat.status.phase, chat.serving) == ("RolledBack", {"old": 2})
    assert len(set(h200s.tested) - {"a1"}) == 2


def test_a_drain_waits_until_the_replacement_is_verified(cluster):
    h200s = H200s(cluster, Result.PASS)
    chat = serving(cluster, {"a1": 1}, replicas=1, rollout={"steps": [{"verify": {}}]})
    cluster.add_nodes({"a2": 1})
    chat.edit(image="new")
    chat.until(lambda: chat.status.promotion).settle()
    cluster.add_nodes({"b1": 1})
    del chat.trace[:-1]

    cluster.drain("a2")

    assert [pod.node for pod in chat.settle().pods("new")] == ["b1"]
    assert h200s.had_clients_before == 2
    assert all(pods.keys() == {"new"} for pods, _ in chat.trace)


def test_an_unverified_pod_serves_if_no_other_can(cluster):
    H200s(cluster, Result.ERROR)
    chat = scaled_up_after_promotion(cluster, {})

    cluster.delete_node("a1")

    assert chat.run(30).serving.get("new")


@ROUTERS
def test_a_drain_does_not_count_on_a_pod_that_has_yet_to_pass(cluster, traffic):
    H200s(cluster, Result.PASS)
    chat = promoted(cluster, {"a1": 6}, replicas=3, traffic=traffic)
    cluster.add_nodes({"b1": 8})
    del chat.trace[:-1]

    cluster.drain("a1")

    assert [pod.node for pod in chat.settle().pods("new")] == ["b1"] * 3
    assert min(pods["new"] for pods, _ in chat.trace) == 2


def failed_as_canary(cluster):
    chat = serving(cluster, {"a1": 4}, replicas=1, rollout={"steps": [{"verify": {}}]})
    cluster.add_nodes({"b1": 8})
    chat.edit(image="new")
    return chat


def failed_after_promotion(cluster):
    chat = promoted(cluster, {"a1": 4})
    cluster.add_nodes({"b1": 8})
    chat.edit(replicas=2)
    return chat


@pytest.mark.parametrize("fail", [failed_as_canary, failed_after_promotion])
@pytest.mark.parametrize(("second", "phase"), [(Result.PASS, "Healthy"), (Result.FAIL, "RolledBack")])
def test_a_second_try_on_another_gpu_model_does_not_clear_the_first(cluster, fail, second, phase):
    h200s = H200s(cluster, Result.FAIL)
    chat = fail(cluster).run(4000)
    assert (chat.status.phase, chat.status.reason) == ("Paused", "VerificationFailed")
    assert chat.serving == {"new": chat.spec.replicas}

    h200s.result = second
    cluster.add_nodes({"b2": 8})
    chat.edit(replicas=3)

    assert chat.run(400).status.phase == phase


@pytest.mark.parametrize("arrive", [onto_both_models, scaled_up_after_promotion])
def test_a_check_that_cannot_be_made_holds_the_pod_until_a_person_decides(cluster, arrive):
    h200s = H200s(cluster, Result.ERROR)
    chat = arrive(cluster, {})
    assert chat.status.reason == "CheckError"
    assert "None" not in chat.status.message

    chat.run(4000)
    cluster.stop_operator()
    cluster.run(30)
    cluster.start_operator()

    assert (chat.run(100).status.reason, h200s.had_clients_before) == ("CheckError", None)
    chat.command("promote")
    assert chat.until_phase("Healthy").settle().serving == {"new": 2}


@pytest.mark.parametrize("arrive", [onto_both_models, scaled_up_after_promotion])
def test_a_pod_in_doubt_is_not_tested_again_and_can_be_accepted_while_it_restarts(cluster, arrive):
    h200s = H200s(cluster, Result.INCONCLUSIVE)
    chat = restart_on_h200(cluster, arrive(cluster, {})).run(200)

    assert restart_on_h200(cluster, chat).command("promote").accepted

    assert (chat.run(300).serving, len(h200s.tested)) == ({"new": 2}, 2)


def test_promote_at_a_pause_step_skips_no_verification_that_is_under_way(cluster):
    h200s = H200s(cluster, Result.FAIL)
    steps = [{"verify": {}}, {"weight": 50}, {"pause": {}}]
    chat = serving(cluster, {"a1": 5}, replicas=2, rollout={"steps": steps})
    chat.edit(image="new")
    chat.until_phase("Paused")
    cluster.add_nodes({"b1": 8})
    chat.edit(replicas=3)
    chat.until(lambda: any(pod.ready and pod.node == "b1" for pod in chat.pods("new")))

    assert "Moved past" in chat.command("promote").message

    assert (chat.run(100).status.reason, h200s.tested) == ("VerificationFailed", ["a1", "b1"])


def test_an_overruled_verify_step_covers_only_its_own_gpu_model(cluster):
    h200s = H200s(cluster, Result.INCONCLUSIVE)
    chat = serving(cluster, {"b1": 3}, replicas=2, rollout={"steps": [{"verify": {}}]})
    chat.edit(image="new")
    restart_on_h200(cluster, chat.until_phase("Paused"))
    cluster.add_nodes({"a1": 4})

    chat.command("promote")

    assert (chat.until_phase("Healthy").serving, h200s.tested) == ({"new": 2}, ["b1", "a1"])


def test_a_doubt_on_another_gpu_model_does_not_forget_that_the_old_build_is_broken(cluster):
    H200s(cluster, Result.INCONCLUSIVE, is_cure=True)
    chat = onto_both_models(cluster, {})

    chat.command("promote")

    assert chat.until_phase("Healthy").status.promotion.previous_is_broken


@ROUTERS
def test_a_pod_in_doubt_gets_no_clients_while_a_fix_rolls_out(cluster, traffic):
    h200s = H200s(cluster, Result.INCONCLUSIVE)
    chat = scaled_up_after_promotion(cluster, traffic)
    cluster.add_nodes({"c1": 2})

    chat.edit(image="next", placement={"pools": ["c"]})

    assert (chat.until_phase("Healthy").serving, h200s.had_clients_before) == ({"next": 2}, None)


def test_one_nodes_failure_rolls_no_promoted_build_back_for_lack_of_a_spare_gpu(cluster):
    h200s = H200s(cluster, Result.FAIL)
    chat = serving(cluster, {"a1": 2}, replicas=1, rollout={"steps": [{"verify": {}}]})
    chat.edit(image="new")
    chat.until(lambda: chat.status.promotion).settle()
    cluster.add_nodes({"b1": 1})

    chat.edit(replicas=3)

    assert (chat.run(2400).status.rollbacks, chat.serving) == (None, {"new": 2})
    assert "node b1" in chat.status.message
    assert h200s.had_clients_before is None
    h200s.result = Result.PASS
    cluster.add_nodes({"b2": 1})
    assert chat.until_phase("Healthy").settle().serving == {"new": 3}
