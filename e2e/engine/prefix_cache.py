"""Remembers the beginnings of prompts, in whole blocks, so that they need no second prefill."""

from collections import OrderedDict
from collections.abc import Sequence

BLOCK_SIZE = 16


class PrefixCache:
    def __init__(self, tokens: int) -> None:
        self._capacity = tokens // BLOCK_SIZE
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def add(self, adapter: str, prompt: Sequence[int]) -> int:
        """Returns how many of the prompt's tokens were there. The last is always computed again."""
        found, key = 0, hash(adapter)
        for start in range(0, len(prompt) - BLOCK_SIZE, BLOCK_SIZE):
            key = hash((key, *prompt[start : start + BLOCK_SIZE]))
            if found == start and key in self._blocks:
                found += BLOCK_SIZE
            self._blocks[key] = None
            self._blocks.move_to_end(key)
        while len(self._blocks) > self._capacity:
            self._blocks.popitem(last=False)
        return found
