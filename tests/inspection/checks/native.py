"""Records shaped like those of real installs."""

from vllm_fleet.inspection.checks.pins import pin_findings
from vllm_fleet.inspection.checks.records import DeviceCode, Distribution, Library, Text, Tree
from vllm_fleet.inspection.checks.report import inspect
from vllm_fleet.inspection.checks.stack import Stack

SITE = "/usr/local/lib/python3.12/dist-packages"
CHECK = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
GONE = "_ZN3c104cuda9SetDeviceEi"


def lib(*needed, cpu="amd64", **fields):
    return Library(cpu, needed=needed, **fields)


def code(objects):
    """From a count of objects by target, such as {"90a": 3, "ptx80": 1}."""
    return tuple(
        DeviceCode(
            name.startswith("ptx"), int(name.strip("ptxaf")), name.lstrip("ptx0123456789"), count, count
        )
        for name, count in objects.items()
    )


def package(name, version, files=(), requires=(), site=SITE):
    metadata = {f"{name}-{version}.dist-info/METADATA": Distribution(name, version, tuple(requires))}
    return {f"{site}/{path}": entry for path, entry in {**metadata, **dict(files)}.items()}


def torch(version="2.11.0", cuda="13.0", kernels=(), site=SITE, requires=None):
    major = cuda.partition(".")[0]
    runtime, folder = f"libcudart.so.{major}", "cu13" if major == "13" else "cuda_runtime"
    rpath = (f"$ORIGIN/../../nvidia/{folder}/lib", "$ORIGIN/../../nvidia/cudnn/lib", "$ORIGIN")
    files = {
        "torch/version.py": Text(f"cuda: Optional[str] = '{cuda}'\n"),
        "torch/lib/libtorch_global_deps.so": lib(runtime, rpath=rpath),
        "torch/lib/libtorch.so": lib("libc10.so", "libtorch_cuda.so", rpath=rpath, soname="libtorch.so"),
        "torch/lib/libc10.so": lib(torch_exports=(CHECK,)),
        "torch/lib/libtorch_cuda.so": lib(runtime, "libcudnn.so.9", device_code=code(dict(kernels))),
        f"nvidia/{folder}/lib/{runtime}": lib(soname=runtime),
        "nvidia/cudnn/lib/libcudnn.so.9": lib(soname="libcudnn.so.9"),
    }
    requires = [f"nvidia-cudnn-cu{major}==9.1.0"] if requires is None else requires
    return package("torch", version, files, requires, site)


def extension(cuda=13, imports=(CHECK,), kernels=(), **fields):
    needed = ("libtorch.so", f"libcudart.so.{cuda}", "libcuda.so.1", "libc.so.6")
    return lib(*needed, torch_imports=imports, device_code=code(dict(kernels)), **fields)


def vllm(version="0.20.0", site=SITE, **fields):
    return package("vllm", version, {"vllm/_C.abi3.so": extension(**fields)}, ["torch==2.11.0"], site)


def without(entries, ending):
    return {path: entry for path, entry in entries.items() if not path.endswith(ending)}


def found(entries, kind="image", **env):
    """The findings that come from the libraries, not from the metadata."""
    tree = Tree(entries, env, kind)
    return [finding for finding in inspect(tree).findings if finding not in pin_findings(Stack(tree))]


def verdicts(entries, kind="image", **env):
    return [(finding.code, finding.severity) for finding in found(entries, kind, **env)]
