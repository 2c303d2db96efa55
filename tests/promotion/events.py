"""The moments of a rollout, and what a row may do at them. Each is a function of the scene."""

from tests.cluster.clients import MODEL
from tests.cluster.objects import name_of
from tests.cluster.simulation import OPERATOR_ADDRESS
from tests.promotion.row import PROMOTED, Event
from tests.promotion.scene import FIRST_KEY, KEY_SECRET

SECOND_KEY = "the-second-key"


def at_step(index):
    return lambda scene: scene.rollout.get("step") == index


verifying, in_shadow, at_10, at_50 = map(at_step, (0, 1, 3, 5))


def then(scene):
    return True


def loading(scene):
    return bool(scene.running(new=True))


def promoted(scene):
    return scene.outcome == PROMOTED


def blocked(scene):
    return scene.status["phase"] == "Blocked"


def stop_operator(scene):
    scene.stage.stop_operator()


def start_operator(scene):
    scene.stage.start_operator()


def kill_operator_after_every_write(scene):
    scene.stage.is_fatal = lambda _: True


def kill_container(*, new):
    return lambda scene: scene.running(new=new)[0].container.end(137, "OOMKilled")


def delete_pod(*, new, grace=None):
    def action(scene):
        scene.api.delete("Pod", name_of(scene.running(new=new)[0].pod), scene.stage.namespace, grace=grace)

    return action


def cordon_new_node(scene):
    scene.api.patch("Node", scene.running(new=True)[0].node, None, {"spec": {"unschedulable": True}})


def lose_node(name):
    return lambda scene: scene.stage.lose_node(name, noticed_within=5)


def begin(defect, *, new=True, old=False):
    def action(scene):
        stage = scene.stage
        for image in [stage.new_image] * new + [stage.old_image] * old:
            stage.traits_of(image).defects.append(defect)

    return action


def begin_on_node(name, defect):
    return lambda scene: scene.stage.kubelet.traits[name].defects.append(defect)


def break_gpus(name):
    """The new pods on that node die, and again whenever they start."""

    def action(scene):
        scene.stage.kubelet.traits[name].gpu["fault"] = "ecc"
        for sandbox in scene.running(new=True):
            if sandbox.node == name:
                sandbox.container.engine.crash("CUDA error: uncorrectable ECC error encountered")

    return action


def add_node(name, gpus):
    return lambda scene: scene.stage.add_node(name, "r580", gpus=gpus)


def end_defects(scene):
    for traits in scene.stage.kubelet.traits.values():
        traits.defects.clear()


def add_client(client):
    return lambda scene: scene.stage.clients.add(client)


def edit(**spec):
    return lambda scene: scene.chat.edit(**spec)


def command(action):
    return lambda scene: scene.chat.command(action, scene.status["stable"]["revision"])


def paused(scene):
    return scene.status["phase"] == "Paused"


def delay_volumes(seconds):
    return lambda scene: setattr(scene.stage.kubelet, "volume_seconds", seconds)


def require_mutual_tls(scene):
    """The operator has no sidecar."""
    scene.stage.network.resets = lambda source, _: source == OPERATOR_ADDRESS


def shut_out_operator(scene):
    scene.stage.network.drops = lambda source, _: source == OPERATOR_ADDRESS


def separate_pods(scene):
    """As a NetworkPolicy that lets in only clients and the operator."""
    scene.stage.network.drops = lambda source, _: source in scene.stage.network.listeners


def mend_network(scene):
    scene.stage.network.drops = scene.stage.network.resets = lambda *_: False


def rotate_key(scene):
    scene.stage.set_secret(KEY_SECRET, key=SECOND_KEY)


def key_of_each_pod(pod):
    """As a router that knows both keys."""
    return SECOND_KEY if "vllmfleet.io/restartedAt" in pod["metadata"]["annotations"] else FIRST_KEY


def damage_references(scene):
    for record in scene.api.list("ControllerRevision"):
        if reference := record["metadata"].get("annotations", {}).get("vllmfleet.io/reference"):
            patch = {
                "metadata": {"annotations": {"vllmfleet.io/reference": reference[: len(reference) // 2]}}
            }
            scene.api.patch("ControllerRevision", name_of(record), scene.stage.namespace, patch)


def rewrite_request_logs(old, new):
    """In the replies of the new pods."""

    def action(scene):
        addresses = [each.address for each in scene.sandboxes(new=True)]
        scene.stage.network.rewrites = lambda source, data: (
            data.replace(old, new) if source in addresses else data
        )

    return action


def patch_evidence(patch):
    def action(scene):
        status = {"rollout": {"evidence": patch}}
        scene.api.patch("VLLMDeployment", MODEL, scene.stage.namespace, {"status": status})

    return action


def after_promotion(action):
    return [Event(promoted, action, after=60)]
