from tests.compat.samples import GKE_POOL, node
from tests.rollout.cluster import STEPS, Cluster
from vllm_fleet.api.policy import DeclaredPool
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.rollout.changes import driver_under


class AutoscaledCluster(Cluster):
    """The pool b is declared and autoscaled."""

    product = "H100"

    def __init__(self, nodes, **fields):
        super().__init__(nodes, rollout={"steps": STEPS[:-1]}, **fields)
        self.overrides["autoscaled_pools"] = frozenset("b")

    def _fleet(self):
        plain = super()._fleet()
        nodes = (each for members in plain.classes.values() for each in members.values())
        declared = DeclaredPool(name="b", product=self.product, driver="580", autoscaled=True)
        return Fleet(plain.pool_labels, nodes, [declared])


def test_a_first_install_leaves_pending_pods_for_the_autoscaler():
    cluster = AutoscaledCluster({}).run(3)
    assert [pod.node for pod in cluster.pods()] == [None] * 4

    cluster.nodes["b1"] = 4

    assert cluster.until_phase("Healthy").status.stable.enforcement == "PoolLabel"


def test_a_rollout_moves_to_a_pool_at_zero():
    cluster = AutoscaledCluster({"a1": 4}, placement={"pools": ["a"]}).until_phase("Healthy")
    cluster.edit(image="new", placement={"pools": ["b"]})
    cluster.run(3)
    assert (cluster.status.phase, [pod.node for pod in cluster.pods("new")]) == ("Progressing", [None])
    assert (cluster.status.stable.enforcement, cluster.serving) == ("NodeLabels", {"old": 4})

    cluster.nodes["b1"] = 4

    assert cluster.until_phase("Healthy").serving == {"new": 4}


def test_a_declared_driver_is_not_recorded_as_the_one_under_a_pod():
    [pod] = AutoscaledCluster({"b1": 1}, replicas=1).until_phase("Healthy").pods()
    bare = Fleet([GKE_POOL], [gpu_node(node("b1", {GKE_POOL: "b"}))], [DeclaredPool(name="b", driver="580")])
    assert (str(bare.class_of("b1").facts.driver.value), driver_under(pod, bare)) == ("580", None)


def test_a_contradiction_is_a_condition_while_the_node_is_there():
    def condition():
        return next(c for c in cluster.run(2).status.conditions if c.type == "PoolDeclarationContradicted")

    cluster = AutoscaledCluster({"b1": 4})
    cluster.product = "L4"
    assert (condition().status, condition().message.startswith("Node b1: ")) == ("True", True)
    assert {pod.node for pod in cluster.pods()} == {None}

    cluster.lose_node("b1")

    assert condition().status == "False"
