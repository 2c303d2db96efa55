"""What a product's name says about the GPU. Whole words decide: an A10 is no A100, and an L4 no L40."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

from vllm_fleet.compat.versions import Version
from vllm_fleet.util.tables import table

_CONSUMER_WORDS = {"geforce", "titan", "gtx"}
_LAPTOP_WORDS = {"laptop", "mobile", "design"}  # The last is from "with Max-Q Design".
# NVIDIA promises forward compatibility for "selected" workstation GPUs, and does not list them.
_IS_DATACENTER = {"datacenter": True, "workstation": None, "consumer": False}
# A MIG profile such as 1g.10gb, or a vGPU profile such as A10-24Q.
_SHARE = re.compile(r"\b[0-9]g\.([0-9]{1,3})gb\b|-([0-9]{1,3})[qc]\b")


@dataclass(frozen=True)
class GpuModel:
    name: str
    brand: str
    capability: Version
    sizes_gb: tuple[int, ...]
    cpu: str
    """The architecture of the machines that it comes in."""


@lru_cache(maxsize=1024)
def gpu_model_of(product: str | None) -> GpuModel | None:
    words = _words(product)
    matches = [(len(spelling), model) for spelling, model in _spellings() if spelling <= words]
    best = {model for length, model in matches if length == max(length for length, _ in matches)}
    return best.pop() if len(best) == 1 else None


@cache
def known_capabilities() -> list[Version]:
    return sorted({model.capability for _, model in _spellings()})


def is_datacenter(product: str | None) -> bool | None:
    if _words(product) & (_CONSUMER_WORDS | _LAPTOP_WORDS):
        return False
    model = gpu_model_of(product)
    return _IS_DATACENTER[model.brand] if model else None


def nominal_memory_mib(product: str | None) -> int | None:
    """An upper bound for one device: drivers report a little less than the data sheet."""
    if share := _SHARE.search((product or "").lower()):
        return int(share[1] or share[2]) * 1024 or None
    model, words = gpu_model_of(product), _words(product)
    if model is None or words & {"mig", *_LAPTOP_WORDS}:
        return None
    sizes = [size for size in model.sizes_gb if f"{size}gb" in words] or model.sizes_gb
    return sizes[0] * 1024 if len(sizes) == 1 else None


def _words(product: str | None) -> frozenset[str]:
    spaced = re.sub("([rg]tx)(?=a?[0-9])", r"\1 ", (product or "").lower())
    return frozenset(re.findall("[a-z0-9]+", spaced))


@cache
def _spellings() -> list[tuple[frozenset[str], GpuModel]]:
    return [
        (
            _words(spelling),
            GpuModel(
                name, brand, Version.of(row["capability"]), tuple(row.get("gb", ())), row.get("cpu", "amd64")
            ),
        )
        for brand, rows in table("compat/data/gpu_models").items()
        for name, row in rows.items()
        for spelling in (name, *row.get("aliases", ()))
    ]
