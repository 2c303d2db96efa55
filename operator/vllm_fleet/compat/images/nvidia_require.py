"""NVIDIA_REQUIRE_*: what an image asks of a node, in the grammar of libnvidia-container's dsl.c.

A space is OR and a comma is AND, which binds tighter.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vllm_fleet.compat.versions import Version

DISABLE = "NVIDIA_DISABLE_REQUIRE"

_CONDITION = re.compile(r"([A-Za-z]+)(!=|<=|>=|=|<|>)([^=<>!].*)")
_COMPARISONS: Mapping[str, Callable[[Version, Version], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class MalformedRequirement(ValueError):
    """The runtime would stop at this condition with an error."""


@dataclass(frozen=True)
class System:
    """What a requirement is tested against. A condition on an unknown fact passes."""

    cuda: Version | None = None
    driver: Version | None = None
    arch: Version | None = None
    brands: frozenset[str] | None = None
    """Those that the GPU may have, in lower case: no label says which."""


def is_met(expression: str, system: System) -> bool:
    """Like the runtime, raises MalformedRequirement only for a bad condition that it reaches."""
    alternatives = [alternative for alternative in expression.split(" ") if alternative]
    return not alternatives or any(
        all(_holds(condition, system) for condition in alternative.split(",") if condition)
        for alternative in alternatives
    )


def _holds(condition: str, system: System) -> bool:
    if match := _CONDITION.fullmatch(condition):
        key, comparison, value = match[1].lower(), match[2], match[3].lower()
        if key == "brand" and comparison in ("=", "!="):
            wanted = comparison == "="
            return system.brands is None or any((brand == value) == wanted for brand in system.brands)
        versions = {"cuda": system.cuda, "driver": system.driver, "arch": system.arch}
        if key in versions and (bound := Version.parse(value)):
            found = versions[key]
            return found is None or _COMPARISONS[comparison](found, bound)
    raise MalformedRequirement(condition)


@dataclass(frozen=True)
class Requirements:
    """All of a container's NVIDIA_REQUIRE_* variables. Each must be met."""

    variables: tuple[tuple[str, str], ...] = ()
    are_disabled: bool = False

    @classmethod
    def read(cls, env: Mapping[str, str]) -> "Requirements":
        variables = (
            (name, value)
            for name, value in sorted(env.items())
            if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
        )
        # What Go's strconv.ParseBool takes for true.
        is_off = env.get(DISABLE) in ("1", "t", "T", "true", "True", "TRUE")
        return cls(tuple(variables), is_off)

    @property
    def name_drivers(self) -> bool:
        """Whether they list the older drivers that will do, as those of NVIDIA's base images do."""
        return any("driver" in value.lower() for _, value in self.variables)

    def first_unmet(self, system: System) -> str | None:
        """The name of a variable that the system fails, whether or not the check is disabled."""
        for name, expression in self.variables:
            try:
                if not is_met(expression, system):
                    return name
            except MalformedRequirement:
                return name
        return None
