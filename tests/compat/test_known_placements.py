"""Kinds of placement that people have reported to work or to fail, and their near neighbours."""

from dataclasses import replace

import pytest

from tests.compat.base_images import base_image
from tests.compat.samples import TURING_TO_BLACKWELL, labels
from vllm_fleet.api.findings import Verdict
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.gfd import read_labels
from vllm_fleet.compat.nodes.gpu_facts import combine
from vllm_fleet.compat.nodes.providers import provider_reports
from vllm_fleet.compat.verdict import judge

CARDS = {
    "H100": ("NVIDIA-H100-80GB-HBM3", "9.0"),
    "V100": ("Tesla-V100-SXM2-32GB", "7.0"),
    "B300": ("NVIDIA-B300-SXM6-AC", "10.3"),
    "A6000": ("NVIDIA-RTX-A6000", "8.6"),
    "laptop": ("NVIDIA-RTX-A2000-Laptop-GPU", "8.6"),
    "4090": ("NVIDIA-GeForce-RTX-4090", "8.9"),
    "5070": ("NVIDIA-GeForce-RTX-5070-Ti", "12.0"),
}
ON = {"VLLM_ENABLE_CUDA_COMPATIBILITY": " True"}
ON_PATH = {"LD_LIBRARY_PATH": "/usr/local/cuda-12.9/compat/:/usr/local/cuda/lib64"}
HOST_FIRST = {"LD_LIBRARY_PATH": "/usr/lib/x86_64-linux-gnu:/usr/local/cuda/compat"}
UNCHECKED = {"NVIDIA_DISABLE_REQUIRE": "1"}


def image(tag, cuda, env):
    config = base_image(cuda) | {"TORCH_CUDA_ARCH_LIST": TURING_TO_BLACKWELL}
    return image_facts(ImageReference.parse(f"vllm/vllm-openai:{tag}"), {"amd64": config}).run_with(env)


def node(card, branch):
    product, capability = CARDS[card]
    return read_labels(labels(None, f"{branch}.57.08", capability) | {"nvidia.com/gpu.product": product})


@pytest.mark.parametrize(
    ("tag", "cuda", "env", "card", "branch", "expected"),
    [
        ("v0.19.0", "12.9", {}, "H100", 535, "MinorVersion MinorVersionCompatibility"),
        ("v0.11.2", "12.9", {}, "H100", 550, "MinorVersion MinorVersionCompatibility"),
        ("v0.19.0", "12.9", {}, "H100", 555, "Unknown RequirementNotMet"),
        ("v0.19.0", "12.9", UNCHECKED, "H100", 555, "MinorVersion MinorVersionCompatibility"),
        ("v0.22.1-cu129", "12.9", {}, "laptop", 573, "Incompatible DriverTooOld"),
        ("v0.22.1-cu129", "12.9", {}, "4090", 570, "Incompatible DriverTooOld"),
        ("v0.22.1-cu129", "12.9", {}, "4090", 575, "eligible Native"),
        ("v0.20.0", "13.0", {}, "H100", 535, "ForwardCompat DriverTooOld"),
        ("v0.20.0", "13.0", {}, "H100", 560, "Incompatible DriverTooOld"),
        ("v0.20.0", "13.0", {}, "4090", 570, "Incompatible DriverTooOld"),
        ("v0.20.0", "13.0", {}, "V100", 580, "Incompatible ArchitectureNotInImage"),
        # With the compat libraries on.
        ("v0.19.0", "12.9", ON, "H100", 550, "eligible ForwardCompat ForwardCompatibility"),
        ("v0.23.0", "13.0", ON, "H100", 580, "eligible Native CompatLibrariesNotNeeded"),
        ("v0.20.0", "13.0", ON, "H100", 590, "Incompatible CompatLibraryMismatch"),
        ("v0.20.0", "13.0", ON, "H100", 560, "Incompatible CompatLibraryMismatch"),
        ("v0.20.0", "13.0", ON, "4090", 570, "Incompatible CompatLibraryMismatch"),
        ("v0.20.0", "13.0", ON, "A6000", 570, "Unknown NodeFactsMissing"),
        ("v0.14.1", "12.9", ON, "H100", 590, "eligible Native"),  # It has no such switch.
        ("v0.14.1", "12.9", ON_PATH, "H100", 590, "Incompatible CompatLibraryMismatch"),
        ("v0.14.1", "12.9", HOST_FIRST, "H100", 590, "eligible Native"),
        # Defects.
        ("v0.9.2", "12.8", {}, "5070", 575, "eligible Native"),
        ("v0.10.0", "12.8", {}, "5070", 575, "Incompatible KnownDefect"),
        ("v0.10.0", "12.8", {}, "H100", 575, "eligible Native"),
        ("v0.11.2", "12.9", {}, "B300", 580, "Incompatible KnownDefect KnownDefect"),
        ("v0.11.2", "12.9", {"TRITON_PTXAS_PATH": "/bin/ptxas"}, "B300", 580, "Unknown KnownDefect"),
        ("v0.19.1", "12.9", {}, "B300", 580, "Unknown KnownDefect"),
        ("v0.19.1-cu130", "13.0", {}, "B300", 580, "eligible Native"),
        ("v0.15.0", "12.9", {}, "H100", 575, "eligible Native"),
        ("v0.15.0", "12.9", {}, "H100", 580, "Unknown KnownDefect"),
        ("v0.15.0", "12.9", HOST_FIRST, "H100", 580, "eligible Native"),
    ],
)
def test_verdict_by_default(tag, cuda, env, card, branch, expected):
    judgement = judge(image(tag, cuda, env), node(card, branch))
    words = ["eligible"] * judgement.suits(Verdict.NATIVE) + [judgement.verdict]
    assert " ".join(words + [reason.code for reason in judgement.reasons]) == expected


@pytest.mark.parametrize(
    ("mode", "branches"),
    [
        (Verdict.NATIVE, [575, 580]),
        (Verdict.MINOR_VERSION, [535, 575, 580]),
        (Verdict.FORWARD_COMPAT, [535]),
        (Verdict.UNKNOWN, [575, 580]),
    ],
)
def test_a_mode_is_not_a_rank(mode, branches):
    facts = image("v0.19.0", "12.9", {})
    assert [
        b for b in (470, 535, 555, 575, 580) if judge(facts, node("H100", b), mode).suits(mode)
    ] == branches


def test_the_libraries_may_fail_on_a_later_build_of_their_own_branch():
    judgement = judge(image("v0.23.0", "13.0", ON), read_labels(labels("13.0", "580.126.09")))
    assert (judgement.verdict, judgement.reasons[0].code) == ("Unknown", "CompatLibraryMismatch")


def test_a_requirement_that_only_some_runtimes_check_is_a_warning():
    judgement = judge(image("v0.33.0", "13.0", {"NVIDIA_REQUIRE_ARCH": "arch>=10"}), node("H100", 580))
    assert (judgement.verdict, judgement.reasons[0].code) == ("Native", "RequirementNotMet")


def test_on_gke_the_driver_must_be_on_the_library_path():
    reports = list(provider_reports({}, {"cloud.google.com/cuda.driver-version.full": "580.65"}))
    driver = combine({}, reports).driver
    on_gke = replace(node("H100", 580), driver=driver)

    def codes(path):
        return [r.code for r in judge(image("v0.9.0", "12.8", {"LD_LIBRARY_PATH": path}), on_gke).reasons]

    assert codes("/usr/local/cuda/lib64") == ["DriverNotOnLibraryPath"]
    assert codes("/usr/local/nvidia/lib64:/usr/local/cuda/lib64") == []
