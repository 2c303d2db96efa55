"""Scans what a path holds: a wheel, a folder of wheels, or an environment.

That is a virtual environment, a conda prefix, a site-packages folder or an unpacked root file system.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from vllm_fleet.inspection.checks.records import Entry, Link, Tree
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError, naming
from vllm_fleet.inspection.readers.files import is_wanted, read_entry
from vllm_fleet.inspection.readers.progress import NO_PROGRESS, ScanProgress
from vllm_fleet.inspection.readers.wheels import scan_wheels

_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


def scan_path(path: Path, progress: ScanProgress = NO_PROGRESS) -> Tree:
    try:
        path.stat()
        if not path.is_dir():
            return scan_wheels([path], progress)
        if not _is_environment(path) and (wheels := sorted(path.glob("*.whl"))):
            return scan_wheels(wheels, progress)
        return _scan_environment(path, progress)
    except OSError as error:
        raise ScanError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _is_environment(folder: Path) -> bool:
    return _is_prefix(folder) or _is_root(folder) or any(folder.glob("*.dist-info"))


def _scan_environment(folder: Path, progress: ScanProgress) -> Tree:
    """Paths are this machine's, except in a root file system, where `folder` is /."""
    entries: dict[str, Entry] = {}
    files: list[tuple[str, Path, int]] = []
    with naming(str(folder)):
        for path, found in _Walk(folder.resolve()):
            if isinstance(found, Link):
                entries[path] = found
            else:
                files.append((path, found, found.stat().st_size))
        total = sum(size for _, _, size in files)
        limits.UNPACKED.check(total)
    progress.begin(total)
    for path, file, size in files:
        with file.open("rb") as stream:
            if entry := read_entry(path, stream, size):
                entries[path] = entry
        progress.advance(size)
    if all(isinstance(entry, Link) for entry in entries.values()):
        raise ScanError(f"{folder} holds no wheels, Python packages or shared libraries")
    return Tree(dict(sorted(entries.items())), kind="environment")


def _is_prefix(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _is_root(folder: Path) -> bool:
    return not _is_prefix(folder) and (folder / "usr").is_dir() and (folder / "etc").is_dir()


class _Walk:
    """Yields the links, and the regular files worth reading, each with its path in the tree."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._is_root = _is_root(top)
        self._walked = {top: "" if self._is_root else str(top).rstrip("/")}
        self._ahead = list(self._walked.items())

    def __iter__(self) -> Iterator[tuple[str, Link | Path]]:
        count = 0
        while self._ahead:
            folder, folder_path = self._ahead.pop()
            for item in self._list(folder):
                limits.ENTRIES.check(count := count + 1)
                path = f"{folder_path}/{item.name}"
                if item.is_symlink():
                    if found := self._follow(Path(item), path):
                        yield path, found
                elif item.is_dir():
                    if path not in _KERNEL_FOLDERS:
                        self._ahead.append((Path(item), path))
                elif item.is_file() and is_wanted(path):
                    yield path, Path(item)

    def _list(self, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as items:
                return sorted(items, key=lambda item: item.name)
        except PermissionError:
            # Every root file system has private folders. Among packages, one would hide what we look for.
            if self._is_root and "-packages" not in str(folder):
                return []
            raise

    def _follow(self, link: Path, path: str) -> Link | Path | None:
        """What a link out of an environment leads to counts as being there: uv can install that way."""
        if self._is_root:
            return Link(str(link.readlink()))
        target = Path(os.path.realpath(link))  # Unlike Path.resolve, it does not raise in a loop.
        for folder, folder_path in self._walked.items():
            if target.is_relative_to(folder):
                return Link(str(folder_path / target.relative_to(folder)))
        if any(map(target.is_relative_to, _KERNEL_FOLDERS)) or self._top.is_relative_to(target):
            return None
        if os.path.isdir(target):  # noqa: PTH112 - Path.is_dir raises where we may not look.
            self._walked[target] = path
            self._ahead.append((target, path))
        return target if is_wanted(path) and target.is_file() else None
