"""Which settings are in force, given a stored CompatibilityPolicy that may be broken.

The API server can accept what we cannot use: its CRD may be newer than we are, and a schema cannot say all.
"""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.errors import field_path
from vllm_fleet.api.policy import LastGood, PolicyCondition, PolicySpec, PolicyStatus

VALID = "Valid"

_FAULTS_SHOWN = 5
_LONGEST_FAULT = 300
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LONGEST_DOMAIN = 253


@dataclass(frozen=True)
class Fault:
    path: tuple[str | int, ...]
    """Below spec."""
    cause: str

    def __str__(self) -> str:
        return f"{field_path(('spec', *self.path))[:_LONGEST_FAULT]}: {self.cause[:_LONGEST_FAULT]}"


@dataclass(frozen=True)
class StoredPolicy:
    uid: str
    generation: int
    resource_version: str
    status: PolicyStatus
    in_force: PolicySpec
    last_good: LastGood | None
    problem: str | None = None
    """What is wrong with its spec, and what is in force instead."""

    def status_at(self, now: datetime) -> PolicyStatus:
        """Equal to `status` when there is nothing to write."""
        old = next((condition for condition in self.status.conditions if condition.type == VALID), None)
        is_unchanged = old and (old.status == "True") == (self.problem is None)
        valid = PolicyCondition(
            type=VALID,
            status="False" if self.problem else "True",
            reason=Code.INVALID_SPEC if self.problem else Code.IN_FORCE,
            message=self.problem or "",
            observed_generation=self.generation,
            last_transition_time=(
                old.last_transition_time if old and is_unchanged else now.replace(microsecond=0)
            ),
        )
        return PolicyStatus(observed_generation=self.generation, conditions=[valid], last_good=self.last_good)


def read_policy(manifest: Manifest, before: StoredPolicy | None = None) -> StoredPolicy:
    """`before` is what this process last read. It knows better than a status that nobody could write."""
    metadata, written = manifest.get("metadata") or {}, manifest.get("spec") or {}
    uid, generation, status = metadata.get("uid", ""), metadata.get("generation", 0), _status(manifest)
    known = (uid, generation, metadata.get("resourceVersion", ""), status)
    if not (faults := _faults(written)):
        good = LastGood(generation=generation, spec=written)
        return StoredPolicy(*known, PolicySpec.model_validate(written), good)

    problem = "; ".join(map(str, faults[:_FAULTS_SHOWN]))
    remembered = before.last_good if before and before.uid == uid else None
    usable = [each for each in (remembered, status.last_good) if each and not _faults(each.spec)]
    # A status that was restored from a backup may count generations that this object never had.
    if last := max(usable, key=lambda each: (each.generation < generation, each.generation), default=None):
        problem += f". The last good spec, of generation {last.generation}, stays in force."
        return StoredPolicy(*known, PolicySpec.model_validate(last.spec), last, problem)
    problem += ". No earlier spec is usable, so the rest of this one is in force."
    return StoredPolicy(*known, _without_faults(written), status.last_good, problem)


def unusable_parts(spec: PolicySpec) -> Iterator[Fault]:
    """What passes the schema and fails later."""
    domain = (spec.pool_label or "").rpartition("/")[0]
    is_domain = len(domain) <= _LONGEST_DOMAIN and re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", domain)
    if domain and not is_domain:
        # The API server would refuse every pod whose affinity names it.
        yield Fault(("poolLabel",), "the part before '/' must be a DNS name of at most 253 characters")
    for registry, mirror in spec.registries.mirrors.items():
        if not _is_address(mirror.partition("/")[0]):
            yield Fault(("registries", "mirrors", registry), "must start with a host and an optional port")


def _is_address(text: str) -> bool:
    try:
        address = urlsplit(f"//{text}")
        return bool((address.hostname or "").encode("idna")) and address.port != 0
    except ValueError:
        return False


def _faults(written: Any) -> list[Fault]:
    try:
        return list(unusable_parts(PolicySpec.model_validate(written)))
    except ValidationError as error:
        return [Fault(each["loc"], each["msg"].removeprefix("Value error, ")) for each in error.errors()]


def _without_faults(written: Manifest) -> PolicySpec:
    """Leaves out each wrong field, or the entry of a list that holds it."""
    rest = deepcopy(written)
    while faults := _faults(rest):
        if not (path := faults[-1].path):
            return PolicySpec()
        depth = next((depth for depth, part in enumerate(path) if isinstance(part, int)), len(path) - 1)
        parent: Any = rest
        for part in path[:depth]:
            parent = parent[part]
        del parent[path[depth]]
    return PolicySpec.model_validate(rest)


def _status(manifest: Manifest) -> PolicyStatus:
    try:
        return PolicyStatus.model_validate(manifest.get("status") or {})
    except ValidationError:
        return PolicyStatus()
