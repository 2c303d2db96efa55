from random import Random

from e2e.lab import wait_for
from tests.manifests.worlds import generate_nodes, generate_workload

NODES, WORKLOADS, PROBES_OF_EACH_OUTCOME = 30, 36, 3


def probe(resolved, namespace, name, node):
    """A pod with the rendered placement, narrowed to one node."""
    pod = resolved.template["spec"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "containers": [{"name": "probe", "image": "never-pulled"}],
            "affinity": pod["affinity"],
            "nodeSelector": pod["nodeSelector"] | {"kubernetes.io/hostname": node},
            # Bare nodes never become ready.
            "tolerations": [{"operator": "Exists"}],
        },
    }


def outcome(pod):
    if pod["spec"].get("nodeName"):
        return "bound"
    return next((condition.get("reason") for condition in pod["status"].get("conditions", [])), None)


def test_no_pod_lands_where_it_cannot_run_under_the_real_scheduler(lab, namespace):
    random = Random(0)
    nodes = generate_nodes(random, NODES)
    for node in nodes:
        node["metadata"]["labels"]["kubernetes.io/hostname"] = node["metadata"]["name"]
        lab.api.create(node)

    expected = {}
    for index in range(WORKLOADS):
        resolved = generate_workload(random).resolved(nodes)
        for eligible, result in ((True, "bound"), (False, "Unschedulable")):
            names = sorted(name for g in resolved.groups if g.eligible == eligible for name in g.nodes)
            for node in random.sample(names, min(len(names), PROBES_OF_EACH_OUTCOME)):
                name = f"workload-{index}-on-{node}"
                lab.api.create(probe(resolved, namespace, name, node))
                expected[name] = result

    def outcomes():
        found = {pod["metadata"]["name"]: outcome(pod) for pod in lab.api.list("Pod", namespace)}
        return found if all(found.values()) else None

    assert wait_for("the scheduler to judge every probe", outcomes) == expected
    assert min(list(expected.values()).count(result) for result in ("bound", "Unschedulable")) >= 50
