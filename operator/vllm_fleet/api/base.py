"""What the models share: spelling, leniency, CEL rules and scalar formats."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

Manifest = dict[str, Any]


class Model(BaseModel):
    # Unknown fields are ignored so that a downgraded operator still reads what a newer one stored.
    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="ignore",
        frozen=True,
        use_attribute_docstrings=True,
    )

    def manifest(self) -> Manifest:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rule(expression: str, message: str, field: str | None = None) -> Manifest:
    return {"rule": expression, "message": message} | ({"fieldPath": field} if field else {})


def validations(*rules: Manifest) -> Manifest:
    """Schema extras that make the API server evaluate CEL rules at apply time."""
    return {"x-kubernetes-validations": list(rules)}


def _text(pattern: str, max_length: int, message: str) -> Any:
    """A string format. The API server checks it in CEL, whose message can say more than a pattern."""
    compiled = re.compile(pattern, re.ASCII)  # As in the API server's RE2, \s is ASCII alone.

    def check(value: str) -> str:
        if len(value) > max_length or not compiled.fullmatch(value):
            raise ValueError(message)
        return value

    schema = {"type": "string", "maxLength": max_length}
    return AfterValidator(check), WithJsonSchema(
        schema | validations(rule(f"self.matches(r'^({pattern})$')", message))
    )


_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)"


def seconds(duration: str) -> float:
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, duration))


Duration = Annotated[
    str, *_text(f"({_DURATION_PART}){{1,4}}", 32, "must be a duration such as 90s, 30m or 1h30m")
]
ServiceName = Annotated[
    str,
    *_text(
        "[a-z]([-a-z0-9]*[a-z0-9])?",
        63,
        "must be a valid Service name: lower-case letters, digits and '-', starting with a letter",
    ),
]
ObjectName = Annotated[
    str,
    *_text(
        r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?",
        253,
        "must be an object's name: lower-case letters, digits, '-' and '.'",
    ),
]
LabelValue = Annotated[
    str,
    *_text(
        "[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?", 128, "must hold only letters, digits, '-', '_' and '.'"
    ),
]
QualifiedName = Annotated[
    str,
    *_text(
        "([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?",
        317,
        "must be a name such as example.com/name",
    ),
]
Argument = Annotated[
    str,
    *_text(
        r"[^-\s\x00-\x1f]([^\x00-\x1f]*[^\s\x00-\x1f])?",
        512,
        "must be one line that is not empty, starts with no '-' and has no space at either end",
    ),
]
CudaVersion = Annotated[
    str, *_text(r"[1-9][0-9]?\.[0-9]{1,2}(\.[0-9]{1,3})?", 9, 'must be a quoted CUDA version such as "13.0"')
]
Architecture = Annotated[
    str,
    *_text(
        r"[1-9][0-9]?\.[0-9][af]?(\+PTX)?", 9, 'must be a quoted compute capability such as "9.0" or "9.0a"'
    ),
]

_QUANTITY = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$"
# Untyped in the schema: int-or-string would refuse `cpu: 0.5`, which a container accepts. An untyped field
# can have no CEL rule, so bounds that nothing meets keep out objects and lists.
_NUMBER_OR_STRING = {
    "x-kubernetes-preserve-unknown-fields": True,
    "not": {"enum": [True, False]},
    "minProperties": 1,
    "maxProperties": 0,
    "minItems": 1,
    "maxItems": 0,
}
Quantity = Annotated[
    Annotated[int, Field(ge=0)] | Annotated[float, Field(ge=0)] | Annotated[str, Field(pattern=_QUANTITY)],
    AfterValidator(str),  # So that quoting a number makes no new revision.
    WithJsonSchema(_NUMBER_OR_STRING | {"pattern": _QUANTITY, "minimum": 0}),
]

_PERCENT = "^(100|[1-9]?[0-9])%$"
CountOrPercent = Annotated[
    Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=_PERCENT)],
    WithJsonSchema(
        {"x-kubernetes-int-or-string": True, "pattern": _PERCENT, "minimum": 0, "maximum": 100000}
    ),
]


_PORT_NAME = "^([0-9]+-?)*[a-z](-?[a-z0-9])*$"
PortNameOrNumber = Annotated[
    Annotated[int, Field(ge=1, le=65535)] | Annotated[str, Field(pattern=_PORT_NAME, max_length=15)],
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "pattern": _PORT_NAME,
            "maxLength": 15,
            "minimum": 1,
            "maximum": 65535,
        }
    ),
]


def count_of(value: int | str, total: int, rounding: Callable[[float], int]) -> int:
    """A CountOrPercent as a count."""
    return value if isinstance(value, int) else rounding(int(value.removesuffix("%")) * total / 100)


Timestamp = Annotated[
    datetime,
    PlainSerializer(lambda time: time.astimezone(UTC).isoformat().replace("+00:00", "Z"), when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


def value_at(document: Any, path: Iterable[str]) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def section(parent: object, *path: str) -> Manifest:
    """The mapping at that path. Empty if it is missing, or if something else stands there."""
    found = value_at(parent, path)
    return found if isinstance(found, dict) else {}
