"""The controller manager's own HorizontalPodAutoscaler, on the engines' real queues."""

import pytest
import yaml

from e2e.framework.deployment import MODEL
from e2e.framework.load import Load
from e2e.framework.lossless import describe, lossless
from e2e.framework.metrics_adapter import serving_pod_metrics
from e2e.framework.rollouts import PAUSE, SMOKE, outcome, wait_for_only
from e2e.lab import wait_for
from e2e.lab.isolation import PROJECT_ROOT

pytestmark = pytest.mark.slow

FEWEST, MOST, SEATS = 2, 4, 8
ROLLOUT = {"steps": [SMOKE, {"weight": 50}, PAUSE], "keepPrevious": "1s"}


def autoscaler(namespace):
    """The example, in a hurry and with figures to suit eight requests a pod."""
    hpa = yaml.safe_load((PROJECT_ROOT / "examples" / "hpa.yaml").read_text())
    hpa["metadata"]["namespace"] = namespace
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 10}}
    hpa["spec"] |= {"minReplicas": FEWEST, "maxReplicas": MOST, "behavior": behavior}
    waiting, running = (metric["pods"]["target"] for metric in hpa["spec"]["metrics"])
    waiting["averageValue"], running["averageValue"] = "1", str(SEATS)
    return hpa


def wait_serving(chat, replicas):
    def has_followed():
        scale = chat.lab.api.request(
            "GET", chat.lab.api.path("VLLMDeployment", "chat", chat.namespace, "scale")
        )
        pods = chat.lab.api.list("Pod", chat.namespace, scale["status"]["selector"])
        ready = {pod["metadata"]["name"] for pod in chat.ready_pods()}
        serving = [pod for pod in pods if pod["metadata"]["name"] in ready]
        return scale["spec"].get("replicas", 0) == scale["status"]["replicas"] == len(serving) == replicas

    wait_for(f"/scale to ask for {replicas} pods, and as many to serve", has_followed, timeout=180)


def spec_writes(chat, username):
    written = (each for each in chat.lab.writes_by(username) if each["responseStatus"]["code"] == 200)
    targets = (each["objectRef"] for each in written if "objectRef" in each)
    ours = (t for t in targets if (t["resource"], t.get("namespace")) == ("vllmdeployments", chat.namespace))
    return [target.get("subresource") for target in ours if target.get("subresource") != "status"]


def test_an_autoscaler_and_a_rollout_do_not_fight(lab, operator, chat, old_image, image):
    lab.add_node("gpu")
    engine = {"extraArgs": [f"--max-num-seqs={SEATS}"]}
    chat.apply(old_image.reference, replicas=FEWEST, engine=engine, rollout=ROLLOUT).wait_phase("Healthy")
    chat.ask()
    rushes = [Load(chat.url, MODEL, clients=6 * SEATS, tokens=25, deadline=120) for _ in range(2)]
    calm = lossless(chat.url, "autoscaled", propagation=1, clients=6, long_streams=1, deadline=120)

    with serving_pod_metrics(lab, chat.namespace), calm:
        lab.api.apply(autoscaler(chat.namespace))
        chat.edit(image=image.reference)
        outcome(chat, "Paused")
        with rushes[0]:
            wait_serving(chat, MOST)
            chat.wait_status("to keep its split", lambda s: s["target"]["readyReplicas"] == MOST // 2)
        wait_serving(chat, FEWEST)
        assert outcome(chat, "Paused")["rollout"]["weight"] == 50
        with rushes[1]:
            wait_for("a scale-up", lambda: chat.get()["spec"]["replicas"] > FEWEST, timeout=120)
            chat.cli("promote")
            stable = chat.wait_phase("Healthy", timeout=240)["stable"]
            wait_for_only(chat, stable, MOST)
            lab.api.delete("HorizontalPodAutoscaler", "chat", chat.namespace)

    scalings = spec_writes(chat, "controller-manager")
    print(f"{len(scalings)} scalings.", *(f"Rush: {describe(each.counts)}." for each in rushes))
    assert [(each.counts.lost, each.counts.whole > 0) for each in rushes] == [(0, True)] * 2
    assert stable["digest"] == image.digest
    assert (set(scalings), spec_writes(chat, operator.username)) == ({"scale"}, [])
    # Its creation, the new image, and the autoscaler's writes account for every change of the spec.
    assert chat.get()["metadata"]["generation"] == 2 + len(scalings)


def test_to_zero_and_back(lab, chat, old_image, image):
    def scale(replicas):
        lab.kubectl("scale", "-n", chat.namespace, "vllm/chat", f"--replicas={replicas}")

    def rest():
        scale(0)
        wait_for("every GPU to be free", lambda: not chat.children("Pod"), timeout=120)
        return chat.wait_status("to count no pod", lambda status: not status.get("replicas"))

    lab.add_node("gpu")
    stable = chat.apply(old_image.reference, rollout=ROLLOUT).wait_phase("Healthy")["stable"]
    address = chat.url
    assert rest()["phase"] == "Healthy"
    assert chat.condition("Available")["status"] == "False"
    scale(2)
    wait_for_only(chat, stable, 2)
    assert chat.ask(url=address)

    chat.edit(image=image.reference)
    outcome(chat, "Paused")
    assert "At 0 replicas the new revision cannot be tested" in rest()["message"]
    scale(2)
    wait_serving(chat, 2)
    chat.wait_status("to resume its step", lambda status: status["rollout"]["weight"] == 50)
    chat.cli("promote")
    assert chat.wait_phase("Healthy")["stable"]["digest"] == image.digest
    assert chat.ask(url=address)
