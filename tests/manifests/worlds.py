"""Generated clusters, images and placement wishes, for comparing the affinity with the verdict."""

from dataclasses import dataclass

from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import requiring, spec
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.nodes.pools import PROVIDER_POOL_LABELS
from vllm_fleet.manifests.guards import check_inputs
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision

DRIVERS = ["440.33", "470.82.01", "535.104.05", "570.26", "575.57.08", "580.142", "600.1", "620.5", "700.1"]
NODE_CUDA = ["10.1", "10.2", "11.4", "12.2", "12.8", "12.9", "12.10", "13.0", "13.1", "13.2", "13.9", "14.1"]
IMAGE_CUDA = ["", "10.2", "13.2.1", "13.9", "14.0", *["11.8.0", "12.1.0", "12.9.1", "13.0.2"] * 2]
CAPABILITIES = ["7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "9.0", "10.0", "10.3", "12.0", "12.1"]
TARGETS = ["7.0", "7.5", "8.0", "8.6", "8.9", "9.0a", "9.0+PTX", "10.0a", "10.0f", "10.3", "12.0", "12.1a"]
GARBAGE = ["", "unknown", "0", "00", "13.0", "1e1", "0x10", "1_3", "9" * 12, str(2**63 - 1), str(2**63)]
POOLS = ["a", "b", "unnamed", "nvidia-h100-r580", "nvidia-h100-r575", "nvidia-h100", "unknown-gpu-r580"]
ZONE, RACK = "example.com/zone", "example.com/rack"


@dataclass(frozen=True)
class Workload:
    image_env: dict
    mode: Verdict
    pools: list
    node_selector: dict
    terms: list | None

    def resolved(self, nodes):
        pod = {"nodeSelector": self.node_selector} | ({} if self.terms is None else requiring(*self.terms))
        inputs = spec(
            image="example.com/engine:1", placement={"pools": self.pools}, podTemplate={"spec": pod}
        )
        check_inputs("chat", inputs)
        revision = Revision(inputs, self.mode, ImagePin(env=self.image_env))
        return resolved("chat", revision, PolicySpec(), fleet(*nodes))


def generate_nodes(random, count):
    return [node(f"generated-{index}", _labels(random)) for index in range(count)]


def _labels(random):
    def facts():
        cuda = random.choice(NODE_CUDA) if random.random() < 0.7 else None
        return cuda, random.choice(DRIVERS), random.choice(CAPABILITIES)

    cpu, first = random.choice(["amd64"] * 7 + ["arm64"] * 4 + ["s390x"]), facts()
    found = labels(*first, cpu=cpu, deprecated=random.random() < 0.7)
    if random.random() < 0.6:  # The current spelling as well, which may disagree.
        found |= labels(*random.choice([first, facts()]), cpu=cpu)
    for key in random.sample(sorted(found), random.choice([0, 0, 0, 1, 1, 3])):
        found[key] = random.choice([None, "0" + found[key], random.choice(GARBAGE)])
    if found["nvidia.com/gpu.compute.major"] is found["nvidia.com/gpu.compute.minor"] is None:
        found["nvidia.com/gpu.compute.major"] = ""  # Or the product would stand in, as on a provider's node.
    for key in random.sample(PROVIDER_POOL_LABELS, random.choice([0, 1, 1, 2])):
        found[key] = random.choice(["a", "a", "b", "c", "", "nvidia-h100-r580"])
    if "karpenter.sh/nodepool" in found:
        found["nvidia.com/gpu.count"] = "8"  # Or a huge number would pass for Karpenter's placeholder.
    found["kubernetes.io/os"] = random.choice(["linux"] * 12 + ["windows", None])
    found[ZONE], found[RACK] = random.choice(["x", "x", "y", None]), random.choice(["1", "07", "top", None])
    return {key: value for key, value in found.items() if value is not None}


def generate_workload(random):
    cpus = random.choice([["amd64"], ["arm64"], *[["amd64", "arm64"]] * 4])
    sizes = [0, 2, 5, 7, 9, 9, 10, 11, 12, 12]
    return Workload(
        image_env={
            cpu: env(random.choice(IMAGE_CUDA), " ".join(random.sample(TARGETS, random.choice(sizes))))
            for cpu in cpus
        },
        mode=random.choice([Verdict.NATIVE, Verdict.MINOR_VERSION]),
        pools=random.sample(POOLS, random.choice([0, 0, 0, 0, 2, 5])),
        node_selector=random.choice([{}, {}, {}, {ZONE: "x"}]),
        terms=random.sample(_TERMS, random.randint(1, 3)) if random.random() < 0.4 else None,
    )


def _expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


_TERMS = [
    {},
    {"matchExpressions": [_expression(ZONE, "In", "x", "z")]},
    {"matchExpressions": [_expression(ZONE, "NotIn", "x")]},
    {"matchExpressions": [_expression(ZONE, "Exists"), _expression(RACK, "Gt", "1")]},
    {"matchExpressions": [_expression(RACK, "Lt", "7")]},
    {"matchExpressions": [_expression(RACK, "DoesNotExist")]},
    {"matchExpressions": [_expression("nvidia.com/gpu.compute.major", "Exists")]},
    {"matchFields": [_expression("metadata.name", "NotIn", "generated-0")]},
]
