import os
import sys
from collections.abc import Sequence

from e2e.benchmarks.exiting import exit_with
from e2e.benchmarks.rollout import delays, report
from e2e.benchmarks.rollout.contenders import Contender, Fleet, Plain
from e2e.benchmarks.rollout.timeline import Timeline
from e2e.framework.deployment import MODEL
from e2e.framework.installation import Operator, install_chart
from e2e.framework.load import Counts, Load
from e2e.lab import Lab, enter
from e2e.lab.services import uses_kube_proxy

IMAGE_CHANGES = 3
PRE_STOP_SECONDS = 15  # Meant to outlast the longest stream, which gives the hook its best chance.


def change_under_load(lab: Lab, contender: Contender, images: Sequence[str]) -> Counts:
    print(f"{contender.label}: changing the image {len(images) - 1} times", file=sys.stderr)
    url = contender.install(images[0])
    with Load(url, MODEL, clients=16, tokens=8, long_streams=4, long_tokens=250) as load:
        load.wait_until(lambda counts: counts.reused >= load.clients)
        for image in images[1:]:
            contender.change_image(image)
    lab.delete_namespace(contender.namespace)
    return load.counts


def measure(lab: Lab) -> report.Figures:
    install_chart(lab)
    Operator(lab).start()
    lab.add_node("h100", gpus=16)
    versions = [f"0.33.{patch}" for patch in range(IMAGE_CHANGES + 1)]
    images = [lab.registry.push(f"vllm/vllm-openai:v{each}", version=each).reference for each in versions]
    timeline = Timeline(lab.api)

    fleet, plains = Fleet(lab), [Plain(lab), Plain(lab, PRE_STOP_SECONDS)]
    ours = change_under_load(lab, fleet, images)
    theirs = {plain.label: change_under_load(lab, plain, images) for plain in plains}
    return report.Figures(
        fleet=ours,
        others=theirs,
        operator=delays.of_operator(
            timeline.of("VLLMDeployment", fleet.namespace), timeline.of("Pod", fleet.namespace)
        ),
        deployment_controller=[
            delay
            for plain in plains
            for delay in delays.of_deployment_controller(
                timeline.of("ReplicaSet", plain.namespace), timeline.of("Pod", plain.namespace)
            )
        ],
    )


def main() -> int:
    enter()
    with Lab() as lab:
        figures = measure(lab)
    print("", *report.tables(figures), "", sep="\n")
    print(
        f"{len(os.sched_getaffinity(0))} cores, five-minute load average {os.getloadavg()[1]:.1f}, "
        f"Services by {'kube-proxy' if uses_kube_proxy() else 'Traefik'}. "
        "GPUs, kubelets and vLLM are simulated."
    )
    targets = report.targets(figures)
    for target, met in targets.items():
        print(f"{'Met' if met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    exit_with(main)
