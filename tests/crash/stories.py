"""What a user does, told once for the simulation and for the lab. Either is a `stage`."""

from collections import Counter

from tests.cluster.kubernetes import FAULT
from tests.cluster.objects import DEPLOYMENT, TRAFFIC, is_ready, label, name_of
from tests.cluster.resource import Resource

VERIFY = {"verify": {"skip": ["Outputs", "Benchmark"]}}
OLD_DRIVER = "575.57.08"
CHILD_KINDS = ("ControllerRevision", "ReplicaSet", "PodDisruptionBudget", "Service")


def deploy(stage, name="chat", replicas=2, rollout=None, **spec):
    spec |= {
        "image": stage.old_image,
        "model": {"name": "Qwen/Qwen2.5-7B-Instruct"},
        "replicas": replicas,
        "drain": {"propagation": "1s", "timeout": "30s"},
        "rollout": {
            "steps": [VERIFY, {"weight": 50}],
            # Few requests get through between two crashes, and a busy machine is uneven.
            "thresholds": {"maxErrorRate": 0.5, "maxLatencyIncrease": 20},
            "keepPrevious": "5s",
            **(rollout or {}),
        },
    }
    return Resource(stage, "VLLMDeployment", name, stage.namespace, spec)


def install(stage, **spec):
    stage.add_node("old", "r575", driver=OLD_DRIVER, gpus=2)
    stage.add_node("ancient", "r535", driver="535.104.05")
    chat = deploy(stage, **spec)
    chat.wait_phase("Healthy")
    return chat


def migration(stage, **spec):
    chat = install(stage, rollout={"steps": [VERIFY, {"weight": 50}, *stage.analysis]}, **spec)
    stage.add_node("new", "r580")
    chat.edit(image=stage.new_image)
    chat.wait_phase("Healthy")


def migration_through_a_gateway(stage):
    migration(stage, traffic=stage.gateway_traffic)


def migration_with_no_spare_gpu(stage):
    stage.add_node("new", "r580", gpus=3)
    chat = deploy(stage, replicas=3, rollout={"maxUnavailable": 1})
    chat.wait_phase("Healthy")
    chat.edit(image=stage.new_image)
    chat.wait_phase("Healthy")


def rollback(stage):
    """Of a build that crashes on two nodes, and then of one that has traffic already."""
    chat = install(stage, rollout={"steps": [VERIFY, {"weight": 50}, {"pause": {}}]})
    for node in ("new", "second-try"):
        stage.add_node(node, "r580")
    chat.edit(image=stage.new_image, env=[{"name": FAULT, "value": "crash"}])
    chat.wait_phase("RolledBack")
    chat.edit(env=None)
    chat.wait_phase("Paused")
    chat.command("abort", chat.status["target"]["revision"])
    chat.wait_phase("RolledBack")


def fleet_migration(stage):
    """There and back again, with the old pool cordoned in between."""
    stage.add_node("old", "r575", driver=OLD_DRIVER, gpus=2)
    for each in [deploy(stage, name, 1, placement={"pools": ["r575"]}) for name in ("chat", "code")]:
        each.wait_phase("Healthy")
    stage.add_node("new", "r580")
    spec = {
        "images": [{"from": stage.old_image, "to": stage.new_image}],
        "pools": [{"from": "r575", "to": "r580"}],
        "maxConcurrent": 1,
        "retireOldPools": "Cordon",
    }
    fleet = Resource(stage, "CUDAMigration", "cuda-13", None, spec)
    fleet.wait_phase("Completed")
    stage.wait_for("the cordon", lambda: [p["state"] for p in fleet.status["oldPools"]] == ["Cordoned"])
    assert cordoned(stage) == ["old"]
    fleet.command("undo", fleet.get()["metadata"]["uid"])
    fleet.wait_phase("RolledBack")


def cordoned(stage):
    return [name_of(node) for node in stage.api.list("Node") if node["spec"].get("unschedulable")]


def end(stage):
    """What must be the same however a story went. Names and times are left out."""
    api, namespace = stage.api, stage.namespace
    builds = {stage.old_image: "old", stage.new_image: "new"}

    def summary(deployment):
        def own(kind):
            return [e for e in api.list(kind, namespace) if label(e, DEPLOYMENT) == name_of(deployment)]

        status = deployment["status"]
        return {
            "phase": status["phase"],
            "stable": builds[status["stable"]["image"]],
            "spec edits": deployment["metadata"]["generation"] - 1,
            "history": [(builds[entry["image"]], entry["outcome"]) for entry in status["history"]],
            "pods": Counter((p["spec"].get("nodeName"), label(p, TRAFFIC), is_ready(p)) for p in own("Pod")),
            "children": {kind: len(own(kind)) for kind in CHILD_KINDS},
        }

    members = [member for each in api.list("CUDAMigration") for member in each["status"]["deployments"]]
    return {
        "deployments": {name_of(each): summary(each) for each in api.list("VLLMDeployment", namespace)},
        "members": {member["name"]: member["state"] for member in members},
        "cordoned": cordoned(stage),
    }


ALL = (
    install,
    migration,
    rollback,
    fleet_migration,
    migration_through_a_gateway,
    migration_with_no_spare_gpu,
)
