"""Loads YAML that users wrote, within limits on what it expands to."""

from dataclasses import dataclass
from typing import Any

import yaml

# Only what aliases add counts, so a large cluster's plain dump is never refused.
MOST_ALIASED_VALUES = 100_000
MOST_ALIASED_CHARACTERS = 1_000_000
MOST_LEVELS = 100


class YamlTooLarge(ValueError):
    """Its message quotes nothing of the text."""


@dataclass
class _Size:
    values: int = 0
    characters: int = 0
    levels: int = 0

    def include(self, part: "_Size") -> None:
        self.values += part.values
        self.characters += part.characters
        self.levels = max(self.levels, part.levels + 1)


def load_documents(text: str | bytes, loader: type[Any]) -> list[Any]:
    """Raises YamlTooLarge, or the parser's YAMLError."""
    _check_size(text, loader)
    return list(yaml.load_all(text, loader))


def _check_size(text: str | bytes, loader: type[Any]) -> None:
    """From the parser's events, since loading itself expands merge keys, and libyaml's composer recurses."""
    added, anchors, unfinished = _Size(), {}, [_Size()]
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            size = _Size(1, len(event.value) if isinstance(event, yaml.ScalarEvent) else 0)
            anchors[event.anchor] = size
        elif isinstance(event, yaml.CollectionEndEvent):
            size = unfinished.pop()
        elif isinstance(event, yaml.AliasEvent):
            size = anchors.get(event.anchor, _Size())  # The loader reports one that is not defined.
            if any(size is each for each in unfinished):
                raise _refusal(event, "an alias refers to a value that contains it; write the value out")
            added.include(size)
            if added.values > MOST_ALIASED_VALUES or added.characters > MOST_ALIASED_CHARACTERS:
                limit = f"{MOST_ALIASED_VALUES:,} values or {MOST_ALIASED_CHARACTERS:,} characters"
                raise _refusal(event, f"aliases expand to more than {limit}; use fewer")
        else:
            continue
        if len(unfinished) + size.levels > MOST_LEVELS:
            raise _refusal(event, f"it is nested too deeply, past {MOST_LEVELS} levels")
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(size)
        else:
            unfinished[-1].include(size)


def _refusal(event: yaml.Event, problem: str) -> YamlTooLarge:
    assert event.start_mark
    return YamlTooLarge(f"at line {event.start_mark.line + 1} of the YAML, {problem}")
