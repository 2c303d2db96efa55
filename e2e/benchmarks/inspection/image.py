"""Builds the image once, as the blobs that crane's registry serves from disk."""

import gzip
import hashlib
import json
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from isal import igzip

from e2e.lab.api import Object
from e2e.lab.programs import cache_directory
from e2e.lab.registry import MANIFEST_TYPE
from e2e.real_wheels import wheels as real_wheels

VLLM = ("vllm==0.33.0",)
BASE = (
    "--no-deps",
    "nvidia-cublas-cu12==12.8.4.1",
    "nvidia-cufft-cu12==11.3.3.83",
    "nvidia-cusolver-cu12==11.7.3.90",
    "nvidia-cusparse-cu12==12.5.8.93",
)
"""These stand for the CUDA toolkit of a base image."""
SITE = "usr/local/lib/python3.12/dist-packages"

_open_gzip: Callable[[Path, str], gzip.GzipFile] = igzip.open  # Many times faster than zlib.


@dataclass(frozen=True)
class Image:
    manifest: Object
    unpacked_bytes: int
    files: int

    @property
    def compressed_bytes(self) -> int:
        return sum(layer["size"] for layer in self.manifest["layers"])


@dataclass(frozen=True)
class _Layer:
    descriptor: Object
    diff_id: str
    unpacked_bytes: int
    files: int


def folder() -> Path:
    return cache_directory() / f"bench-image-{hashlib.sha256(repr((VLLM, BASE)).encode()).hexdigest()[:12]}"


def ensure_built() -> Image:
    description = folder() / "image.json"
    if not description.exists():
        print(f"Building the image in {folder()}", file=sys.stderr)
        shutil.rmtree(folder() / "sha256", ignore_errors=True)
        (folder() / "sha256").mkdir(parents=True)
        description.write_text(json.dumps(asdict(_build())))
    return Image(**json.loads(description.read_text()))


def _build() -> Image:
    wheels = _wheels(VLLM)
    pytorch = [wheel for wheel in wheels if wheel.name.startswith(("torch", "triton", "nvidia"))]
    vllm = [wheel for wheel in wheels if wheel.name.startswith("vllm-")]
    rest = [wheel for wheel in wheels if wheel not in pytorch + vllm]
    with ThreadPoolExecutor() as pool:
        places = ("usr/local/cuda-12.8", SITE, SITE, SITE)
        layers = list(pool.map(_layer, places, (_wheels(BASE), pytorch, rest, vllm)))
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin"], "Entrypoint": ["vllm", "serve"]},
        "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
    }
    (draft := folder() / "config").write_text(json.dumps(config))
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": _store(draft, "application/vnd.oci.image.config.v1+json"),
        "layers": [layer.descriptor for layer in layers],
    }
    return Image(manifest, sum(each.unpacked_bytes for each in layers), sum(each.files for each in layers))


def _wheels(requirements: Sequence[str]) -> list[Path]:
    real_wheels.download(*requirements)
    return real_wheels.wheels(*requirements)


def _layer(place: str, wheels: Sequence[Path]) -> _Layer:
    draft, files = folder() / f"{wheels[0].stem}.tar.gz", 0
    with _open_gzip(draft, "wb") as output, tarfile.TarFile(fileobj=output, mode="w") as layer:
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    if not member.is_dir():
                        header = tarfile.TarInfo(f"{place}/{member.filename}")
                        header.size = member.file_size
                        layer.addfile(header, archive.open(member))
                        files += 1
    with _open_gzip(draft, "rb") as content:
        diff_id, size = f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}", content.tell()
    return _Layer(_store(draft, "application/vnd.oci.image.layer.v1.tar+gzip"), diff_id, size, files)


def _store(draft: Path, media_type: str) -> Object:
    with draft.open("rb") as content:
        checksum = hashlib.file_digest(content, "sha256").hexdigest()
    blob = draft.replace(folder() / "sha256" / checksum)
    return {"mediaType": media_type, "digest": f"sha256:{checksum}", "size": blob.stat().st_size}
