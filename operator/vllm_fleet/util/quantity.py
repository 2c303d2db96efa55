"""Kubernetes quantities. The official client's parser is out of reach of the pure packages."""

import re
from decimal import Decimal

_QUANTITY = re.compile(
    r"([0-9]{1,18}\.?[0-9]{0,18}|\.[0-9]{1,18})([eE][-+]?[0-9]{1,2})?(?:([numkMGTPE])(i?))?"
)
_POWERS = {"n": -3, "u": -2, "m": -1, "k": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def parse_quantity(quantity: object) -> Decimal | None:
    match = _QUANTITY.fullmatch(str(quantity).replace("Ki", "ki"))
    if match is None:
        return None
    number, exponent, prefix, binary = match.groups(default="")
    return Decimal(number + exponent) * Decimal(1024 if binary else 1000) ** _POWERS.get(prefix, 0)


def whole_units(quantity: object) -> int:
    """A count of devices or bytes, or 0 if it is none."""
    amount = parse_quantity(quantity) or 0
    return int(amount) if amount == int(amount) else 0
