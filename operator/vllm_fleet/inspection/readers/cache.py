"""Remembers what each layer held, by its digest. A cache that fails only makes a scan slower."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from vllm_fleet.inspection.checks import records

_SEAL_BYTES = hashlib.sha256().digest_size
_KEPT_UNUSED_SECONDS = 30 * 24 * 3600


def default_cache_dir() -> Path | None:
    chosen = Path(os.environ.get("XDG_CACHE_HOME", ""))
    with suppress(RuntimeError):  # A container's user may have no home.
        return (chosen if chosen.is_absolute() else Path.home() / ".cache") / "vllm-fleet"
    return None


class LayerCache:
    def __init__(self, cache_dir: Path | None) -> None:
        self._folder = cache_dir / "layers" / _reader_version() if cache_dir else None

    def get(self, digest: str) -> bytes | None:
        with suppress(OSError):
            if (file := self._file(digest)) and file.is_file():
                content = file.read_bytes()
                seal, listing = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
                with suppress(OSError):  # A read-only cache still serves.
                    os.utime(file)
                return listing if seal == _seal(digest, listing) else None
        return None

    def put(self, digest: str, listing: bytes) -> None:
        if file := self._file(digest):
            with suppress(OSError):
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                    draft = Path(scratch, file.name)
                    draft.write_bytes(_seal(digest, listing) + listing)
                    draft.replace(file)

    def prune(self, now: float) -> None:
        """Drops the records that no scan has used for long, also those that other releases left."""
        if self._folder is None:
            return
        oldest = now - _KEPT_UNUSED_SECONDS
        with suppress(OSError):
            for file in list(self._folder.parent.glob("*/sha[0-9]*-*")):
                with suppress(OSError):
                    if file.stat().st_mtime < oldest:
                        file.unlink()
                        file.parent.rmdir()  # Only with its last record.

    def _file(self, digest: str) -> Path | None:
        return self._folder / digest.replace(":", "-") if self._folder else None


def _seal(digest: str, listing: bytes) -> bytes:
    return hashlib.sha256(digest.encode() + listing).digest()


def _reader_version() -> str:
    """A hash of the code that decides what is kept, so that no change to it can meet an older record."""
    shapes = Path(records.__file__)
    sources = [*sorted(Path(__file__).parent.glob("*.py")), shapes, shapes.with_name("symbols.py")]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
