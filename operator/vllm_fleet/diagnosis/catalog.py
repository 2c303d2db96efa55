"""The known causes, as causes.yaml lists them."""

from functools import cache, cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

from vllm_fleet.util.tables import table


class Cause(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    code: str
    summary: str
    fix: str
    phrases: tuple[str, ...]
    unless: tuple[str, ...] = ()
    facts: str = ""
    symptom: bool = False
    learn: Literal["Digest", "Revision", "Node"] | None = None
    may_be_node: bool = False
    may_be_gpu_model: bool = False


class Catalog(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    started: tuple[str, ...]
    grave_warnings: tuple[str, ...]
    harmless: tuple[str, ...]
    stalls: tuple[str, ...]
    generic_tails: tuple[str, ...]
    causes: tuple[Cause, ...]

    @cached_property
    def by_code(self) -> dict[str, Cause]:
        """The first entry with each code."""
        return {cause.code: cause for cause in reversed(self.causes)}


@cache
def catalog() -> Catalog:
    return Catalog.model_validate(table("diagnosis/causes"))


def locate(phrase: str, lowered_line: str) -> int | None:
    """Where the phrase starts. No regular expression, so that no line can make it slow."""
    first, *rest = phrase.split("*")
    if (start := lowered_line.find(first)) < 0:
        return None
    end = start + len(first)
    for part in rest:
        if (found := lowered_line.find(part, end)) < 0:
            return None
        end = found + len(part)
    return start
