"""Whether a live object still holds what we applied, allowing for how the API server stores it."""

from typing import Any

from vllm_fleet.util.quantity import parse_quantity

_QUANTITY_FIELDS = ("requests", "limits", "sizeLimit", "overhead", "divisor")
# These default to true, so their absence is not the same as false.
_TRUE_BY_DEFAULT = ("enableServiceLinks", "automountServiceAccountToken", "allowPrivilegeEscalation")


def holds(live: Any, wanted: Any, *, is_quantity: bool = False) -> bool:
    """The server adds defaults, drops empty values and rewrites quantities. Anything else is drift."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        if "selector" in wanted and live.get("selector") != wanted["selector"]:
            return False  # A key that is added to a selector is no default.
        return all(
            holds(live[key], value, is_quantity=is_quantity or key in _QUANTITY_FIELDS)
            if key in live
            else not value and key not in _TRUE_BY_DEFAULT
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(holds, live, wanted))
    amount = parse_quantity(wanted) if is_quantity else None
    return bool(live == wanted or (amount is not None and amount == parse_quantity(live)))
