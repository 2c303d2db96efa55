"""Phrases that the findings share, and the commands that they offer as fixes.

Names and versions come from files, so a command quotes each.
"""

import shlex
from collections.abc import Iterable, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from vllm_fleet.inspection.checks.stack import Stack
from vllm_fleet.util.text import some

# The values of --torch-backend in `uv pip install --help` that vLLM's PyTorch releases are built for.
_TORCH_BACKENDS = ("11.8", "12.1", "12.4", "12.6", "12.8", "12.9", "13.0", "13.2")
_USUAL = {"11": "11.8", "12": "12.8", "13": "13.0"}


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


def install_command(name: str, version: str | None, cuda: str | None) -> str:
    """With `cuda`, such as "13.0" or "13", PyTorch comes in its build for that CUDA."""
    # A local version names a build, and keeping it would contradict the back end.
    wanted = version and (version.partition("+")[0] if cuda else version)
    return install_requirements([f"{name}=={wanted}" if wanted else name], cuda)


def install_requirements(requirements: Sequence[str], cuda: str | None = None, *, again: bool = False) -> str:
    """`again` rewrites the files of packages that are installed already, and of no others."""
    options = ["--reinstall", "--no-deps"] if again else []
    if backend := _torch_backend(cuda):
        # Any build of the right version satisfies uv, so it would keep the one for another CUDA.
        options += [f"--torch-backend={backend}", *([] if again else ["--reinstall-package=torch"])]
    return _command(["uv", "pip", "install", *options], requirements)


def uninstall_command(names: Sequence[str]) -> str:
    return _command(["uv", "pip", "uninstall"], names)


def _command(start: Sequence[str], operands: Sequence[str]) -> str:
    no_more_options = ["--"] if any(operand.startswith("-") for operand in operands) else []
    words = ("".join(char if char.isprintable() else "?" for char in operand) for operand in operands)
    return shlex.join([*start, *no_more_options, *words])


def _torch_backend(cuda: str | None) -> str | None:
    """That of this CUDA, or else the one that most releases of its major have."""
    major, _, rest = (cuda or "").partition(".")
    exact = f"{major}.{rest.partition('.')[0]}"
    chosen = exact if exact in _TORCH_BACKENDS else _USUAL.get(major)
    return chosen and "cu" + chosen.replace(".", "")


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
