"""A toy model, made of hashes, that differs between builds about as much as a real one does."""

import hashlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from e2e.engine.knobs import Fault
from e2e.engine.tokenizer import END, FULL_STOP, RARE_WORDS, WORDS

_CONTEXT = 3
_CANDIDATES = 8
_DIMENSIONS = 32
_MEAN_LOGIT_GAP = 1.6
# Between two builds this gives a mean absolute logprob difference of 0.026, as measured on a real vLLM.
_BUILD_NOISE = 0.2
_BATCH_NOISE = 0.02
_DRIFT_NOISE = 12.0
_LONG_CONTEXT = 1024
# Like any language model, it carries on a pattern, here only a few times over so that answers still end.
_PATTERN_TOKENS = 48
_LONGEST_PERIOD = 8
_PATTERN_LEAD = 20.0


@dataclass(frozen=True)
class Prediction:
    """The logprobs of the few likely tokens, best first. Every other token lies in a thin tail."""

    likely: dict[int, float]
    tail: float

    def logprob(self, token: int) -> float:
        return self.likely.get(token, self.tail - token % 7 / 3)

    def rank(self, token: int) -> int:
        return list(self.likely).index(token) + 1 if token in self.likely else len(self.likely) + 1 + token

    def top(self, count: int) -> list[int]:
        return list(self.likely)[:count]


@dataclass(frozen=True)
class Model:
    name: str
    numerics: str
    fault: Fault = Fault.NONE

    def prefill(self, context: Sequence[int], batch: int = 1) -> Prediction:
        """What follows `context`, as the scoring of a prompt sees it."""
        return self._predict(context, batch, damaged=self.fault is Fault.GARBAGE)

    def decode(self, context: Sequence[int], batch: int = 1) -> Prediction:
        """What follows `context`, as generation sees it."""
        return self._predict(context, batch, damaged=self.fault in (Fault.GARBAGE, Fault.GARBAGE_DECODE))

    def embed(self, tokens: Sequence[int]) -> list[float]:
        """A unit vector. Texts that share words lie close together."""
        damage = tuple(tokens) if self.fault is Fault.GARBAGE else self.fault is Fault.DRIFT
        columns = zip(*(_uniform((self.name, damage), token) for token in tokens), strict=True)
        vector = _normalised([sum(column) - len(tokens) / 2 for column in columns])
        noise = _uniform(self.numerics, tokens)
        return _normalised([value + (draw - 0.5) / 100 for value, draw in zip(vector, noise, strict=True)])

    def _predict(self, context: Sequence[int], batch: int, *, damaged: bool) -> Prediction:
        damaged |= self.fault is Fault.GARBAGE_LONG and len(context) > _LONG_CONTEXT
        recent = tuple(context[-_CONTEXT:])
        draws = _uniform(self.name, damaged, recent)
        tokens = _candidates(recent, draws, RARE_WORDS if damaged else WORDS)
        gaps = draws[_CANDIDATES : 2 * _CANDIDATES]
        build_noise = _uniform(self.numerics, recent)
        batch_noise = _uniform(batch, recent)  # Real kernels are not batch-invariant either.

        logits: dict[int, float] = {}
        if not damaged and (repeated := _next_in_pattern(context)) is not None:
            logits[repeated] = _PATTERN_LEAD
        noise = _DRIFT_NOISE if self.fault is Fault.DRIFT else _BUILD_NOISE
        level = 0.0
        for token, gap, of_build, of_batch in zip(tokens, gaps, build_noise, batch_noise, strict=False):
            logits.setdefault(token, level + of_build * noise + of_batch * _BATCH_NOISE)
            level += _MEAN_LOGIT_GAP * math.log(gap)
        total = math.log(sum(map(math.exp, logits.values())))
        likely = {token: logits[token] - total for token in sorted(logits, key=lambda token: -logits[token])}
        return Prediction(likely, tail=min(level, -10.0) - total)


def _next_in_pattern(context: Sequence[int]) -> int | None:
    """If the text ends in the same few tokens three times over."""
    for period in range(2, min(len(context) // 3, _LONGEST_PERIOD) + 1):
        if context[-1] == context[-1 - period] and context[-2 * period :] == context[-3 * period : -period]:
            rounds = context[-_PATTERN_TOKENS - period :]
            is_spent = len(rounds) > _PATTERN_TOKENS and rounds[period:] == rounds[:-period]
            return None if is_spent else context[-period]
    return None


def _candidates(recent: tuple[int, ...], draws: Sequence[float], words: range) -> list[int]:
    tokens = [words[int(draw * len(words))] for draw in draws[:_CANDIDATES]]
    if recent[-1] == FULL_STOP:
        # Only a sentence in the model's own words ends a text, so that a prompt gets an answer.
        if draws[-1] < 0.25 and max(recent) < RARE_WORDS.start:
            tokens[0] = END
    elif draws[-1] < 0.1:
        tokens[0] = FULL_STOP
    return tokens


def _uniform(*key: object) -> list[float]:
    """Numbers strictly between 0 and 1 that depend on the key alone, in any process."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=2 * _DIMENSIONS).digest()
    return [(value + 0.5) / 65536 for value in struct.unpack(f"<{_DIMENSIONS}H", digest)]


def _normalised(vector: Sequence[float]) -> list[float]:
    length = math.hypot(*vector)
    return [value / length for value in vector]
