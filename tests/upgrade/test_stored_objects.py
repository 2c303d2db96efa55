"""What the last release stored in mid-rollout, as e2e/scenarios/install/test_upgrade.py recorded it."""

import json
from datetime import datetime
from pathlib import Path

from tests.cluster.objects import REVISION, is_ready, label, name_of
from tests.cluster.simulation import Simulation
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.cluster.records import RECORD_ANNOTATION
from vllm_fleet.manifests.revision import controller_revision, read_revision

STORED = json.loads((Path(__file__).parent / "released/mid_rollout.json").read_text())


def stored(kind):
    return [each for each in STORED if each["kind"] == kind]


DEPLOYMENTS = {name_of(each): each for each in stored("VLLMDeployment")}


def assert_within(part, whole, path=""):
    if isinstance(part, dict):
        for key, value in part.items():
            assert_within(value, whole.get(key), f"{path}.{key}")
    elif isinstance(part, list):
        for each, counterpart in zip(part, whole, strict=True):
            assert_within(each, counterpart, f"{path}[]")
    else:
        assert part == whole, path


def test_spec_and_status_open_whole():
    assert DEPLOYMENTS["standard"]["status"]["rollout"]["evidence"]
    for each in DEPLOYMENTS.values():
        opened = VLLMDeployment.model_validate(each).manifest()
        assert_within({part: each[part] for part in ("spec", "status")}, opened)


def test_each_revision_opens_whole_from_either_copy_and_keeps_its_name():
    for record in stored("ControllerRevision"):
        [replica_set] = [each for each in stored("ReplicaSet") if name_of(each) == name_of(record)]
        copy = json.loads(replica_set["metadata"]["annotations"][RECORD_ANNOTATION])
        owner = VLLMDeployment.model_validate(DEPLOYMENTS[record["metadata"]["ownerReferences"][0]["name"]])

        revision = read_revision(record)

        assert revision == read_revision(copy)
        assert revision.hash == label(record, REVISION)
        assert_within(copy, controller_revision(owner.metadata, revision))


def without_annotations(pod):
    return pod | {"metadata": pod["metadata"] | {"annotations": None, "resourceVersion": None}}


def test_the_rollout_goes_on_and_no_pod_is_replaced_for_the_upgrade():
    chat = DEPLOYMENTS["chat"]
    namespace, status = chat["metadata"]["namespace"], chat["status"]
    paused_at = datetime.fromisoformat(status["rollout"]["stepStartedAt"]).timestamp()
    with Simulation(epoch=paused_at + 60, namespace=namespace) as stage:
        stage.oldest_drivers.update({status["stable"]["digest"]: 575, status["target"]["digest"]: 580})
        for each in STORED:
            stage.api.create(each)
        pods = stage.api.list("Pod")

        stage.run(60)

        assert list(map(without_annotations, stage.api.list("Pod"))) == list(map(without_annotations, pods))
        assert stage.api.get("VLLMDeployment", "chat", namespace)["status"]["phase"] == "Paused"
        standard = stage.api.get("VLLMDeployment", "standard", namespace)["status"]
        assert "Step 4 of 6, analyze" in standard["message"]
        assert_within(
            DEPLOYMENTS["standard"]["status"]["rollout"]["evidence"], standard["rollout"]["evidence"]
        )

        steps = chat["spec"]["rollout"]["steps"][:-1]
        stage.api.patch("VLLMDeployment", "chat", namespace, {"spec": {"rollout": {"steps": steps}}})
        stage.run(120)

    after = stage.api.get("VLLMDeployment", "chat", namespace)["status"]
    assert (after["phase"], after["stable"]["revision"]) == ("Healthy", status["target"]["revision"])
    staying = {name_of(pod) for pod in pods if label(pod, REVISION) != status["stable"]["revision"]}
    assert staying < {name_of(pod) for pod in stage.api.list("Pod") if is_ready(pod)}
