"""How long the cluster goes without a leader, after a kill and after a clean stop."""

import argparse
import os
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from e2e.benchmarks.exiting import exit_with
from e2e.benchmarks.scale.gauges import wait_until_calm
from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.hub_server import serving_hub
from e2e.framework.installation import install_chart
from e2e.framework.replicas import Replicas, running_replicas
from e2e.lab import Lab, enter, wait_for

TARGET_SECONDS = {signal.SIGKILL: 20, signal.SIGTERM: 3}


class Takeover(NamedTuple):
    """In seconds since the signal."""

    holds_lease: float
    has_written: float


def populate(lab: Lab, nodes: int, deployments: int) -> Deployment:
    """The deployments have their children but no pods, whose processes would only compete for the CPU."""
    namespace, image = lab.create_namespace(), lab.registry.push("vllm/vllm-openai:v0.33.0")
    with ThreadPoolExecutor(max_workers=4) as threads:
        list(threads.map(lab.add_node, (f"node-{number}" for number in range(nodes))))
    kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment"}
    spec = {"image": image.reference, "model": {"name": MODEL}, "replicas": 0}
    fleet = [Deployment(lab, namespace, f"model-{number:04}") for number in range(deployments)]
    for each in fleet:
        lab.api.create(kind | {"metadata": {"name": each.name, "namespace": namespace}, "spec": spec})
    for each in fleet:
        each.wait_phase("Healthy", timeout=600)
    return fleet[-1]


def take_over(replicas: Replicas, witness: Deployment, how: signal.Signals) -> Takeover:
    leader, standby = replicas.roles()
    wait_until_calm()
    holder, generation = replicas.holder, witness.get()["metadata"]["generation"]
    started = time.monotonic()
    os.kill(leader.process.pid, how)
    _poll(lambda: replicas.holder not in (holder, ""))
    holds_lease = time.monotonic() - started
    witness.edit(drain={"timeout": f"{60 + generation}s"})
    _poll(lambda: witness.status["observedGeneration"] > generation)
    has_written = time.monotonic() - started
    assert replicas.leads(standby)
    wait_for("the old leader to end", lambda: not leader.running)
    leader.start()
    return Takeover(holds_lease, has_written)


def _poll(is_done: Callable[[], bool]) -> None:
    """More often than wait_for, whose pauses would count."""
    deadline = time.monotonic() + 120
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError("No replica took over")
        time.sleep(0.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("rounds", 3), ("nodes", 5000), ("deployments", 1000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if min(options.rounds, options.nodes, options.deployments) < 1:
        parser.error("--rounds, --nodes and --deployments must be at least 1")
    enter()
    with Lab(runs_pods=False) as lab, serving_hub():
        install_chart(lab)
        with running_replicas(lab) as replicas:
            witness = populate(lab, options.nodes, options.deployments)
            results = {
                how: [take_over(replicas, witness, how) for _ in range(options.rounds)]
                for how in TARGET_SECONDS
            }
    print(f"{options.nodes} nodes, {options.deployments} deployments, {options.rounds} rounds, ", end="")
    print(f"load average {os.getloadavg()[0]:.1f}\n")
    print(
        "| Signal | Holds the Lease: median, worst | Has written: median, worst | Target |\n|---|---|---|---|"
    )
    for how, rounds in results.items():
        cells = (f"{statistics.median(each):.1f} s, {max(each):.1f} s" for each in zip(*rounds, strict=True))
        print(f"| {how.name} | {' | '.join(cells)} | {TARGET_SECONDS[how]} s |")
    missed = [
        how.name
        for how, rounds in results.items()
        if max(r.has_written for r in rounds) > TARGET_SECONDS[how]
    ]
    if missed:
        print(f"\nMissed the target after {' and '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    exit_with(main)
