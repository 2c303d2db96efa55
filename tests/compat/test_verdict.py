import pytest

from tests.compat.samples import image, labels
from vllm_fleet.compat.nodes.gfd import read_labels
from vllm_fleet.compat.verdict import judge


def verdict(facts, node_labels):
    judgement = judge(facts, read_labels(node_labels))
    return " ".join([judgement.verdict, *(reason.code for reason in judgement.reasons)])


MINOR = "MinorVersion MinorVersionCompatibility"
TOO_OLD = "Incompatible DriverTooOld"
UNKNOWN = "Unknown NodeFactsMissing"


@pytest.mark.parametrize("deprecated", [False, True])
@pytest.mark.parametrize(
    ("needed", "cuda", "driver", "expected"),
    [
        ("13.0.2", "13.0", "580.65.06", "Native"),
        ("12.9.1", "13.0", "580.142", "Native"),
        ("12.9.1", "12.10", "579.1", "Native"),
        ("12.9.1", "12.2", "535.104.05", MINOR),
        ("13.0.2", "12.9", "575.57.08", TOO_OLD),
        ("10.2", "10.1", "418.39", TOO_OLD),
        ("14.1", "14.2", "700.1", "Native"),
        ("14.0", "13.5", "620.1", TOO_OLD),
        ("13.0.2", "unknown.unknown", "580.65.06", UNKNOWN),
        ("13.0.2", "0.0", "unknown", UNKNOWN),
        # Without CUDA labels the driver's branch decides.
        ("12.9.1", None, "575.51.02", "Native"),
        ("12.9.1", None, "570.26", MINOR),
        ("13.2.1", None, "600.1", "Native"),
        ("13.0.2", None, "700.1", "Native"),
        ("14.0", None, "700.1", UNKNOWN),
        ("13.0.2", None, None, UNKNOWN),
    ],
)
def test_driver(needed, cuda, driver, expected, deprecated):
    assert verdict(image(needed), labels(cuda, driver, deprecated=deprecated)) == expected


@pytest.mark.parametrize(
    ("targets", "runs", "fails"),
    [
        ("8.0", "8.0 8.6 8.9", "7.5 9.0 10.0"),
        ("8.6;10.0", "8.9 10.0 10.3", "8.0 12.0 1.0"),
        ("9.0+PTX", "9.0", "10.0 12.0"),
        ("10.0a", "10.0", "10.3"),
        ("10.3f 12.0f", "10.3 10.7 12.1", "10.0 11.0"),
        ("Ampere Hopper+PTX", "8.0 8.9 9.0", "7.5"),
    ],
)
def test_kernels(targets, runs, fails):
    def verdicts(capabilities):
        return {verdict(image(architectures=targets), labels(capability=c)) for c in capabilities.split()}

    assert verdicts(runs) == {"Native"}
    assert verdicts(fails) == {"Incompatible ArchitectureNotInImage"}


@pytest.mark.parametrize(
    ("facts", "node_labels", "expected"),
    [
        (image(), labels(cpu="arm64"), "Incompatible WrongCPUArchitecture"),
        (image(), labels(cpu=None), UNKNOWN),
        (image(), labels(capability=None), UNKNOWN),
        (image(), labels() | {"kubernetes.io/os": "windows"}, "Incompatible WrongOperatingSystem"),
        (image(cuda=""), labels(), "Unknown ImageFactsMissing"),
        (image(architectures="9.0 Future"), labels(), "Unknown ImageFactsMissing"),
        (image(), labels("12.2", capability=None), "Incompatible NodeFactsMissing DriverTooOld"),
        (image(), labels("13.0", deprecated=True) | labels("12.9"), TOO_OLD),
        (image("12.9", "7.0 9.0"), labels(capability="7.0"), "Native"),
        (image("13.0", "7.0 9.0"), labels(capability="7.0"), "Incompatible ArchitectureNotInImage"),
    ],
)
def test_platforms_and_missing_or_conflicting_facts(facts, node_labels, expected):
    assert verdict(facts, node_labels) == expected


def test_every_refusal_explains_itself():
    (reason,) = judge(image(), read_labels(labels("12.9", "575.57.08"))).reasons
    assert str(reason) == (
        "Driver 575.57.08 runs CUDA up to 12.9 (from the labels nvidia.com/cuda.runtime-version.*),"
        " and the image needs CUDA 13.0 (from the image's CUDA_VERSION)."
        " Use a pool with driver 580 or newer, or an image built for CUDA 12.9 or older."
    )
