import pytest

from vllm_fleet.compat.models.volumes import attachment_problem
from vllm_fleet.compat.nodes.node import Node

ZONE = "topology.kubernetes.io/zone"
NODES = [Node("a", {ZONE: "east"}), Node("b", {ZONE: "west"})]


def claim(mode):
    return {"metadata": {"name": "models"}, "spec": {"accessModes": [mode]}}


def volume(labels=None, **spec):
    return {"metadata": {"name": "disk", "labels": labels}, "spec": spec}


def confined_to(*zones):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
    return volume(nodeAffinity={"required": {"nodeSelectorTerms": [term]}})


@pytest.mark.parametrize(
    ("mode", "disk", "in_use_on", "severity"),
    [
        ("ReadWriteMany", None, ["old"], None),
        ("ReadWriteOnce", None, [], None),
        ("ReadWriteOnce", None, ["old"], "Error"),
        ("ReadWriteOnce", None, ["a"], "Warning"),
        ("ReadWriteOnce", volume(accessModes=["ReadWriteOnce", "ReadWriteMany"]), ["old"], None),
        ("ReadWriteOncePod", None, ["a"], "Error"),
        ("ReadWriteOncePod", None, [], None),
        ("ReadWriteMany", confined_to("north"), [], "Error"),
        ("ReadWriteMany", confined_to("east"), ["old"], "Warning"),
        ("ReadWriteMany", confined_to("east", "west"), ["old"], None),
        ("ReadWriteOnce", confined_to("east"), ["b"], "Error"),
        ("ReadWriteMany", volume({"failure-domain.beta.kubernetes.io/zone": "north"}), [], "Error"),
        ("ReadWriteMany", volume({ZONE: "east__west"}), [], None),
        ("ReadWriteMany", volume({"topology.kubernetes.io/region": "unlabelled-on-nodes"}), [], None),
    ],
)
def test_severity_follows_how_many_nodes_would_do(mode, disk, in_use_on, severity):
    finding = attachment_problem(claim(mode), disk, in_use_on, iter(NODES))
    assert (finding and finding.severity) == severity


def test_the_finding_names_the_claim_and_the_cause():
    finding = attachment_problem(claim("ReadWriteOnce"), None, ["old"], NODES)
    assert finding.code == "VolumeCannotAttach"
    assert finding.message == (
        "The claim models can attach to none of the 2 eligible nodes: it is ReadWriteOnce and in use on old."
    )


def test_a_lack_of_nodes_is_not_the_volumes_fault():
    assert attachment_problem(claim("ReadWriteOncePod"), None, ["old"], []) is None
