import pytest

from tests.compat.samples import fleet, image, labels, node
from vllm_fleet.api.pod import Gpus
from vllm_fleet.compat.affinity.selectors import selects
from vllm_fleet.compat.nodes.dra import Slice
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.gpu_facts import Report
from vllm_fleet.compat.nodes.node import gpu_node
from vllm_fleet.compat.nodes.smi import smi_nodes
from vllm_fleet.compat.placement import PodRequirements, evaluate_nodes, required_affinity
from vllm_fleet.compat.versions import Version

TWO_GPUS = PodRequirements(image(), gpus=Gpus(count=2))


def answers(demand, nodes):
    """For the only node: whether the survey accepts it, whether the affinity selects it, and why."""
    [group] = evaluate_nodes(demand, nodes)
    [only] = group.nodes.values()
    is_selected = selects(required_affinity(demand, nodes).terms, only.name, only.labels)
    return group.eligible, is_selected, [reason.code for reason in group.reasons]


@pytest.mark.parametrize(
    ("sharing", "fits"),
    [
        ({"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "1"}, False),
        ({"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "2"}, True),
        ({"cloud.google.com/gke-max-shared-clients-per-gpu": "4"}, False),
    ],
)
def test_a_two_gpu_pod_never_gets_one_card_twice(sharing, fits):
    assert answers(TWO_GPUS, fleet(node("a", labels() | sharing)))[:2] == (fits, fits)


def test_a_shared_node_does_not_cost_the_others_their_place():
    shared = labels() | {"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "1"}
    terms = required_affinity(TWO_GPUS, fleet(node("a", shared))).terms

    for more in ({}, {"nvidia.com/gpu.replicas": "1"}, shared | {"nvidia.com/gpu.count": "2"}):
        assert selects(terms, "b", labels() | more)


def test_several_mig_slices_and_a_cordon_are_warnings():
    sliced = labels() | {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}

    assert answers(TWO_GPUS, fleet(node("a", sliced))) == (True, True, ["SeveralMIGSlices"])
    assert answers(PodRequirements(image()), fleet(node("a", labels(), unschedulable=True)))[2] == [
        "NodeUnavailable"
    ]


def test_labels_that_describe_one_of_two_cards_are_not_believed():
    cards = tuple(
        Report("slice", name, capability=Version.of(cc), gpus=1) for name, cc in (("V100", 7), ("A100", 8))
    )
    mixed = gpu_node(node("a", labels(capability="8.0")), [Slice("a", 1, cards)])

    assert answers(PodRequirements(image()), Fleet([], [mixed])) == (False, False, ["NodeFactsMissing"])


def test_gkes_rtx_pro_6000_is_the_server_edition():
    [node_class] = fleet(node("a", {"cloud.google.com/gke-accelerator": "nvidia-rtx-pro-6000"})).classes

    assert (node_class.facts.product, node_class.facts.is_datacenter) == ("nvidia-rtx-pro-6000", True)


def test_a_sick_gpu_in_nvidia_smis_csv_harms_no_other():
    text = (
        "name, driver_version, compute_cap\nNVIDIA L4, 580.65.06, 8.9\n"
        "[GPU requires reset], 580.65.06, [GPU requires reset]\n"
        "Unable to determine the device handle for GPU2: 0000:3B:00.0: Unknown Error\n"
    )

    assert [each.reports[0].product for each in smi_nodes(text)] == ["NVIDIA L4", None, None]


def test_the_random_labels_that_karpenter_writes_for_a_not_in_are_no_facts():
    made_up = ("cuda.runtime-version.major", "gpu.compute.major", "gpu.compute.minor")
    node_labels = {f"nvidia.com/{key}": "5577006791947779410" for key in made_up}
    node_labels |= {"karpenter.sh/nodepool": "gpu", "node.kubernetes.io/instance-type": "p3.2xlarge"}
    [node_class] = fleet(node("new", node_labels)).classes
    assert (str(node_class.facts.capability.value), node_class.facts.cuda) == ("7.0", None)
