"""The options of `plan --to`, as the parts of a CUDAMigration that they stand for."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.names import NAMESPACE_NAME
from vllm_fleet.api.validation import describe, migration_name_problem
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.compat.images.reference import ImageReference, InvalidReference, short_digest
from vllm_fleet.migration.runbook.providers import PROVIDERS

_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?)?"
_REQUIREMENT = re.compile(
    rf"\s*(?:!\s*(?P<absent>[-\w./]+)|(?P<key>[-\w./]+)(?:\s*(?P<sign>==|!=|=)\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<set>in|notin)\s*\((?P<values>\s*{_VALUE}\s*(?:,\s*{_VALUE}\s*)*)\))?)\s*",
    re.ASCII,
)


def requested_migration(
    name: str,
    namespace: str | None,
    selector: str | None,
    owner: str | None,
    spec_changes: str | None,
    pools: Sequence[str] | None,
) -> CUDAMigration:
    """It has no images yet."""
    if problem := migration_name_problem(name):
        raise CommandError(f"--name {problem}")
    spec = {
        "owner": owner or "",
        "selector": label_selector(selector or ""),
        "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: namespace} if namespace else {}},
        "specChanges": (spec_changes or "Patch").capitalize(),
        "pools": [{"from": old, "to": new} for old, new in pairs("--pool", pools).items()],
    }
    try:
        return CUDAMigration.model_validate({"metadata": {"name": name}, "spec": spec})
    except ValidationError as error:
        raise CommandError(f"the options make an invalid CUDAMigration: {describe(error)}") from error


def default_name(target: ImageReference) -> str:
    version = target.tag or short_digest(target.digest) or "latest"
    return re.sub("[^a-z0-9]+", "-", f"to-{version}".lower())[:63].rstrip("-")


def reference(option: str, text: str) -> ImageReference:
    try:
        return ImageReference.parse(text)
    except InvalidReference as error:
        raise CommandError(f"{option}: {error}") from error


def mirror_prefix(text: str | None) -> str | None:
    prefix = text and text.rstrip("/")
    if prefix and not str(reference("--mirror", f"{prefix}/image")).lower().startswith(prefix.lower()):
        raise CommandError(
            f"--mirror starts with a registry's host, as registry.example.com/ml does: {text!r}"
        )
    return prefix


def provider_name(text: str | None) -> str | None:
    if text is not None and text.lower() not in PROVIDERS:
        raise CommandError(f"--provider takes one of {', '.join(PROVIDERS)}, and not {text!r}")
    return text


def pairs(option: str, assignments: Sequence[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for assignment in assignments or ():
        old, _, new = assignment.partition("=")
        if not old or not new or old == new:
            raise CommandError(f"{option} takes OLD=NEW, two different names, and {assignment!r} is not that")
        if found.setdefault(old, new) != new:
            raise CommandError(f"{option} maps {old} twice")
    return found


def label_selector(text: str) -> Manifest:
    """From kubectl's syntax."""
    labels: dict[str, str] = {}
    expressions: list[Manifest] = []
    for part in re.split(r",(?![^()]*\))", text) if text.strip() else ():
        match = _REQUIREMENT.fullmatch(part)
        if match is None:
            raise CommandError(f"--selector takes labels as in tier=prod,team in (a,b), and {part!r} is none")
        key = match["absent"] or match["key"]
        if match["sign"] in ("=", "==") and key not in labels:
            labels[key] = match["value"]
        elif match["sign"] or match["set"]:
            values = [match["value"]] if match["sign"] else [v.strip() for v in match["values"].split(",")]
            is_negated = match["sign"] == "!=" or match["set"] == "notin"
            expressions.append({"key": key, "operator": "NotIn" if is_negated else "In", "values": values})
        else:
            expressions.append({"key": key, "operator": "DoesNotExist" if match["absent"] else "Exists"})
    return {"matchLabels": labels, "matchExpressions": expressions}
