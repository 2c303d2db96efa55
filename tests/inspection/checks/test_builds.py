"""Images as people really build them, judged whole."""

import pytest

from tests.inspection.checks.native import GONE, SITE, extension, lib, package, torch, vllm, without
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.inspection.checks.facts import measured, policy_entries
from vllm_fleet.inspection.checks.records import Link, Text, Tree
from vllm_fleet.inspection.checks.report import inspect

SOUND = vllm() | torch()
CPU_TORCH = package(
    "torch", "2.11.0+cpu", {"torch/version.py": Text("cuda = None"), "torch/lib/libtorch.so": lib()}
)


def findings(entries, line="", env=(), **image_env):
    return inspect(Tree(entries, image_env), Settings.read(line.split(), env)).findings


def brief(*arguments, **options):
    return [f"{finding.severity} {finding.code}" for finding in findings(*arguments, **options)]


def test_an_image_laid_out_like_the_official_one_is_sound():
    toolkit = "/usr/local/cuda-13.0"
    base = {
        "/usr/local/cuda": Link("/etc/alternatives/cuda"),
        "/etc/alternatives/cuda": Link(toolkit),
        f"{toolkit}/lib64": Link("targets/x86_64-linux/lib"),
        f"{toolkit}/targets/x86_64-linux/lib/libcufile.so.0": lib(),
        f"{toolkit}/compat/libcuda.so.580.82.07": lib(),
    }
    extras = (
        package("deep_ep", "1.2.1", {"deep_ep_cpp.cpython-312-x86_64-linux-gnu.so": extension()})
        | package("nixl_cu12", "1.0", {"nixl_cu12/_bindings.so": lib("libcudart.so.12")})
        | package("nixl_cu13", "1.0", {"nixl_cu13/_bindings.so": lib("libcudart.so.13", "libcufile.so.0")})
        | package("six", "1.16.0", site="/usr/lib/python3/dist-packages")
    )
    line = "--all2all-backend deepep_low_latency --kv-transfer-config.kv_connector NixlConnector"
    assert brief(SOUND | base | extras, line, LD_LIBRARY_PATH="/usr/local/cuda/lib64") == []


def test_an_image_without_any_pytorch_fails():
    assert brief(vllm()) == ["Error DependencyMissing"]
    assert brief(vllm() | torch(site="/opt/elsewhere")) == ["Warning DependencyMissing"]


def test_an_editable_install_whose_checkout_was_left_behind_is_noticed():
    metadata = without(vllm(), ".so")
    assert brief(metadata | torch()) == ["Warning KernelsNotFound"]
    assert brief(metadata | torch() | {"/src/vllm/_C.abi3.so": extension()}) == []
    assert brief(metadata | CPU_TORCH) == []


def test_a_broken_extension_is_an_error_once_the_arguments_call_for_it():
    entries = SOUND | package("deep_ep", "1.0", {"deep_ep_cpp.so": extension(imports=(GONE,))})
    assert brief(entries) == ["Warning TorchABIMismatch"]
    assert brief(entries, "--all2all-backend deepep_low_latency") == ["Error TorchABIMismatch"]


@pytest.mark.parametrize(("majors", "expected"), [((12, 13), []), ((11, 12), ["Error CUDARuntimeMissing"])])
def test_requested_bitsandbytes_needs_one_build_that_loads(majors, expected):
    files = {f"bitsandbytes/libbitsandbytes_cuda{n}0.so": lib(f"libcudart.so.{n}") for n in majors}
    assert brief(SOUND | package("bitsandbytes", "0.49.0", files), "-q bitsandbytes") == expected


@pytest.mark.parametrize(
    ("in_image", "in_pod", "expected"),
    [
        ("", {"value": "/opt/cudnn"}, []),
        ("/opt/cudnn", {"value": "/usr/local/nvidia/lib64"}, ["Error CUDALibraryMissing"]),
        ("/opt/cudnn", {"valueFrom": {"secretKeyRef": {}}}, []),
    ],
)
def test_the_pods_library_path_replaces_the_images(in_image, in_pod, expected):
    entries = without(SOUND, "libcudnn.so.9") | {"/opt/cudnn/libcudnn.so.9": lib()}
    assert brief(entries, env=[{"name": "LD_LIBRARY_PATH", **in_pod}], LD_LIBRARY_PATH=in_image) == expected


def test_metadata_left_by_an_older_install_is_not_believed():
    assert brief(torch("2.9.1") | SOUND) == []
    downgraded = {f"{SITE}/torch/version.py": Text("__version__ = '2.11.0+cu130'\ncuda = '13.0'\n")}
    assert brief(torch("2.14.0") | SOUND | downgraded) == []


def test_condas_python_finds_the_libraries_of_its_prefix():
    site = "/opt/conda/lib/python3.12/site-packages"
    entries = without(vllm(site=site) | torch(site=site), "libcudnn.so.9")
    entries["/opt/conda/lib/libcudnn.so.9"] = lib()
    assert brief(entries) == ["Error CUDALibraryMissing"]
    assert brief(entries | {"/opt/conda/conda-meta/history": Text("")}) == []


def test_a_wrong_pytorch_is_one_finding():
    assert brief(vllm(imports=(GONE,)) | torch("2.14.0")) == ["Error TorchABIMismatch"]
    assert brief(vllm() | torch("2.14.0")) == ["Error TorchABIMismatch"]


def test_a_cpu_pytorch_on_a_cuda_base_is_sent_to_a_cuda_build():
    (finding,) = findings(vllm() | CPU_TORCH | {"/usr/lib/libcudart.so.13": lib()})
    assert "--torch-backend=cu130" in finding.fix


def test_a_library_left_by_another_build_of_vllm_is_not_blamed_on_pytorch():
    (finding,) = findings(SOUND | {f"{SITE}/vllm/_moe_C.abi3.so": extension(cuda=12)})
    assert "vllm==0.20.0" in finding.fix


def test_an_absurd_cuda_version_does_not_reach_the_policy():
    inspection = inspect(Tree(SOUND | {f"{SITE}/torch/version.py": Text("cuda = '99999999.0'")}))
    (entry,) = policy_entries("sha256:" + "a" * 64, [measured(inspection, "amd64")], 1)
    assert entry.cuda == "13.0"
