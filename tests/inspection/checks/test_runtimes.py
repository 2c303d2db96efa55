import io

import pytest

from tests.inspection.checks.native import (
    SITE,
    extension,
    found,
    lib,
    package,
    torch,
    verdicts,
    vllm,
    without,
)
from vllm_fleet.inspection.checks.records import Text
from vllm_fleet.inspection.readers.elf_stream import PAGE_SIZE, DamageError, SparseFile

KINDS = ["image", "environment", "wheels"]
CUDA_12 = torch(cuda="12.8")
NO_CUDNN = without(torch(), "libcudnn.so.9")


@pytest.mark.parametrize("kind", KINDS)
def test_a_consistent_stack_needs_no_driver_and_a_lone_vllm_is_not_blamed(kind):
    assert found(vllm() | torch(), kind) == found(vllm(), kind) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_cuda_13_vllm_beside_a_cuda_12_pytorch(kind):
    (finding,) = found(vllm() | CUDA_12, kind)
    assert (finding.code, finding.severity) == ("CUDARuntimeMissing", "Error")
    assert "Absent: libcudart.so.13" in finding.message
    assert ("host's own libraries were not read" in finding.message) == (kind != "image")
    assert "--torch-backend=cu130" in finding.fix
    assert "torch==2.11.0" in finding.fix


def test_pytorch_does_not_preload_the_runtime_of_a_newer_cuda():
    entries = vllm() | CUDA_12 | {f"{SITE}/nvidia/cu13/lib/libcudart.so.13": lib()}
    (finding,) = found(entries)
    assert f"not on the loader's path: {SITE}/nvidia/cu13/lib/libcudart.so.13" in finding.message
    assert found(entries, LD_LIBRARY_PATH=f"{SITE}/nvidia/cu13/lib") == []


def test_a_pytorch_without_cuda_is_named():
    cpu = package(
        "torch", "2.11.0", {"torch/version.py": Text("cuda = None"), "torch/lib/libtorch.so": lib()}
    )
    (finding,) = found(vllm(imports=()) | cpu, "environment")
    assert finding.severity == "Error"
    assert "torch 2.11.0 without CUDA" in finding.message


def test_a_part_that_cudnn_opens_later_is_missed():
    parts = ("engines_precompiled", "engines_runtime_compiled", "graph", "heuristic", "ops")
    whole = vllm() | torch() | {f"{SITE}/nvidia/cudnn/lib/libcudnn_{part}.so.9": lib() for part in parts}
    assert found(whole) == []
    slimmed = without(whole, "libcudnn_engines_precompiled.so.9")
    (finding,) = found(slimmed)
    assert (finding.code, finding.severity) == ("CUDALibraryMissing", "Warning")
    assert "libcudnn_engines_precompiled.so.9" in finding.message
    assert "nvidia-cudnn-cu13==9.1.0" in finding.fix
    assert found(slimmed | {"/usr/lib64/libcudnn_engines_precompiled.so.9": lib()}) == []


def test_an_absent_cudnn_is_said_once_with_the_version_that_pytorch_pins():
    (finding,) = found(vllm() | NO_CUDNN | {"/usr/local/cuda/lib64/stubs/libcudnn.so.9": lib()})
    assert (finding.code, finding.severity) == ("CUDALibraryMissing", "Error")
    assert "Absent: libcudnn.so.9" in finding.message
    assert "--reinstall --no-deps nvidia-cudnn-cu13==9.1.0" in finding.fix


def test_a_cudnn_off_the_path_is_told_from_an_absent_one():
    entries = NO_CUDNN | {"/opt/cudnn/libcudnn.so.9": lib()}
    (finding,) = found(entries)
    assert "Absent" not in finding.message
    assert finding.fix == "Add /opt/cudnn to LD_LIBRARY_PATH."
    assert found(entries | {"/etc/ld.so.conf": Text("/opt/cudnn")}) == []


def test_what_the_host_is_meant_to_supply_is_only_a_warning():
    from_source = without(torch(requires=[]), "libcudnn.so.9")
    assert verdicts(from_source, "environment") == [("CUDALibraryMissing", "Warning")]
    assert (
        verdicts(from_source, "image")
        == verdicts(NO_CUDNN, "environment")
        == [("CUDALibraryMissing", "Error")]
    )


@pytest.mark.parametrize(
    ("version", "expected"), [("2.9.1", [("CUDALibraryMissing", "Error")]), ("2.11.0", [])]
)
def test_newer_pytorch_preloads_all_of_nvidias_wheels(version, expected):
    files = {
        f"{SITE}/vllm/_moe_C.abi3.so": lib("libnccl.so.2"),
        f"{SITE}/nvidia/nccl/lib/libnccl.so.2": lib(soname="libnccl.so.2"),
    }
    assert verdicts(vllm() | torch(version) | files) == expected


def test_older_pytorch_preloads_them_once_the_loader_has_failed():
    no_rpath = {f"{SITE}/torch/lib/libtorch_global_deps.so": lib("libcudart.so.12", "libcudnn.so.9")}
    assert found(torch("2.9.1", "12.8") | no_rpath) == []


@pytest.mark.parametrize(
    ("majors", "expected"), [((11, 12, 13), []), ((11, 12), [("CUDARuntimeMissing", "Warning")])]
)
def test_one_library_for_each_cuda_needs_only_one_that_loads(majors, expected):
    files = {
        f"bitsandbytes/libbitsandbytes_cuda{major}0.so": lib(f"libcudart.so.{major}") for major in majors
    }
    assert verdicts(vllm() | torch() | package("bitsandbytes", "0.49.0", files)) == expected


def test_another_environments_faults_do_not_count():
    other = vllm(site="/opt/old/lib/python3.12/site-packages", cuda=12)
    assert found(vllm() | torch() | other) == []


@pytest.mark.parametrize(
    ("path", "severity"),
    [
        ("vllm/_moe_C.abi3.so", "Error"),
        ("nvidia/cudnn/lib/libcudnn.so.9", "Error"),
        ("xformers/_C.so", "Warning"),
    ],
)
def test_a_damaged_library_is_an_error_if_vllm_loads_it(path, severity):
    (finding,) = found(vllm() | torch() | {f"{SITE}/{path}": extension(damage="it ends early")})
    assert (finding.code, finding.severity) == ("LibraryDamaged", severity)
    assert f"{path} (it ends early)" in finding.message


def test_a_library_beyond_the_readers_limit_is_not_called_damaged():
    file = SparseFile(io.BytesIO(bytes(2 * PAGE_SIZE)), 2 * PAGE_SIZE, lambda *_: None)
    file.advance_to(2 * PAGE_SIZE, "content")
    with pytest.raises(DamageError) as limit:
        file.read(range(8), "dynamic string table")
    cudnn = {f"{SITE}/nvidia/cudnn/lib/libcudnn.so.9": lib(damage=str(limit.value))}
    assert verdicts(vllm() | torch() | cudnn) == [("LibraryNotChecked", "Warning")]
