"""The pools that no driver can save, and the pin that keeps their models where they are."""

import json
import shlex
from collections.abc import Iterable
from datetime import date, timedelta

from vllm_fleet.api.base import Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Pin
from vllm_fleet.cluster.records import Key
from vllm_fleet.compat.images.image import ImageFacts
from vllm_fleet.compat.images.kernels import Kernels
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.gfd import NodeFacts
from vllm_fleet.compat.placement import NodeGroupResult, PodRequirements, evaluate_nodes
from vllm_fleet.compat.tables import release_rows
from vllm_fleet.compat.versions import Version
from vllm_fleet.migration.assessment import HARDWARE

PIN_LASTS = timedelta(days=90)


class DeadEnd(Model):
    pool: str
    card: str | None
    compute_capability: str | None
    code: str
    last_release: str | None
    """The tag of the newest vLLM release that runs there, by the table of releases."""


def is_beyond_drivers(group: NodeGroupResult) -> bool:
    return _cause(group) is not None


def dead_ends(images: Iterable[ImageFacts], fleet: Fleet) -> list[DeadEnd]:
    """Where none of these images runs."""
    results = [
        [g for g in evaluate_nodes(PodRequirements(image), fleet) if is_beyond_drivers(g)] for image in images
    ]
    everywhere = [{group.node_class for group in groups} for groups in results]
    found = (
        _dead_end(group)
        for groups in results[:1]
        for group in groups
        if all(group.node_class in classes for classes in everywhere)
    )
    return sorted(dict.fromkeys(found), key=lambda end: end.pool)


def last_release(facts: NodeFacts) -> str | None:
    """Not the last build for the old CUDA: vLLM dropped Volta from those too."""
    for row in sorted(release_rows(), key=lambda row: Version.of(row["to"]), reverse=True):
        for variant, platforms in row["variants"].items():
            kernels = Kernels.parse(platforms.get(facts.cpu or "amd64", {}).get("architectures", ""), "")
            if kernels and facts.capability and kernels.run_on(facts.capability.value):
                return f"v{row['to']}{f'-{variant}' if variant else ''}"
    return None


def proposed_pin(owner: str, today: date, gpu_models: str) -> Pin:
    reason = f"The new image does not run on {gpu_models}"
    return Pin(owner=owner or "OWNER", until=today + PIN_LASTS, reason=reason)


def pin_command(key: Key, pin: Pin) -> str:
    patch = json.dumps({"spec": {"pin": pin.manifest()}}, separators=(",", ":"))
    return shlex.join(
        ["kubectl", "patch", "vllmdeployment", key[1], "-n", key[0], "--type=merge", "-p", patch]
    )


def _cause(group: NodeGroupResult) -> str | None:
    return next((reason.code for reason in group.reasons if reason.code in HARDWARE), None)


def _dead_end(group: NodeGroupResult) -> DeadEnd:
    facts, code = group.node_class.facts, _cause(group) or ""
    return DeadEnd(
        pool=group.node_class.pool.name,
        card=facts.gpu_model or facts.product,
        compute_capability=str(facts.capability.value) if facts.capability else None,
        code=code,
        last_release=last_release(facts) if code == Code.ARCHITECTURE_NOT_IN_IMAGE else None,
    )
