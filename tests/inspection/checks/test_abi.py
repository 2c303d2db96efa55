import io

import pytest

from tests.inspection.checks.native import (
    CHECK,
    GONE,
    SITE,
    extension,
    found,
    lib,
    package,
    torch,
    verdicts,
    vllm,
)
from tests.inspection.readers.binaries import library
from vllm_fleet.inspection.readers.elf import read_library


def test_vllm_beside_another_pytorch_is_sent_to_the_one_it_pins():
    (finding,) = found(vllm(imports=(CHECK, GONE)) | torch("2.14.0"))
    assert (finding.code, finding.severity) == ("TorchABIMismatch", "Error")
    assert "torch 2.14.0 lacks a symbol needed by vllm/_C.abi3.so: c10::cuda::SetDevice" in finding.message
    assert "torch==2.11.0" in finding.fix


@pytest.mark.parametrize(
    ("name", "path", "severity"),
    [
        ("torchvision", "torchvision/_C.so", "Error"),
        ("torchvision", "torchvision/image.so", "Warning"),
        ("flash_attn", "flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so", "Error"),
        ("xformers", "xformers/_C.so", "Warning"),
        ("deep_ep", "deep_ep_cpp.cpython-312-x86_64-linux-gnu.so", "Warning"),
    ],
)
def test_only_what_is_imported_at_start_is_an_error(name, path, severity):
    other = package(name, "1.0", {path: extension(imports=(GONE,))})
    assert verdicts(vllm() | torch() | other) == [("TorchABIMismatch", severity)]


def test_a_package_gets_one_finding_with_a_few_symbols():
    files = {
        f"xformers/{name}.so": extension(imports=tuple(f"_ZN3c102{name}{n}Ev" for n in range(5)))
        for name in "ab"
    }
    (finding,) = found(torch() | package("xformers", "0.0.33", files))
    assert "10 symbols" in finding.message
    assert finding.message.count("c10::") == 3


@pytest.mark.parametrize("runpath", [("$ORIGIN",), ()])
def test_a_library_of_the_extensions_own_may_provide_a_symbol(runpath):
    files = {
        "ext/_C.so": lib("libcore.so", runpath=runpath, torch_imports=(GONE,)),
        "ext/libcore.so": lib(torch_exports=(GONE,)),
    }
    assert found(torch() | package("ext", "1.0", files)) == []
    unrelated = files | {"ext/_C.so": lib(torch_imports=(GONE,))}
    assert verdicts(torch() | package("ext", "1.0", unrelated)) == [("TorchABIMismatch", "Warning")]


@pytest.mark.parametrize(("built_for", "count"), [("torch29", 0), ("torch211", 1)])
def test_a_library_named_for_another_pytorch_is_never_opened(built_for, count):
    files = {f"addon/libaddon_{built_for}-cuda.so": extension(imports=(GONE,))}
    assert len(found(torch() | package("addon", "1.0", files))) == count


def test_a_damaged_pytorch_is_not_said_to_lack_symbols():
    damaged = {f"{SITE}/torch/lib/libc10.so": lib(damage="it ends early")}
    assert verdicts(vllm() | torch() | damaged) == [("LibraryDamaged", "Error")]


def test_both_faults_are_found_in_a_real_shared_object():
    content = library(needed=["libtorch.so", "libcudart.so.12"], imports=[CHECK, GONE])
    entries = vllm() | torch() | {f"{SITE}/vllm/_C.abi3.so": read_library(io.BytesIO(content), len(content))}
    assert verdicts(entries) == [("CUDARuntimeMissing", "Error"), ("TorchABIMismatch", "Error")]
