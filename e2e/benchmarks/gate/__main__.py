import argparse
import asyncio
import os
import sys
from collections.abc import Sequence

from e2e.benchmarks.exiting import exit_with
from e2e.benchmarks.gate import report
from e2e.benchmarks.gate.contenders import line_up
from e2e.benchmarks.gate.figures import Race
from e2e.benchmarks.gate.fleet import add_nodes, wait_until_known
from e2e.benchmarks.gate.racing import Load, race
from e2e.framework.installation import install_chart
from e2e.framework.webhook import Webhook
from e2e.lab import Lab, enter

FEW_NODES = 50
# With 50 clients the API server's CPU for a pod varies widely between turns, and takes many rounds to settle.
FULL = 5000, (Load(clients=1, pods_per_turn=25, rounds=48), Load(clients=50, pods_per_turn=250, rounds=40))
QUICK = 500, (Load(clients=1, pods_per_turn=25, rounds=12), Load(clients=50, pods_per_turn=150, rounds=6))


def measure(lab: Lab, many_nodes: int, loads: Sequence[Load]) -> tuple[list[Race], list[Race]]:
    install_chart(lab)
    image = lab.registry.push("vllm/vllm-openai:v0.33.0").reference
    add_nodes(lab, range(FEW_NODES))
    with Webhook(lab) as webhook:
        contenders = line_up(lab, webhook, image)

        def races(nodes: int) -> list[Race]:
            print(f"Creating pods on a cluster of {nodes:,} nodes", file=sys.stderr)
            return [Race(nodes, load.clients, asyncio.run(race(lab, contenders, load))) for load in loads]

        small = races(FEW_NODES)
        last_node = add_nodes(lab, range(FEW_NODES, many_nodes))
        wait_until_known(lab, contenders[-1].pod, last_node)
        return small, races(many_nodes)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the creation of GPU pods, with and without the gate.")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK[0]} nodes and fewer pods")
    size = QUICK if parser.parse_args().quick else FULL
    enter()
    with Lab() as lab:
        small, large = measure(lab, *size)
    print("", *report.tables(small, large), "", sep="\n")
    print(
        f"{len(os.sched_getaffinity(0))} cores, five-minute load average {os.getloadavg()[1]:.1f}. "
        "Ratios are over the do-nothing webhook, and CPU is per pod. No scheduler takes the pods."
    )
    targets = report.targets(small, large)
    for target, met in targets.items():
        print(f"{'Met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    exit_with(main)
