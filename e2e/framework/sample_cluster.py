"""A fleet halfway to CUDA 13, for the demo and the lab's shell."""

from dataclasses import dataclass

from e2e.framework.load import Load
from e2e.lab import Lab, PushedImage


@dataclass(frozen=True)
class Pool:
    name: str
    card: str
    driver: str


H100_R575 = Pool("h100-r575", "H100", "575.57.08")
H100_R580 = Pool("h100-r580", "H100", "580.65.06")
POOLS = (
    H100_R575,
    H100_R580,
    Pool("a100-r535", "A100", "535.230.02"),
    Pool("v100-r580", "V100", "580.65.06"),
)


@dataclass(frozen=True)
class Images:
    cuda13: PushedImage
    cuda12: PushedImage
    damaged: PushedImage
    """A CUDA 13 build that looks healthy and computes garbage."""
    picky: PushedImage
    """One that passes every test, and refuses the prompts of the lab's clients."""


def add_pool(lab: Lab, pool: Pool, nodes: int = 1, gpus: int = 8) -> None:
    """Its nodes are named as in h100-r580-1."""
    for number in range(1, nodes + 1):
        lab.add_node(f"{pool.name}-{number}", pool.name, pool.card, pool.driver, gpus)


def add_pools(lab: Lab, nodes: int = 1, gpus: int = 8) -> None:
    for pool in POOLS:
        add_pool(lab, pool, nodes, gpus)


def push_images(lab: Lab) -> Images:
    return Images(
        cuda13=lab.registry.push("vllm/vllm-openai:v0.33.0", cuda="13.0.2", version="0.33.0"),
        cuda12=lab.registry.push("vllm/vllm-openai:v0.32.0-cu129", cuda="12.9.1", version="0.32.0"),
        damaged=lab.registry.push("vllm/vllm-openai:nightly", version="0.33.1", env={"LAB_FAULT": "garbage"}),
        picky=lab.registry.push(
            "vllm/vllm-openai:v0.33.2",
            version="0.33.2",
            env={"LAB_ERROR_KIND": "400", "LAB_ERROR_TRIGGER": Load.prompt},
        ),
    )
