"""What the API server does with a manifest: the strategic merge patch, and the defaults that it adds."""

from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.util.quantity import parse_quantity

# The patchMergeKey of each list in core/v1 PodSpec that has one. Other lists are replaced whole.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# An item of these has one source, so a patch that names another must not keep the first.
_ONE_SOURCE_ITEMS = ("volumes", "env")
_DIRECTIVE = "$patch"

_QUANTITY_FIELDS = ("requests", "limits", "sizeLimit", "overhead", "divisor")


# These default to true, so their absence is not the same as false.
_TRUE_BY_DEFAULT = ("enableServiceLinks", "automountServiceAccountToken", "allowPrivilegeEscalation")


def merge(base: Manifest, patch: Manifest) -> Manifest:
    """Returns the merged object. A null deletes a key, and `$patch` may say delete or replace."""
    merged = {} if patch.get(_DIRECTIVE) == "replace" else dict(base)
    for key, value in patch.items():
        if key == _DIRECTIVE:
            continue
        if value is None or _says(value, "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        elif key in _MERGE_KEYS and isinstance(value, list) and all(isinstance(i, dict) for i in value):
            merged[key] = _merge_list(key, merged.get(key, []), value)
        else:
            merged[key] = value
    return merged


def _merge_list(field: str, base: list[Manifest], patch: list[Manifest]) -> list[Manifest]:
    key = _MERGE_KEYS[field]
    replace_all = {_DIRECTIVE: "replace"}
    items = [] if replace_all in patch else list(base)
    for change in patch:
        if change == replace_all:
            continue
        # Only items of the base are matched: Kubernetes allows a port twice, with two protocols.
        index = next(
            (i for i, item in enumerate(items) if item.get(key) == change.get(key) and item in base), None
        )
        if _says(change, "delete"):
            items = [item for position, item in enumerate(items) if position != index]
        elif index is None:
            items.append(merge({}, change))
        else:
            item = _same_source(items[index], change) if field in _ONE_SOURCE_ITEMS else items[index]
            items[index] = merge(item, change)
    return items


def _same_source(item: Manifest, change: Manifest) -> Manifest:
    """What remains of a volume or variable once `change` has chosen its source."""
    if change.keys() <= {"name"}:
        return item
    kept = {key: value for key, value in item.items() if key in change}
    if isinstance(kept.get("valueFrom"), dict) and isinstance(change["valueFrom"], dict):
        kept["valueFrom"] = _same_source(kept["valueFrom"], change["valueFrom"])
    return kept


def _says(value: Any, directive: str) -> bool:
    return isinstance(value, dict) and value.get(_DIRECTIVE) == directive


def matches(live: Any, wanted: Any, *, is_quantity: bool = False) -> bool:
    """The server adds defaults, drops empty values and rewrites quantities. Any other difference is drift."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        if "selector" in wanted and live.get("selector") != wanted["selector"]:
            return False  # A key that is added to a selector is no default.
        return all(
            matches(live[key], value, is_quantity=is_quantity or key in _QUANTITY_FIELDS)
            if key in live
            else not value and key not in _TRUE_BY_DEFAULT
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(matches, live, wanted))
    amount = parse_quantity(wanted) if is_quantity else None
    return bool(live == wanted or (amount is not None and amount == parse_quantity(live)))
