"""What the gate does about one pod, or one workload's pods."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.gate import Mode
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.fleet import Fleet
from vllm_fleet.compat.selectors import render_terms
from vllm_fleet.gating.exclusion import exclusion, narrowed
from vllm_fleet.gating.prospects import IMAGE_FACTS_MISSING, Outlook, Prospect, Sightings
from vllm_fleet.gating.standing import Standing
from vllm_fleet.gating.workloads import GpuPod

# The API server cuts warnings short once they add up to 4,096 characters.
_MOST_LINES = 6
_LONGEST_LINE = 600
_POOLS_IN_A_LINE = 5
_ASK_WHY = "`vllm-fleet check -f` says why."
_CLAIMS = {
    Standing.FAILS: "cannot run on",
    Standing.UNKNOWN: "is not known to run on",
    Standing.DOUBTFUL: "may fail on",
}


class Outcome(StrEnum):
    ALLOWED = "Allowed"
    WARNED = "Warned"
    NARROWED = "Narrowed"
    DENIED = "Denied"


@dataclass(frozen=True)
class Ruling:
    warnings: tuple[str, ...] = ()
    denial: str | None = None
    terms: list[Manifest] | None = None
    """The pod's whole new nodeSelectorTerms. None changes nothing."""
    none_fit: bool = False
    """It has somewhere to go, and must avoid all of it."""
    summary: str | None = None
    """One line for all the warnings, where they only say which pools the new terms leave out."""

    @property
    def outcome(self) -> Outcome:
        if self.denial:
            return Outcome.DENIED
        if self.terms:
            return Outcome.NARROWED
        return Outcome.WARNED if self.warnings else Outcome.ALLOWED


def rule(
    pod: GpuPod, node_name: str | None, sightings: Sightings, policy: PolicySpec, fleet: Fleet, mode: Mode
) -> Ruling:
    if mode is Mode.DISABLED:
        return Ruling()
    outlook, gate, enforces = Outlook(pod, sightings, policy), policy.gate, mode is Mode.ENFORCE
    gaps = [str(finding) for finding in outlook.findings]
    if gaps and enforces and gate.unknown == "Deny":
        return _deny([*gaps, "The CompatibilityPolicy's gate.unknown is Deny."])

    if node_name:
        prospects = [outlook.on(node_class)] if (node_class := fleet.class_of(node_name)) else []
    else:
        prospects = outlook.candidates(fleet)
    barred = {Standing.FAILS, Standing.UNKNOWN} if gate.unknown == "Deny" and not gaps else {Standing.FAILS}
    none_fit = bool(prospects) and all(prospect.is_among(barred) for prospect in prospects)
    lines = [*_explained(prospects, node_name), *gaps]
    if none_fit and enforces and (node_name or gate.when_none_fit == "Deny"):
        return _deny(lines if node_name else ["No node that it could use can run it.", *lines], none_fit=True)

    if not node_name and any(prospect.is_among(barred) for prospect in prospects):
        lines.insert(0, _consequence(enforces=enforces, none_fit=none_fit))
    terms = _new_terms(outlook, fleet, barred) if enforces and not node_name else None
    summary = _summary(prospects) if terms and not (none_fit or gaps) else None
    return Ruling(as_warnings(lines), terms=terms, none_fit=none_fit, summary=summary)


def as_warnings(lines: Sequence[str]) -> tuple[str, ...]:
    """They travel in HTTP headers to a terminal, and hold the user's text."""
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], "There is more: run `vllm-fleet check -f` on the manifest."]
    printable = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
    return tuple(
        line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..." for line in printable
    )


def _deny(lines: Sequence[str], *, none_fit: bool = False) -> Ruling:
    return Ruling(denial=" ".join(as_warnings(lines)), none_fit=none_fit)


def _new_terms(outlook: Outlook, fleet: Fleet, barred: Collection[Standing]) -> list[Manifest] | None:
    own = outlook.pod.affinity
    terms = narrowed(own, exclusion(outlook, fleet, barred))
    return None if set(terms) == set(own) else render_terms(terms)


def _consequence(*, enforces: bool, none_fit: bool) -> str:
    if not enforces:
        lead = "No node that it could use can run it" if none_fit else "Some nodes cannot run it"
        return f"{lead}, and the gate only warns: its pods may be scheduled there."
    if none_fit:
        return "No node that it could use can run it: its pods stay pending until one joins."
    return "The gate keeps its pods off the nodes that cannot run it."


def _summary(prospects: Sequence[Prospect]) -> str | None:
    if {prospect.standing for prospect in prospects} != {Standing.RUNS, Standing.FAILS}:
        return None
    pools = {each.node_class.pool.name for each in prospects if each.standing is Standing.FAILS}
    (line,) = as_warnings([f"Kept off the nodes that cannot run it, in {_listed(pools)}. {_ASK_WHY}"])
    return line


def _explained(prospects: Iterable[Prospect], node_name: str | None) -> list[str]:
    """A line for each cause, the gravest first."""
    pools: dict[tuple[Standing, str, str], set[str]] = defaultdict(set)
    for prospect in prospects:
        reasons = [reason for reason in prospect.reasons if reason.code != IMAGE_FACTS_MISSING]
        if reasons and prospect.standing is not Standing.RUNS:
            cause = f"{reasons[0].code}: {reasons[0]}"
            pools[prospect.standing, prospect.image, cause].add(prospect.node_class.pool.name)
    ordered = sorted(pools.items(), key=lambda item: (-item[0][0], sorted(item[1]), item[0]))
    return [
        f"{image} {_CLAIMS[standing]} {f'the node {node_name}' if node_name else _listed(names)}. {cause}"
        for (standing, image, cause), names in ordered
    ]


def _listed(pools: Collection[str]) -> str:
    shown, more = sorted(pools)[:_POOLS_IN_A_LINE], len(pools) - _POOLS_IN_A_LINE
    return f"the pool{'s' * (len(pools) > 1)} {', '.join(shown)}{f' and {more} more' * (more > 0)}"
