"""The Python packages that `vllm` would import, out of all that a tree holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath
from posixpath import dirname, join, normpath

from packaging.utils import canonicalize_name

from vllm_fleet.compat.versions import Version
from vllm_fleet.inspection.checks.records import Distribution, Library, Text, Tree

_USUAL_PATH = "/usr/local/bin:/usr/bin"
_SITE = re.compile(r"(?P<prefix>.*)/lib(64)?/(?P<python>python[0-9.]*t?)/(site|dist)-packages")
_SEES_SYSTEM = re.compile(r"^include-system-site-packages *= *true", re.IGNORECASE | re.MULTILINE)
_HOME = re.compile(r"^home *= *(\S+)", re.MULTILINE)
_TORCH_CUDA = re.compile(r"""^cuda\b[^=\n]*= *['"]([1-9][0-9]?(\.[0-9]{1,2})?)['".]""", re.MULTILINE)
_OWN_VERSION = re.compile(r"""^__version__\b[^'"\n]*['"]([^'"\n]+)""", re.MULTILINE)
_VLLM_KERNELS = re.compile(r"(.*/vllm)/_C(_stable_libtorch)?\.[^/]*so")


class Stack:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._sites: dict[str, dict[str, Distribution]] = defaultdict(dict)
        for path, distribution in sorted(tree.distributions(), key=self._currency):
            self._sites[dirname(dirname(path))][canonicalize_name(distribution.name)] = distribution
        self.site: str | None = min(self._sites, key=self._rank, default=None)
        """The site-packages that is judged."""
        self.import_path = tuple(dict.fromkeys(self._import_path()))
        """What its Python has in sys.path."""
        self.distributions: Mapping[str, Distribution] = {
            name: distribution
            for site in reversed(self.import_path)
            for name, distribution in self._sites.get(site, {}).items()
        }
        """By canonical name."""

    def version_of(self, package: str) -> str | None:
        return self.distributions[package].version if package in self.distributions else None

    def text(self, path: str) -> str:
        found = self.tree.resolve(path)
        return found[1].content if found and isinstance(found[1], Text) else ""

    def folders_in(self, variable: str) -> list[str]:
        """The absolute folders in one of the image's search paths."""
        return [normpath(part) for part in self.tree.env.get(variable, "").split(":") if part.startswith("/")]

    @cached_property
    def conda_prefix(self) -> str | None:
        match = _SITE.fullmatch(self.site or "")
        return (
            match["prefix"] if match and self.tree.resolve(f"{match['prefix']}/conda-meta/history") else None
        )

    @cached_property
    def torch_cuda(self) -> Version | None:
        """The CUDA that the installed PyTorch was built with."""
        source = next(filter(None, (self.text(f"{site}/torch/version.py") for site in self.import_path)), "")
        match = _TORCH_CUDA.search(source)
        return Version.parse(match[1]) if match else None

    @cached_property
    def libraries(self) -> Mapping[str, Library]:
        """The packages' native libraries, by path."""
        return {path: library for path, library in sorted(self.tree.libraries()) if self.name_of(path)}

    def libraries_of(self, package: str) -> dict[str, Library]:
        """Those in the folder that `import package` would find."""
        return {
            path: library
            for path, library in self.libraries.items()
            if self.name_of(path).startswith(f"{package}/") and not self.is_shadowed(path)
        }

    def is_shadowed(self, path: str) -> bool:
        """Whether a folder earlier on the import path has a package of the same name as this library's."""
        return self._first_roots[self.name_of(path).split("/")[0]] != self._root_of(path)

    def name_of(self, path: str) -> str:
        """A file's path below its site-packages, such as vllm/_C.abi3.so. Empty if Python cannot see it."""
        root = self._root_of(path)
        return path[len(root) :] if root else ""

    def owner_of(self, path: str) -> str | None:
        """The package that a file belongs to, going by names: flash_attn_2_cuda.so is flash-attn's."""
        if not (name := self.name_of(path)):
            return None
        words = canonicalize_name(name.split("/")[0].split(".")[0].strip("_")).split("-")
        prefixes = ["-".join(words[:count]) for count in range(len(words), 0, -1)]
        candidates = [*prefixes, f"{prefixes[0]}-python"]
        return next((candidate for candidate in candidates if candidate in self.distributions), prefixes[0])

    def _currency(self, item: tuple[str, Distribution]) -> tuple[bool, tuple[int, ...], str]:
        """Copying one site-packages over another leaves the metadata of both. The greatest is believed."""
        path, distribution = item
        folder = f"{dirname(dirname(path))}/{distribution.name}"
        own = _OWN_VERSION.search(self.text(f"{folder}/_version.py") or self.text(f"{folder}/version.py"))
        is_confirmed = own is not None and own[1].partition("+")[0] == distribution.version.partition("+")[0]
        return is_confirmed, tuple(map(int, re.findall("[0-9]{1,9}", distribution.version))), path

    def _root_of(self, path: str) -> str:
        root = max((root for root in self._roots if path.startswith(root)), key=len, default="")
        # A folder on PYTHONPATH may hold whole environments, which that does not make importable.
        return "" if "-packages/" in path[len(root) :] else root

    @cached_property
    def _first_roots(self) -> dict[str, str]:
        latest_first = sorted(self.libraries, key=lambda path: -self._roots.index(self._root_of(path)))
        return {self.name_of(path).split("/")[0]: self._root_of(path) for path in latest_first}

    @cached_property
    def _roots(self) -> list[str]:
        """The import path, and the checkout of an editable vLLM, which an import hook finds."""
        roots = [join(folder, "") for folder in self.import_path]
        checkouts = sorted(
            join(dirname(match[1]), "")
            for path, _ in self.tree.libraries()
            if (match := _VLLM_KERNELS.fullmatch(path))
        )
        if "vllm" in self.distributions and not set(checkouts) & set(roots):
            roots += [root for root in checkouts if "-packages/" not in root][:1]
        return roots

    def _rank(self, site: str) -> tuple[bool, int, bool, int, int, str]:
        """First comes the site with vLLM, or else PyTorch, whose commands are earliest on PATH."""
        held, match = self._sites[site], _SITE.fullmatch(site)
        commands = self.folders_in("PATH") or _USUAL_PATH.split(":")
        folder = f"{match['prefix']}/bin" if match else None
        position = commands.index(folder) if folder in commands else len(commands)
        holding = 0 if "vllm" in held else 1 if "torch" in held else 2
        # Such a folder adds to an interpreter's own packages, and does not stand in for them.
        is_addition = match is None and site in self.folders_in("PYTHONPATH")
        return is_addition, holding, match is None, position, site.count("/"), site

    def _import_path(self) -> Iterator[str]:
        yield from self.folders_in("PYTHONPATH")
        for site in [self.site, *self._system_sites(self.site)] if self.site else []:
            yield site
            for path in sorted(p for p in self.tree.entries if p.endswith(".pth") and dirname(p) == site):
                lines = (line.strip() for line in self.text(path).splitlines())
                yield from (normpath(join(site, line)) for line in lines if line.startswith(("/", ".")))

    def _system_sites(self, site: str) -> list[str]:
        """The other sites of the same interpreter."""
        if not (own := _SITE.fullmatch(site)):
            return []
        prefixes = {own["prefix"]}
        config = self.text(f"{own['prefix']}/pyvenv.cfg")
        if _SEES_SYSTEM.search(config) and (home := _HOME.search(config)):
            prefixes.add(str(PurePosixPath(home[1]).parent))
        if prefixes & {"/usr", "/usr/local"} or own["prefix"].endswith("/.local"):
            prefixes |= {"/usr", "/usr/local"}
        matches = filter(None, map(_SITE.fullmatch, sorted(self._sites, reverse=True)))
        return [
            m[0] for m in matches if m["prefix"] in prefixes and m["python"] in (own["python"], "python3")
        ]
