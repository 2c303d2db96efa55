"""The commands that findings offer as fixes. Names and versions come from files, so each is quoted."""

import shlex
from collections.abc import Sequence

# The values of --torch-backend in `uv pip install --help` that vLLM's PyTorch releases are built for.
_TORCH_BACKENDS = ("11.8", "12.1", "12.4", "12.6", "12.8", "12.9", "13.0", "13.2")
_USUAL = {"11": "11.8", "12": "12.8", "13": "13.0"}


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
