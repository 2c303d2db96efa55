"""Thousands of GPU nodes, in the sample cluster's four pools."""

from concurrent.futures import ThreadPoolExecutor

from e2e.framework.sample_cluster import H100_R575, POOLS
from e2e.framework.webhook import dry_run
from e2e.lab import ApiError, Lab, wait_for
from e2e.lab.api import Object

# The API server picks a replica at random, so this many in a row all but surely include each.
_DENIALS_IN_A_ROW = 20


def add_nodes(lab: Lab, numbers: range) -> str:
    """Returns the name of the last one, which cannot run CUDA 13."""

    def add(number: int) -> str:
        pool = H100_R575 if number == numbers[-1] else POOLS[number % len(POOLS)]
        lab.add_node(name := f"{pool.name}-{number}", pool.name, pool.card, pool.driver)
        return name

    with ThreadPoolExecutor(max_workers=4) as threads:
        list(threads.map(add, numbers[:-1]))
    return add(numbers[-1])


def wait_until_known(lab: Lab, gated_pod: Object, last_node: str) -> None:
    """A watch is in order, so a gate that denies a pod on the last node holds all the others too."""

    def is_denied() -> bool:
        try:
            dry_run(lab, gated_pod | {"spec": gated_pod["spec"] | {"nodeName": last_node}})
        except ApiError as error:
            return last_node in str(error)
        return False

    wait_for("the gate to know every node", lambda: all(is_denied() for _ in range(_DENIALS_IN_A_ROW)))
