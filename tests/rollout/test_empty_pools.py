from tests.cluster.deployment import STEPS, Deployment
from tests.compat.samples import GKE_POOL, node
from vllm_fleet.api.policy import DeclaredPool
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.rollout.changes import driver_under


def autoscaled(cluster, nodes, product="H100", **spec):
    """The pool b is declared and autoscaled."""
    cluster.declare_pools({"name": "b", "product": product, "driver": "580", "autoscaled": True})
    cluster.add_nodes(nodes)
    return Deployment(cluster, rollout={"steps": STEPS[:-1]}, **spec)


def test_a_first_install_leaves_pending_pods_for_the_autoscaler(cluster):
    chat = autoscaled(cluster, {}).run(30)
    assert [pod.node for pod in chat.pods()] == [None] * 4

    cluster.add_nodes({"b1": 4})

    assert chat.until_phase("Healthy").status.stable.enforcement == "PoolLabel"


def test_a_rollout_moves_to_a_pool_at_zero(cluster):
    chat = autoscaled(cluster, {"a1": 4}, placement={"pools": ["a"]}).until_phase("Healthy")
    chat.edit(image="new", placement={"pools": ["b"]})
    chat.run(30)
    assert (chat.status.phase, [pod.node for pod in chat.pods("new")]) == ("Progressing", [None])
    assert (chat.status.stable.enforcement, chat.serving) == ("NodeLabels", {"old": 4})

    cluster.add_nodes({"b1": 4})

    assert chat.until_phase("Healthy").serving == {"new": 4}


def test_if_no_node_comes_for_a_pod_that_old_ones_made_way_for_those_come_back_and_it_pauses(cluster):
    chat = autoscaled(cluster, {"a1": 4}, placement={"pools": ["a"]}).until_phase("Healthy")
    chat.edit(image="new", placement={"pools": ["b"]}, rollout={"maxSurge": 0, "maxUnavailable": 1})
    assert chat.run(600).serving == {"old": 3}

    chat.until_phase("Paused", "ProgressDeadlineExceeded").run(3000)

    assert "fits no node" in chat.status.message
    assert (chat.serving, chat.pods("new"), chat.status.rollbacks) == ({"old": 4}, [], None)
    cluster.add_nodes({"b1": 4})
    assert chat.command("retry").accepted
    assert chat.until_phase("Healthy").serving == {"new": 4}


def test_a_declared_driver_is_not_recorded_as_the_one_under_a_pod(cluster):
    [pod] = autoscaled(cluster, {"b1": 1}, replicas=1).until_phase("Healthy").pods()
    bare = Fleet([GKE_POOL], [gpu_node(node("b1", {GKE_POOL: "b"}))], [DeclaredPool(name="b", driver="580")])
    assert (str(bare.class_of("b1").facts.driver.value), driver_under(pod, bare)) == ("580", None)


def test_a_contradiction_is_a_condition_while_the_node_is_there(cluster):
    def condition():
        return next(c for c in chat.run(20).status.conditions if c.type == "PoolDeclarationContradicted")

    chat = autoscaled(cluster, {"b1": 4}, product="L4")
    assert (condition().status, condition().message.startswith("Node b1: ")) == ("True", True)
    assert {pod.node for pod in chat.pods()} == {None}

    cluster.delete_node("b1")

    assert condition().status == "False"
