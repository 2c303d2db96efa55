"""The CUDA version that a stack was built with."""

import re
from collections.abc import Iterable, Iterator
from posixpath import basename

from vllm_fleet.compat.versions import Fact, Version
from vllm_fleet.inspection.checks.loader import Process
from vllm_fleet.inspection.checks.stack import Stack

_RUNTIME = re.compile(r"libcudart\.so\.([1-9][0-9]?)(?![0-9])(\.[0-9]{1,2}(?![0-9]))?")
_RUNTIME_PACKAGE = re.compile(r"nvidia-cuda-runtime(-cu[0-9]+)?")
# A toolkit's PTX ISA is its own version less 4.0, but for these. 12.6 kept the ISA of 12.5.
_TOOLKIT_OF_ISA = {"8.6": "12.7", "8.7": "12.8", "8.8": "12.9"}


def runtime_major(names: Iterable[str]) -> int | None:
    return max((int(match[1]) for match in map(_RUNTIME.match, names) if match), default=None)


def cuda_version(stack: Stack, process: Process) -> Fact | None:
    """The newer of vLLM's and PyTorch's, since the driver must run both."""
    facts = []
    if stack.torch_cuda:
        facts.append(Fact(stack.torch_cuda.release, "torch/version.py"))
    for package in ("vllm", "torch"):
        if fact := _linked_with(stack, package):
            is_vague = len(fact.value.parts) == 1
            if not is_vague or all(known.value.major != fact.value.major for known in facts):
                facts.append(_with_runtime_minor(stack, process, fact) if is_vague else fact)
    return max(facts, key=lambda fact: fact.value, default=None)


def cuda_of_torch(stack: Stack) -> Version | None:
    """None for a PyTorch that is built without CUDA."""
    linked = _linked_with(stack, "torch")
    return stack.torch_cuda or (linked.value if linked else None)


def torch_build_for(stack: Stack, package: str) -> str | None:
    """The CUDA of the PyTorch build that suits a package: the installed one's, if the majors agree."""
    linked, installed = _linked_with(stack, package), cuda_of_torch(stack)
    if linked and (installed is None or installed.major != linked.value.major):
        return str(linked.value)
    return str(installed) if installed else None


def _linked_with(stack: Stack, package: str) -> Fact | None:
    """The major that a package's libraries need, and the minor if their PTX tells it."""
    libraries = stack.libraries_of(package).values()
    major = runtime_major(name for library in libraries for name in library.needed)
    if major is None:
        return None
    origin = f"{package} needs libcudart.so.{major}"
    isas = filter(None, (Version.parse(library.ptx_isa) for library in libraries))
    if isa := max((isa for isa in isas if isa.major + 4 == major and isa.minor < 100), default=None):
        toolkit = Version.of(_TOOLKIT_OF_ISA.get(str(isa), f"{major}.{isa.minor}"))
        return Fact(toolkit, f"{origin} and has PTX ISA {isa}")
    return Fact(Version.of(major), origin)


def _with_runtime_minor(stack: Stack, process: Process, fact: Fact) -> Fact:
    for version, source in _runtimes(stack, process):
        if version.major == fact.value.major:
            return Fact(version, f"{fact.origin}; the minor is that of {source}")
    return Fact(fact.value.release, f"{fact.origin}; the minor is not known")


def _runtimes(stack: Stack, process: Process) -> Iterator[tuple[Version, str]]:
    for path in process.libraries:
        if (match := _RUNTIME.match(basename(path))) and match[2]:
            yield Version.of(match[1] + match[2]), path
    for name, distribution in stack.distributions.items():
        if _RUNTIME_PACKAGE.fullmatch(name) and (version := Version.parse(distribution.version)):
            yield version.release, f"{name} {version}"
