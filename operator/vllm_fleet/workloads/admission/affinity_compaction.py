"""Shorter ways to bar the same nodes, where the fleet's labels allow. Every gated pod carries the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.gfd import CAPABILITY, CUDA_SPELLINGS, DRIVER_SPELLINGS, FAMILY

VOLTA = {FAMILY: "volta"}

_CURRENT_OF = {f"{old}.major": f"{new}.major" for new, old in (CUDA_SPELLINGS, DRIVER_SPELLINGS)}
_MAJOR, _MINOR = f"{CAPABILITY}.major", f"{CAPABILITY}.minor"


@dataclass(frozen=True)
class AffinityCompactor:
    redundant: frozenset[str]
    """Deprecated labels that no node has without the current one."""
    names_volta: bool
    """The family label marks exactly the 7.0 cards. Telling them from 7.5 by number takes a second term."""

    @classmethod
    def of(cls, fleet: Fleet) -> Self:
        """None is used until some node shows which labels its GPU Feature Discovery writes."""
        nodes = [node.labels for members in fleet.classes.values() for node in members.values()]
        redundant = frozenset(
            old
            for old, new in _CURRENT_OF.items()
            if any(new in labels for labels in nodes)
            and all(new in labels or old not in labels for labels in nodes)
        )
        return cls(redundant, any(FAMILY in labels for labels in nodes) and all(map(_has_its_family, nodes)))


def _has_its_family(labels: Mapping[str, str]) -> bool:
    if FAMILY not in labels:
        return _MAJOR not in labels
    return (labels[FAMILY] == VOLTA[FAMILY]) == (labels.get(_MAJOR) == "7" and labels.get(_MINOR) == "0")
