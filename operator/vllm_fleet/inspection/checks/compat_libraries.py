"""The cuda-compat libraries that a tree holds, and the drivers that they load on."""

import re
from dataclasses import dataclass
from posixpath import dirname

from vllm_fleet.compat.images.forward_compat import listed_branches, own_branch
from vllm_fleet.compat.images.nvidia_require import Requirements
from vllm_fleet.compat.tables import compat_branches, cuda_of_branch
from vllm_fleet.compat.versions import Version
from vllm_fleet.inspection.checks.records import Tree

_DRIVER_LIBRARY = re.compile(r".*/libcuda\.so\.([0-9]{3,4}(\.[0-9]{1,4}){1,2})")


@dataclass(frozen=True)
class CompatLibrary:
    path: str
    driver: str
    """The driver build that it was cut from."""
    cuda: str | None
    branches: tuple[int, ...]
    """The older driver branches that it loads on. Empty if they are not known."""
    origin: str | None
    """Where the branches come from."""


def compat_libraries(tree: Tree) -> tuple[CompatLibrary, ...]:
    matches = (_DRIVER_LIBRARY.fullmatch(path) for path, _ in tree.libraries() if "compat" in dirname(path))
    found = sorted((match[0], Version.of(match[1])) for match in matches if match)
    return tuple(_described(tree, path, driver) for path, driver in found)


def _described(tree: Tree, path: str, driver: Version) -> CompatLibrary:
    cuda = cuda_of_branch(driver.major)
    if cuda is None or own_branch(cuda) != driver.major:
        return CompatLibrary(path, str(driver), None, (), None)
    # The image's variables describe the libraries of its base, not others that were installed on top.
    base = Version.parse(tree.env.get("CUDA_VERSION"))
    if base and base.release == cuda and (listed := listed_branches(Requirements.read(tree.env), cuda)):
        return CompatLibrary(path, str(driver), str(cuda), listed, "NVIDIA_REQUIRE_CUDA")
    known = compat_branches(cuda)
    return CompatLibrary(path, str(driver), str(cuda), known, "the built-in table" if known else None)
