import pytest

from tests.compat.samples import fleet, image, labels, node
from vllm_fleet.api.pod import Gpus
from vllm_fleet.compat.nodes.dra import read_slice
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.gpu_models import gpu_model_of, is_datacenter, nominal_memory_mib
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.compat.placement import PodRequirements, evaluate_nodes
from vllm_fleet.compat.tables import instance_products

AMD64 = {"kubernetes.io/arch": "amd64"}
TYPE = "node.kubernetes.io/instance-type"


def gfd(**values):
    return {f"nvidia.com/{key.replace('_', '.', 1).replace('_', '-')}": v for key, v in values.items()}


def class_of(node_labels, annotations=None, slices=()):
    manifest = {"metadata": {"name": "n", "labels": node_labels, "annotations": annotations}}
    return Fleet((), [gpu_node(manifest, slices)]).class_of("n")


def versions(facts):
    return [fact and str(fact.value) for fact in (facts.driver, facts.cuda, facts.capability)]


def codes(manifest, gpus=1):
    (group,) = evaluate_nodes(PodRequirements(image(), gpus=Gpus(count=gpus)), fleet(manifest))
    return [reason.code for reason in group.reasons]


def resource_slice(*devices, generation=1, driver="gpu.nvidia.com"):
    spec = {"driver": driver, "nodeName": "n", "pool": {"generation": generation}, "devices": list(devices)}
    return read_slice({"spec": spec})


def device(product="NVIDIA L4", capability="8.9.0", driver="580.65.6"):
    stated = {"driverVersion": driver, "cudaDriverVersion": "13.0.0", "cudaComputeCapability": capability}
    attributes = {name: {"version": value} for name, value in stated.items()}
    return {
        "attributes": attributes | {"productName": {"string": product}, "type": {"string": "gpu"}},
        "capacity": {"memory": {"value": "23034Mi"}},
    }


@pytest.mark.parametrize(
    ("product", "card", "datacenter", "gb"),
    [
        ("NVIDIA-A10", "A10", True, 24),
        ("NVIDIA-A100-SXM4-80GB", "A100", True, 80),
        ("nvidia-tesla-a100", "A100", True, None),
        ("NVIDIA RTX A1000", "RTX A1000", None, 8),
        ("A100-SXM4-40GB-MIG-1g.5gb", "A100", True, 5),
        ("NVIDIA-A100-80GB-PCIe-MIG-INVALID", "A100", True, None),
        ("NVIDIA-A10-12Q", "A10", True, 12),
        ("GRID-A100D-20C", "A100", True, 20),
        ("Tesla-T4-SHARED", "T4", True, 16),
        ("NVIDIA-T400-4GB", "T400", None, None),
        ("NVIDIA-H20", "H20", True, None),
        ("NVIDIA-GB200", "GB200", True, 192),
        ("rtx-pro-server-6000", "RTX PRO 6000 Server", True, 96),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", None, 48),
        ("RTX 6000", None, None, None),
        ("NVIDIA-GeForce-RTX-4090", "RTX 4090", False, 24),
        ("NVIDIA RTX A4000 Laptop GPU", "RTX A4000", False, None),
        ("NVIDIA GeForce RTX 9090", None, False, None),
        ("L4 or H100", None, None, None),
    ],
)
def test_cards_are_matched_by_whole_words(product, card, datacenter, gb):
    found = gpu_model_of(product)
    assert (found and found.name, is_datacenter(product)) == (card, datacenter)
    assert nominal_memory_mib(product) == (gb and gb * 1024)


def test_every_instance_type_names_a_card_and_its_size():
    assert [glob for glob, product in instance_products() if not nominal_memory_mib(product)] == []


@pytest.mark.parametrize(
    ("extra", "mib"),
    [
        (gfd(gpu_memory="81559"), 81559),
        (gfd(gpu_memory="16106127360"), 15360),
        (gfd(gpu_memory="unknown"), None),
        (gfd(gpu_memory="80000", gpu_replicas="4", gpu_sharing_strategy="mps"), 20000),
        (gfd(gpu_memory="80000", gpu_replicas="4", gpu_sharing_strategy="time-slicing"), 80000),
    ],
)
def test_memory_is_what_a_pod_gets(extra, mib):
    assert class_of(labels() | extra).facts.memory_mib == mib


def test_under_mixed_mig_a_pod_gets_the_slice_that_it_names():
    found = class_of(labels() | gfd(gpu_memory="81920", gpu_replicas="0", mig_strategy="mixed"))
    resources = ("nvidia.com/mig-2g.20gb", "nvidia.com/gpu")
    assert [found.offering(resource).facts.memory_mib for resource in resources] == [20480, 81920]


@pytest.mark.parametrize(
    ("node_labels", "card", "capability"),
    [
        ({"cloud.google.com/gke-accelerator": "nvidia-h100-mega-80gb"}, "H100", "9.0"),
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g"}, "A10G", "8.6"),
        ({"eks.amazonaws.com/instance-gpu-name": "l40s"}, "L40S", "8.9"),
        ({"karpenter.azure.com/sku-gpu-name": "A100"}, "A100", "8.0"),
        ({TYPE: "g5g.xlarge"}, "T4G", "7.5"),
        ({TYPE: "g2-standard-4"}, "L4", "8.9"),
        ({"beta.kubernetes.io/instance-type": "Standard_NC6s_v3"}, "V100", "7.0"),
        ({TYPE: "Standard_NC24ads_A100_v4"}, "A100", "8.0"),
        ({TYPE: "H100-SXM-8-80G"}, "H100", "9.0"),
        ({"kubernetes.azure.com/accelerator": "nvidia"}, None, None),
        (gfd(gpu_product="NVIDIA-H200"), "H200", "9.0"),
    ],
)
def test_providers_tell_the_card_and_not_the_driver(node_labels, card, capability):
    facts = class_of(node_labels | {"cloud.google.com/gke-gpu-driver-version": "latest"}).facts
    assert (facts.gpu_model, versions(facts)) == (card, [None, None, capability])


@pytest.mark.parametrize(
    "node_labels",
    [
        {TYPE: "m5.large"},
        {TYPE: "g6-standard-2"},
        {TYPE: "Standard_NV8as_v4"},
        {"cloud.google.com/gke-accelerator": "tpu-v5-lite"},
        {
            TYPE: "g4ad.xlarge",
            "karpenter.k8s.aws/instance-gpu-name": "radeon-pro-v520",
            "karpenter.k8s.aws/instance-gpu-manufacturer": "amd",
        },
    ],
)
def test_other_makers_nodes_are_left_out(node_labels):
    assert gpu_node({"metadata": {"name": "n", "labels": node_labels}}) is None


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"full": "580.65.06"}, ["580.65.06", "13.0"]),
        ({"major": "570", "minor": "86", "revision": ""}, ["570.86", "12.8"]),
        ({"major": "535"}, ["535", "12.2"]),
        ({"minor": "580"}, [None, None]),
        ({"full": "latest"}, [None, None]),
    ],
)
def test_gke_annotates_the_driver(parts, expected):
    annotations = {f"cloud.google.com/cuda.driver-version.{part}": value for part, value in parts.items()}
    facts = class_of({"cloud.google.com/gke-accelerator": "nvidia-l4"}, annotations).facts
    assert versions(facts) == [*expected, "8.9"]


def test_slices_describe_a_node_that_has_no_labels():
    stale = resource_slice(device(driver="535.1.0"), generation=0)
    found = class_of(AMD64, slices=[stale, resource_slice(device(), {"basic": device()})])
    assert versions(found.facts) == ["580.65.6", "13.0", "8.9"]
    assert (found.pool.name, found.facts.memory_mib) == ("nvidia-l4-r580", 23034)
    assert resource_slice(device(), driver="gpu.amd.com") is None


def test_a_node_with_several_kinds_of_card_has_no_one_capability():
    found = class_of(AMD64, slices=[resource_slice(device(), device("Tesla T4", "7.5.0"))])
    assert versions(found.facts) == ["580.65.6", "13.0", None]


def test_discovery_outranks_other_sources_even_with_nonsense():
    slices = [resource_slice(device())]
    assert versions(class_of(labels("12.2", "535.1"), slices=slices).facts) == ["535.1", "12.2", "9.0"]
    nonsense = labels("0.0", "unknown", "unknown")
    assert versions(class_of(nonsense, slices=slices).facts) == [None, None, None]


def test_windows_is_refused_under_the_old_label_too():
    windows = AMD64 | {"beta.kubernetes.io/os": "windows", TYPE: "Standard_NC4as_T4_v3"}
    assert codes(node("n", windows)) == ["WrongOperatingSystem"]


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [
        ("gpu-driver-upgrade-state", "upgrade-done", []),
        ("gpu-driver-upgrade-state", "upgrade-required", []),
        ("gpu-driver-upgrade-state", "pod-restart-required", ["NodeUnavailable"]),
        ("gpu-driver-upgrade-state", "upgrade-failed", ["NodeUnavailable"]),
        ("gpu.deploy.gpu-feature-discovery", "paused-for-driver-upgrade", ["NodeUnavailable"]),
    ],
)
def test_a_node_in_a_driver_upgrade_is_no_capacity(label, value, expected):
    assert codes(node("n", labels() | {f"nvidia.com/{label}": value})) == expected


def test_shares_of_one_card_are_not_two_gpus():
    shared = node("n", labels() | gfd(gpu_count="1", gpu_replicas="8"))
    assert (codes(shared), codes(shared, gpus=2)) == ([], ["TooFewGPUs"])
