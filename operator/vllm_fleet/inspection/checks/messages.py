"""Phrases and fixes that the findings about native libraries share."""

import shlex
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from vllm_fleet.inspection.checks.installing import install_command, install_requirements
from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.util.text import some


def a_few(names: Iterable[str]) -> str:
    return some(dict.fromkeys(names), 3)


def titled(stack: Stack, package: str) -> str:
    return f"{package} {stack.version_of(package) or ''}".strip()


def pinned_version(stack: Stack, package: str, dependency: str) -> str | None:
    """The one version of a dependency that a package's metadata asks for."""
    for line in stack.distributions[package].requires if package in stack.distributions else ():
        try:
            requirement = Requirement(line)
        except (InvalidRequirement, RecursionError):
            continue
        if canonicalize_name(requirement.name) == dependency:
            exact = (s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version)
            return next(exact, None)
    return None


def installing(stack: Stack, package: str) -> str:
    """The command for this version of a package and its dependencies, for the installed PyTorch's CUDA."""
    return install_command(package, stack.version_of(package), _cuda(stack))


def reinstalling(stack: Stack, *packages: str) -> str:
    """The command that writes these packages' files anew: an installer skips what its records list."""
    versions = {name: stack.version_of(name) or pinned_version(stack, "torch", name) for name in packages}
    wanted = [
        f"{name}=={version.partition('+')[0]}" if version else name for name, version in versions.items()
    ]
    is_from_pytorch = any(name.startswith("torch") for name in packages)
    return install_requirements(wanted, _cuda(stack) if is_from_pytorch else None, again=True)


def compiling(package: str) -> str:
    """The command that builds a package from source, against what is installed."""
    options = ["--reinstall", "--no-deps", "--no-cache", "--no-build-isolation", f"--no-binary={package}"]
    return shlex.join(["uv", "pip", "install", *options, "--", package])


def _cuda(stack: Stack) -> str | None:
    return str(stack.torch_cuda) if stack.torch_cuda else None
