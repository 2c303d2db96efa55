import random

from vllm_fleet.compat.affinity.selectors import Requirement, selects
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.workloads.audit.node_index import NodeIndex


def test_the_index_selects_what_the_scheduler_would():
    dice = random.Random(1)
    values = ["1", "2", "3", "x"]
    nodes = [
        Node(str(number), {key: dice.choice(values) for key in dice.sample(["pool", "a", "b"], 2)})
        for number in range(30)
    ]
    index = NodeIndex(Fleet(["pool"], nodes))

    def requirement():
        if dice.random() < 0.2:
            return Requirement("metadata.name", dice.choice(["In", "NotIn"]), (dice.choice(values),), True)
        operator = dice.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        return Requirement(dice.choice(["pool", "a", "b"]), operator, tuple(dice.sample(values, 2)))

    for _ in range(200):
        terms = tuple(
            tuple(requirement() for _ in range(dice.randrange(3))) for _ in range(dice.randrange(3))
        )
        expected = {node.name for node in nodes if selects(terms, node.name, node.labels)}
        reach = index.reach(terms)
        assert sum(reach.counts.values()) == len(expected)
        assert {name for members in reach.fleet.classes.values() for name in members} <= expected
