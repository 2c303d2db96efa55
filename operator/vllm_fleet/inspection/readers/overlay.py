"""Applies layers one over another, as a container runtime does, to a file system held in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vllm_fleet.inspection.checks.records import MAX_LINKS, Entry, Link
from vllm_fleet.inspection.readers import limits
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.files import is_wanted
from vllm_fleet.inspection.readers.layers import Change


@dataclass(slots=True)
class _File:
    layer: int
    entry: Entry


@dataclass(slots=True)
class _Folder:
    layer: int
    """The last that wrote to it or below it."""
    children: dict[str, "_Folder | _File"] = field(default_factory=dict)
    emptied_by: int = 0


class Overlay:
    def __init__(self) -> None:
        self._root = _Folder(0)
        self._layer = self._count = 0
        self._recent: tuple[str, _Folder] | None = None  # Neighbours in an archive share their folder.

    def apply(self, changes: Iterable[Change]) -> None:
        self._layer += 1
        self._recent = None
        for change in changes:
            self._spend()
            parent, _, name = change[1].rpartition("/")
            if change[0] == "opaque":
                if folder := self._find(change[1], create=True):
                    self._remove_lower(folder)
            elif change[0] == "whiteout":
                self._white_out(parent, name)
            elif change[0] == "hardlink":
                self._put_file(parent, name, self._entry_at(change[2]))
            elif change[0] == "file":
                self._put_file(parent, name, change[2])
            elif name:
                self._put_folder(parent, name)

    def entries(self) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        ahead = [("", self._root)]
        while ahead:
            folder_path, folder = ahead.pop()
            for name, child in folder.children.items():
                limits.NAME.check(len(path := f"{folder_path}/{name}"))
                if isinstance(child, _Folder):
                    ahead.append((path, child))
                elif isinstance(child.entry, Link) or is_wanted(path):
                    found[path] = child.entry
        return dict(sorted(found.items()))

    def _put_file(self, parent: str, name: str, entry: Entry | None) -> None:
        children = self._writable(parent).children
        if children.pop(name, None):
            self._recent = None
        if entry and name:
            children[name] = _File(self._layer, entry)
            self._recent = None

    def _put_folder(self, parent: str, name: str) -> None:
        children = self._writable(parent).children
        if not isinstance(children.get(name), _Folder):
            children[name] = _Folder(self._layer)
            self._recent = None
        children[name].layer = self._layer

    def _entry_at(self, path: str) -> Entry | None:
        parent, _, name = path.rpartition("/")
        folder = self._find(parent, create=False)
        found = folder.children.get(name) if folder else None
        return found.entry if isinstance(found, _File) else None

    def _white_out(self, parent: str, name: str) -> None:
        """Whiteouts hide only what lower layers hold, wherever they come in the archive."""
        folder = self._find(parent, create=False)
        if folder and (child := folder.children.get(name)):
            self._recent = None
            if child.layer < self._layer:
                del folder.children[name]
            elif isinstance(child, _Folder):
                self._remove_lower(child)

    def _remove_lower(self, top: _Folder) -> None:
        self._recent = None
        ahead = [top]
        while ahead:
            if (folder := ahead.pop()).emptied_by < self._layer:
                folder.emptied_by = self._layer
                folder.children = {
                    name: child for name, child in folder.children.items() if child.layer == self._layer
                }
                ahead += (child for child in folder.children.values() if isinstance(child, _Folder))

    def _writable(self, path: str) -> _Folder:
        if self._recent is None or self._recent[0] != path:
            folder = self._find(path, create=True)
            assert folder
            self._recent = path, folder
        return self._recent[1]

    def _find(self, path: str, *, create: bool) -> _Folder | None:
        """The folder at `path`, through links, and never above the root."""
        trail, links = [self._root], 0
        ahead = path.split("/")[::-1]
        while ahead:
            if (name := ahead.pop()) in ("", "."):
                continue
            if name == "..":
                del trail[max(len(trail) - 1, 1) :]
                continue
            child = trail[-1].children.get(name)
            if isinstance(child, _File) and isinstance(child.entry, Link):
                if (links := links + 1) > MAX_LINKS:
                    raise ScanError(f"the links in {path!r} form a loop")
                self._spend(len(steps := child.entry.target.split("/")))
                trail = [self._root] if child.entry.target.startswith("/") else trail
                ahead += steps[::-1]
                continue
            if not isinstance(child, _Folder):
                if not create:
                    return None
                self._spend()
                child = trail[-1].children[name] = _Folder(self._layer)
            if create:
                child.layer = self._layer
            trail.append(child)
        return trail[-1]

    def _spend(self, entries: int = 1) -> None:
        """Folders that a name only implies count too, and so do the steps in a link."""
        self._count += entries
        limits.ENTRIES.check(self._count)
