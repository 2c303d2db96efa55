"""The package's `__init__.py` in a pod. It imports the other modules from a compressed copy in itself."""

import sys
import zlib
from base64 import b85decode
from importlib.machinery import SourceFileLoader
from importlib.util import spec_from_loader
from typing import Any

_ROOT = __file__.rpartition("/")[0]
# manifests/pod_code.py fills the text in.
_PARTS = zlib.decompress(b85decode("PACKED")).split(b"\0")
_SOURCES = {_ROOT + name.decode(): text for name, text in zip(_PARTS[::2], _PARTS[1::2])}


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> Any:
        return _SOURCES[path]

    def path_stats(self, path: str) -> Any:
        raise OSError  # So that no bytecode is looked for.

    @classmethod
    def find_spec(cls, name: str, *_: object) -> Any:
        stem = _ROOT + name.removeprefix(__name__).replace(".", "/")
        files = [file for file in (stem + ".py", stem + "/__init__.py") if file in _SOURCES]
        return spec_from_loader(name, cls(name, files[0])) if files else None


for _file in (__file__, *_SOURCES):
    sys.path_importer_cache[_file.rpartition("/")[0]] = _Loader
