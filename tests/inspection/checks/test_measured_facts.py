import pytest

from tests.inspection.checks.native import SITE, extension, lib, package, torch, verdicts, vllm
from vllm_fleet.api.policy import DeclaredFacts
from vllm_fleet.compat.images.kernels import Kernels
from vllm_fleet.inspection.checks.records import Link, Tree
from vllm_fleet.inspection.checks.report import inspect


def measured(entries, **env):
    return inspect(Tree(entries, env))


@pytest.mark.parametrize(
    ("kernels", "architectures", "ptx"),
    [
        ({"52": 1, "ptx52": 1, "80": 3, "90": 3}, "8.0 9.0", ""),
        ({"75": 2, "80": 40, "ptx80": 15, "100": 25, "100f": 9, "90a": 3}, "8.0 10.0", ""),
        ({"90a": 30, "120f": 30}, "9.0a 12.0f", ""),
        ({"80": 30, "90": 30, "ptx90": 30}, "8.0 9.0", "9.0"),
        ({"80": 19, "ptx80": 19, "90": 38, "90a": 21, "ptx90": 8}, "9.0", ""),
        ({"120f": 19, "121": 8}, "12.1", ""),
        ({"89": 1}, "8.9", ""),
        ({"0": 9, "4000000000": 9, "90": 9}, "9.0", ""),
    ],
)
def test_the_general_kernels_leave_out_strays_and_special_kernels(kernels, architectures, ptx):
    facts = measured(vllm(kernels=kernels))
    assert (" ".join(facts.architectures), " ".join(facts.ptx)) == (architectures, ptx)
    declared = DeclaredFacts(cuda=facts.cuda, architectures=list(facts.architectures))
    assert str(Kernels.parse(" ".join(declared.architectures), "")) == architectures


def test_an_older_target_with_ptx_is_general_if_every_source_file_has_it():
    facts = measured(vllm(kernels={"80": 30, "ptx80": 30, "90": 30}, fatbins=30))
    assert (facts.architectures, facts.ptx) == (("8.0", "9.0"), ("8.0",))


def test_a_special_library_is_listed_but_neither_widens_nor_narrows():
    attention = {
        f"{SITE}/vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so": extension(kernels={"90a": 200, "ptx90": 1})
    }
    facts = measured(vllm(kernels={"80": 30}) | attention)
    assert facts.architectures == ("8.0",)
    assert [(each.machine_code, each.ptx) for each in facts.libraries] == [
        (("8.0",), ()),
        (("9.0a",), ("9.0",)),
    ]


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        (["80", "86", "90", "120"], "8.0 8.9 9.0 12.0"),
        (["80", "90"], "8.0 8.9 9.0"),
        (["80", "90", "ptx90"], "8.0 8.9 9.0 12.0"),
        (["86", "90a", "100"], "8.6 8.9 9.0a"),
    ],
)
def test_pytorchs_own_kernels_narrow_vllms(theirs, expected):
    ours = vllm(kernels=dict.fromkeys(["80", "89", "90", "120"], 30))
    assert " ".join(measured(ours | torch(kernels=dict.fromkeys(theirs, 400))).architectures) == expected


def test_no_card_in_common_is_an_error():
    assert verdicts(vllm(kernels={"70": 9}) | torch(kernels={"90": 9})) == [
        ("ArchitectureNotInImage", "Error")
    ]


def test_pytorchs_kernels_count_only_where_there_is_no_vllm():
    alone = torch(kernels={"80": 9, "90": 9})
    assert measured(alone).architectures == ("8.0", "9.0")
    assert measured(alone | vllm(kernels={"80": 9}, damage="it ends early")).architectures == ()


@pytest.mark.parametrize(
    ("entries", "cuda", "origin"),
    [
        (vllm(cuda=12, ptx_isa="8.8") | torch(cuda="12.8"), "12.9", "PTX ISA 8.8"),
        (vllm(cuda=12, ptx_isa="8.4") | torch(cuda="12.8"), "12.8", "torch/version.py"),
        (vllm(ptx_isa="9.1") | torch(cuda="12.8"), "13.1", "libcudart.so.13"),
        (vllm(cuda=12) | package("nvidia-cuda-runtime-cu12", "12.6.77"), "12.6", "nvidia-cuda-runtime-cu12"),
        (vllm(ptx_isa="8.8"), "13.0", "the minor is not known"),
    ],
)
def test_cuda_comes_from_the_files_not_the_variables(entries, cuda, origin):
    facts = measured(entries, CUDA_VERSION="11.8.0")
    assert facts.cuda == cuda
    assert origin in facts.cuda_origin


def test_nothing_is_claimed_of_a_tree_without_cuda():
    facts = measured(package("numpy", "2.3.5"), CUDA_VERSION="13.0.2")
    assert (facts.cuda, facts.architectures, facts.compat) == (None, (), ())


@pytest.mark.parametrize(
    ("driver", "base", "cuda", "branches"),
    [
        ("580.95.05", "13.0.2", "13.0", (535,)),
        ("580.95.05", "12.9.1", "13.0", (535, 550, 565, 570, 575)),
        ("995.10", "13.0.2", None, ()),
    ],
)
def test_compat_libraries_go_by_their_own_version(driver, base, cuda, branches):
    entries = {
        f"/usr/local/cuda-13.0/compat/libcuda.so.{driver}": lib(),
        "/usr/local/cuda-13.0/compat/libcuda.so.1": Link(f"libcuda.so.{driver}"),
        "/usr/lib/libcuda.so.570.26": lib(),
    }
    required = f"cuda>={base[:4]} brand=tesla,driver>=535,driver<536"
    (compat,) = measured(entries, CUDA_VERSION=base, NVIDIA_REQUIRE_CUDA=required).compat
    assert (compat.driver, compat.cuda, compat.branches) == (driver, cuda, branches)
