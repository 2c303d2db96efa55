"""How glibc's loader would find libraries in a tree. See ld.so(8)."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from posixpath import dirname, join, normpath

from vllm_fleet.inspection.checks.records import Library
from vllm_fleet.inspection.checks.stack import Stack

_ORIGIN = re.compile(r"\$(?:ORIGIN\b|\{ORIGIN\})")
_DEFAULT_FOLDERS = tuple(
    f"{prefix}/{folder}"
    for folder in ("lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "lib64", "lib")
    for prefix in ("", "/usr")
)


@dataclass(frozen=True)
class Load:
    """What opening one library brings in."""

    libraries: dict[str, Library]
    """By real path: itself, and what it needs that was not loaded yet."""
    names: frozenset[str]
    """The names that those answer to from now on."""
    missing: dict[str, str]
    """Each name that was not found, with the first library that needs it."""


class Process:
    def __init__(self, stack: Stack) -> None:
        self._tree = stack.tree
        self._library_path = stack.folders_in("LD_LIBRARY_PATH")
        self._system_folders = [*_configured_folders(stack), *_DEFAULT_FOLDERS]
        # conda's Python has this RPATH, which serves every library that it opens.
        self._interpreter_rpath = [f"{stack.conda_prefix}/lib"] if stack.conda_prefix else []
        self.libraries: dict[str, Library] = {}
        self._names: set[str] = set()

    def has_system_library(self, name: str) -> bool:
        return any(self._tree.resolve(join(folder, name)) for folder in self._system_folders)

    def keep(self, load: Load) -> None:
        self.libraries |= load.libraries
        self._names |= load.names

    def attempt(self, path: str) -> Load:
        """As dlopen, but it goes on past a missing library, and leaves the process as it was."""
        libraries: dict[str, Library] = {}
        names: set[str] = set()
        missing: dict[str, str] = {}
        ahead: deque[tuple[str, Sequence[str]]] = deque([(path, self._interpreter_rpath)])
        while ahead:
            opened_as, inherited = ahead.popleft()
            real, library = self._tree.resolve(opened_as) or (opened_as, None)
            if not isinstance(library, Library) or real in libraries or real in self.libraries:
                continue
            libraries[real] = library
            names.update(filter(None, [library.soname]))
            # RPATH also serves what a library's dependencies need. RUNPATH does not, and turns RPATH off.
            rpath = inherited if library.runpath else [*_expanded(library.rpath, opened_as), *inherited]
            folders = [
                *([] if library.runpath else rpath),
                *self._library_path,
                *_expanded(library.runpath, opened_as),
                *self._system_folders,
            ]
            for name in library.needed:
                if name in names or name in self._names:
                    continue
                if found := self._search(name, folders, library.cpu):
                    names.add(name)
                    ahead.append((found, rpath))
                else:
                    missing.setdefault(name, real)
        return Load(libraries, frozenset(names), missing)

    def _search(self, name: str, folders: Iterable[str], cpu: str) -> str | None:
        for path in (join(folder, name) for folder in folders):
            _, entry = self._tree.resolve(path) or (path, None)
            if isinstance(entry, Library) and (entry.cpu == cpu or entry.damage):
                return path
        return None


def _expanded(folders: Iterable[str], library: str) -> list[str]:
    """Relative folders are left out: they depend on where the process starts."""
    expanded = (dirname(library).join(_ORIGIN.split(folder)) for folder in folders)
    return [folder for folder in expanded if folder.startswith("/")]


def _configured_folders(stack: Stack) -> Iterator[str]:
    """Those in ld.so.conf. NVIDIA's container toolkit runs ldconfig, so a stale cache does not matter."""
    files = sorted(path for path in stack.tree.entries if "/ld.so.conf" in path)
    ahead, seen = deque(["/etc/ld.so.conf"]), set()
    while ahead:
        if (file := ahead.popleft()) in seen:
            continue
        seen.add(file)
        for line in stack.text(file).splitlines():
            match line.partition("#")[0].split():
                case ["include", *patterns]:
                    globs = [normpath(join(dirname(file), pattern)) for pattern in patterns]
                    ahead += (path for path in files if any(fnmatchcase(path, glob) for glob in globs))
                case [folder] if folder.startswith("/"):
                    yield folder
