import json
import urllib.request

import pytest

from e2e.framework.load import LostRequestError
from e2e.framework.load import chat as ask_once
from e2e.lab import wait_for

KINDS = ("ReplicaSet", "Service", "PodDisruptionBudget", "ControllerRevision")


@pytest.fixture(autouse=True)
def _node(lab, namespace):
    lab.add_node("node", "h100")


def test_secrets_cache_and_settings_reach_the_engine_as_text(lab, chat, image):
    literals = ("--from-literal=token=hf_abc", "--from-literal=key=sesame")
    lab.kubectl("create", "secret", "generic", "keys", "-n", chat.namespace, *literals)
    hostile = "$(HF_TOKEN); `id` $$ 'x'"
    chat.apply(
        image.reference,
        model={
            "name": "org/model",
            "servedName": hostile,
            "tokenSecretRef": {"name": "keys", "key": "token"},
            "cache": {"hostPath": "/mnt/models"},
        },
        gpus={"count": 2},
        engine={"apiKeySecretRef": {"name": "keys", "key": "key"}, "extraArgs": ["--max-num-seqs", "8"]},
    ).wait_phase("Healthy")

    assert chat.ask(model=hostile, api_key="sesame")
    with pytest.raises(LostRequestError, match="401"):
        ask_once(chat.url, hostile, "Hello")
    with urllib.request.urlopen(f"{chat.url}/lab/state") as reply:
        engine = json.load(reply)
    arguments = [
        "org/model",
        "--served-model-name",
        hostile,
        "--tensor-parallel-size",
        "2",
        "--max-num-seqs",
        "8",
    ]
    assert " ".join(arguments) in " ".join(engine["argv"])
    assert (engine["env"]["HF_TOKEN"], engine["env"]["HF_HOME"]) == ("hf_abc", "/model-cache")
    assert "CHAT_PORT" not in engine["env"]


def test_scale_works_through_the_subresource(lab, chat, image):
    chat.apply(image.reference).wait_phase("Healthy")
    first = chat.processes()

    lab.kubectl("scale", "-n", chat.namespace, "vllm/chat", "--replicas=3")

    assert chat.wait_phase("Healthy")["readyReplicas"] == 3
    assert first < chat.processes()
    scale = lab.kubectl("get", "-n", chat.namespace, "vllm/chat", "--subresource=scale", "-o=json").stdout
    status = json.loads(scale)["status"]
    assert status["replicas"] == len(lab.api.list("Pod", chat.namespace, status["selector"])) == 3

    lab.kubectl("scale", "-n", chat.namespace, "vllm/chat", "--replicas=0")

    chat.wait_status(
        "to have no pods", lambda status: (status["phase"], status["replicas"]) == ("Healthy", 0)
    )
    assert chat.condition("Available")["status"] == "False"


def test_edited_children_are_repaired(lab, chat, image):
    chat.apply(image.reference).wait_phase("Healthy")
    processes = chat.processes()
    pristine = {kind: wait_for(kind, lambda kind=kind: chat.children(kind))[0] for kind in KINDS}
    edits = [
        ("ReplicaSet", {"spec": {"template": {"spec": {"affinity": None, "nodeName": "elsewhere"}}}}),
        ("ReplicaSet", {"spec": {"template": {"spec": {"enableServiceLinks": None}}}}),
        ("Service", {"spec": {"selector": {"app": "other"}}}),
        ("Service", {"spec": {"ports": [{"name": "http", "port": 9000, "targetPort": "http"}]}}),
        ("Service", {"spec": {"ports": [{"name": "web", "port": 8000, "targetPort": 9000}]}}),
        ("Service", {"metadata": {"labels": {"vllmfleet.io/deployment": None}}}),
        ("PodDisruptionBudget", {"spec": {"maxUnavailable": None, "minAvailable": 5}}),
    ]

    for kind, edit in edits:
        lab.api.patch(kind, pristine[kind]["metadata"]["name"], chat.namespace, edit)
        wait_for(
            f"the repair of {edit}",
            lambda kind=kind: [child["spec"] for child in chat.children(kind)] == [pristine[kind]["spec"]],
        )

    pod = chat.pods()[0]["metadata"]["name"]
    lab.api.patch("Pod", pod, chat.namespace, {"metadata": {"labels": {"vllmfleet.io/traffic": None}}})
    assert chat.ask()
    assert chat.processes() == processes


def test_deleted_children_come_back_with_the_same_digest(lab, chat, image):
    revision = chat.apply(image.reference).wait_phase("Healthy")["stable"]["revision"]
    lab.registry.push(image.reference.partition("/")[2], cuda="13.2.1")

    for kinds in (*([kind] for kind in KINDS), KINDS):
        doomed = [wait_for(kind, lambda kind=kind: chat.children(kind))[0] for kind in kinds]
        for kind, child in zip(kinds, doomed, strict=True):
            lab.api.delete(kind, child["metadata"]["name"], chat.namespace)
        wait_for(f"{kinds} to come back", lambda: all(chat.children(kind) for kind in KINDS))

    stable = chat.wait_phase("Healthy")["stable"]
    assert (stable["revision"], stable["digest"]) == (revision, image.digest)
    assert chat.ask()


def test_a_renamed_service_replaces_the_old_one(lab, chat, image):
    chat.apply(image.reference, traffic={"service": {"annotations": {"a": "1"}}}).wait_phase("Healthy")

    chat.edit(traffic={"service": {"annotations": None}})
    wait_for(
        "the annotation to go", lambda: "a" not in chat.children("Service")[0]["metadata"]["annotations"]
    )
    chat.edit(traffic={"service": {"name": "llm", "port": 80}})

    assert chat.wait_phase("Healthy")["url"] == f"http://llm.{chat.namespace}.svc:80"
    wait_for("one Service", lambda: [s["metadata"]["name"] for s in chat.children("Service")] == ["llm"])


def test_orphaned_children_are_adopted_and_deletion_removes_everything(lab, chat, image):
    chat.apply(image.reference).wait_phase("Healthy")
    processes = chat.processes()

    lab.kubectl("delete", "-n", chat.namespace, "vllm/chat", "--cascade=orphan")
    chat.apply(image.reference).wait_phase("Healthy")

    wait_for(
        "adoption", lambda: all(c["metadata"].get("ownerReferences") for k in KINDS for c in chat.children(k))
    )
    assert chat.processes() == processes

    lab.kubectl("delete", "-n", chat.namespace, "vllm/chat")

    wait_for("the children to go", lambda: not any(chat.children(kind) for kind in (*KINDS, "Pod")))


def test_orphans_keep_serving_under_a_mistyped_image_and_a_custom_service_name(lab, chat, image):
    traffic = {"service": {"name": "llm"}}
    chat.apply(image.reference, traffic=traffic).wait_phase("Healthy")
    processes, service = chat.processes(), lab.api.get("Service", "llm", chat.namespace)["metadata"]["uid"]

    lab.kubectl("delete", "-n", chat.namespace, "vllm/chat", "--cascade=orphan")
    status = chat.apply(f"{image.reference}-typo", traffic=traffic).wait_phase("Blocked", "ImageNotFound")

    assert (status["stable"]["digest"], status["readyReplicas"]) == (image.digest, 1)
    wait_for(
        "adoption", lambda: all(c["metadata"].get("ownerReferences") for k in KINDS for c in chat.children(k))
    )
    assert chat.ask(url=lab.service_url(chat.namespace, "llm"))
    chat.edit(image=image.reference)
    chat.wait_phase("Healthy")
    assert chat.processes() == processes
    assert [child["metadata"]["uid"] for child in chat.children("Service")] == [service]


def test_a_quota_on_budgets_is_blocked_with_the_cause_while_the_service_works(lab, chat, image):
    lab.kubectl(
        "create", "quota", "no-budgets", "-n", chat.namespace, "--hard=count/poddisruptionbudgets.policy=0"
    )
    wait_for(
        "the quota", lambda: lab.api.get("ResourceQuota", "no-budgets", chat.namespace)["status"].get("used")
    )

    status = chat.apply(image.reference).wait_phase("Blocked", "PodDisruptionBudgetRefused")

    assert "no-budgets" in status["message"]
    assert chat.ask()
    lab.api.delete("ResourceQuota", "no-budgets", chat.namespace)
    chat.edit(disruption={"maxUnavailable": "50%"})  # Spares the wait for the operator's next try.
    chat.wait_phase("Healthy")
    assert chat.children("PodDisruptionBudget")
