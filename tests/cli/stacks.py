"""The files of a small vLLM install."""

from tests.inspection.readers.binaries import library
from tests.inspection.readers.packing import file, metadata

SITE = "usr/local/lib/python3.12/dist-packages"


def install(cuda="13.0", targets=("80", "90"), *, runtime=None, cpu="amd64", compat=None):
    """`runtime` is the CUDA major that is installed, and `compat` the driver of the compat libraries."""
    major = cuda.partition(".")[0]
    present = f"libcudart.so.{runtime or major}"
    rpath = ["$ORIGIN/../nvidia/lib"]
    kernels = library(needed=[f"libcudart.so.{major}"], rpath=rpath, fatbins=[list(targets)] * 3, cpu=cpu)
    packages = {
        "vllm-0.33.0.dist-info/METADATA": metadata("vllm", "0.33.0"),
        "vllm/_C.abi3.so": kernels,
        "torch-2.14.0.dist-info/METADATA": metadata("torch", "2.14.0"),
        "torch/version.py": f"cuda = '{cuda}'\n".encode(),
        "torch/lib/libtorch.so": library(soname="libtorch.so", cpu=cpu),
        f"nvidia/lib/{present}": library(soname=present, cpu=cpu),
    }
    files = {f"{SITE}/{path}": content for path, content in packages.items()}
    if compat:
        files[f"usr/local/cuda/compat/libcuda.so.{compat}"] = library(soname="libcuda.so.1", cpu=cpu)
    return files


def members(files):
    return [file(path, content) for path, content in files.items()]
