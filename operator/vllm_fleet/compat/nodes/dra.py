"""What NVIDIA's DRA driver says about a node's GPUs, in its ResourceSlices."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.nodes.gpu_facts import Report
from vllm_fleet.compat.versions import Version
from vllm_fleet.util.quantity import whole_units

DRIVER = "gpu.nvidia.com"

_ORIGIN = "the node's ResourceSlice"

T = TypeVar("T")


@dataclass(frozen=True)
class Slice:
    node: str
    generation: int
    devices: tuple[Report, ...]


def read_slice(manifest: Manifest) -> Slice | None:
    """Trims a ResourceSlice. None if it is another driver's, or no one node's."""
    spec = manifest.get("spec") or {}
    if spec.get("driver") != DRIVER or not spec.get("nodeName"):
        return None
    # v1beta1 nests a device's description under `basic`.
    devices = (_device(device.get("basic") or device) for device in spec.get("devices") or ())
    generation = int((spec.get("pool") or {}).get("generation") or 0)
    return Slice(spec["nodeName"], generation, tuple(device for device in devices if device.product))


def by_node(slices: Iterable[Slice | None]) -> dict[str, list[Slice]]:
    found: dict[str, list[Slice]] = {}
    for each in filter(None, slices):
        found.setdefault(each.node, []).append(each)
    return found


def slice_report(slices: Iterable[Slice]) -> Report | None:
    """What all of one node's devices agree on, since a pod may get any of them."""
    slices = list(slices)
    newest = max((each.generation for each in slices), default=0)
    devices = [device for each in slices if each.generation == newest for device in each.devices]
    if not devices:
        return None
    whole = [device for device in devices if device.gpus]
    return replace(
        devices[0],
        product=_agreed(device.product for device in devices),
        driver=_agreed(device.driver for device in devices),
        cuda=_agreed(device.cuda for device in devices),
        capability=_agreed(device.capability for device in devices),
        memory_mib=_agreed(device.memory_mib for device in whole or devices),
        gpus=len(whole or devices),
        is_mixed=len({device.capability for device in devices if device.capability}) > 1,
    )


def _device(device: Manifest) -> Report:
    attributes = _unqualified(device.get("attributes"))

    def text(name: str) -> str | None:
        attribute = attributes.get(name) or {}
        return attribute.get("string") or attribute.get("version")

    def version(name: str) -> Version | None:
        found = Version.parse(text(name))
        return found if found and found.major else None

    cuda, capability = version("cudaDriverVersion"), version("cudaComputeCapability")
    return Report(
        _ORIGIN,
        product=text("productName"),
        driver=version("driverVersion"),
        cuda=cuda.release if cuda else None,
        capability=capability.release if capability else None,
        memory_mib=whole_units((_unqualified(device.get("capacity")).get("memory") or {}).get("value")) >> 20
        or None,
        gpus=int(text("type") != "mig"),
    )


def _unqualified(entries: Manifest | None) -> Manifest:
    return {name.removeprefix(f"{DRIVER}/"): value for name, value in (entries or {}).items()}


def _agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
