"""How much slower the new build is on like requests at like load.

Samples are grouped by kind, size, GPU and load. Each group of the new build is compared with the nearest
group of the old one, and a regression within the groups takes out what difference in load and work is left.
All is in logarithms, so that one long wait cannot outweigh many ordinary ones.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from vllm_fleet.api.evidence import Latency
from vllm_fleet.rollout.analysis.confidence import ONE_LOOK, any_look

GROUP_LENGTH = 12
_FALSE_ALARMS = 0.01  # For a build exactly at the limit. An equal one is far from it.
_LARGEST_GROUP = 1000  # Beyond it older samples fade, so that the figures follow the traffic.
_MAX_KINDS, _MAX_GROUPS = 8, 48  # They keep status small.
_SIZE_CLASSES, _LOAD_CLASSES = 4, 10
_RARE_KIND = 40  # Samples. So few do not fade, or there would never be enough.
_PRECISION = 10_000  # Four decimals keep status small.
_STEEPEST = 2  # No engine's latency grows faster with load, short of a queue.
_MODEL_ERROR = 0.25  # The share of a correction that may be wrong, since no engine is quite linear.
_PRIOR_VARIANCE, _PRIOR_SAMPLES = 0.1, 2
_USUAL_SCATTER = 0.35
_LIKE_LOAD = 0.15  # Groups whose loads are this far apart have half of the say.


class Sample(NamedTuple):
    size_class: int
    load_class: int
    load: float
    work: float
    seconds: float

    @property
    def kind(self) -> int:
        return _kind(self)

    def of_kind(self, kind: str) -> Self:
        return self._replace(size_class=self.size_class + _SIZE_CLASSES * kind_number(kind))

    def on_gpu(self, model: str) -> Self:
        return self._replace(load_class=self.load_class + _LOAD_CLASSES * kind_number(model))


def kind_number(kind: str) -> int:
    """0 for the empty name, which stands for all kinds."""
    return zlib.crc32(kind.encode()) % 1_000_000


def _kind(row: Sequence[float]) -> int:
    return int(row[0] // _SIZE_CLASSES)


def _gpu(row: Sequence[float]) -> int:
    return int(row[1] // _LOAD_CLASSES)


def _load_class(row: Sequence[float]) -> float:
    return row[1] % _LOAD_CLASSES


def _weights(rows: Iterable[Sequence[float]]) -> dict[int, float]:
    weights: defaultdict[int, float] = defaultdict(float)
    for row in rows:
        weights[_kind(row)] += row[2]
    return weights


def add_samples(latency: Latency, samples: Iterable[Sample], kept: float = 1) -> Latency:
    """`kept` is the weight that earlier samples keep."""
    terms = defaultdict(list)
    for size_class, load_class, load, work, seconds in samples:
        squares = (load * load, load * work, load * seconds, work * work, work * seconds, seconds * seconds)
        terms[size_class, load_class].append((1, load, work, seconds, *squares))
    count = latency.samples + sum(map(len, terms.values()))
    rows = {(int(row[0]), int(row[1])): row for row in latency.groups}
    weights = _weights(latency.groups)
    fading = {key for key in rows if kept < 1 and weights[_kind(key)] > _RARE_KIND}
    for key in {*terms, *fading}:
        share = kept if key in fading else 1
        earlier = [share * total for total in rows.pop(key)[2:]] if key in rows else [0] * 10
        sums = list(map(sum, zip(earlier, *terms[key], strict=True)))
        if sums[0] >= 0.5:
            scale = min(1, _LARGEST_GROUP / sums[0]) * _PRECISION
            rows[key] = [*key, *[round(scale * total) / _PRECISION for total in sums]]
    return Latency(samples=count, groups=_bounded(sorted(rows.values())))


def _bounded(rows: list[list[float]]) -> list[list[float]]:
    """The most used kinds stay. The one with the most groups gives up its smallest."""
    weights = _weights(rows)
    kinds = sorted(weights, key=lambda kind: (kind >= 0, -weights[kind]))[:_MAX_KINDS]
    rows = [row for row in rows if _kind(row) in kinds]
    while len(rows) > _MAX_GROUPS:
        groups = Counter(map(_kind, rows))
        rows.remove(min(rows, key=lambda row: (-groups[_kind(row)], row[2])))
    return rows


def kinds_of(latency: Latency) -> list[int]:
    return [kind for kind in _weights(latency.groups) if kind > 0]


def weight(latency: Latency) -> float:
    return sum(row[2] for row in latency.groups)


def typical_seconds(latency: Latency) -> float:
    return math.exp(min(20, sum(row[5] for row in latency.groups) / weight(latency)))


class _Group(NamedTuple):
    """Means, and the sums of products of deviations from them."""

    size_class: float
    load_class: float
    samples: float
    load: float
    work: float
    seconds: float
    products: tuple[float, ...]

    @classmethod
    def of(cls, row: Sequence[float]) -> Self:
        size_class, load_class, count, load, work, seconds, *sums = row
        squares = (load * load, load * work, load * seconds, work * work, work * seconds, seconds * seconds)
        products = tuple([total - square / count for total, square in zip(sums, squares, strict=True)])
        return cls(size_class, load_class, count, load / count, work / count, seconds / count, products)


@dataclass(frozen=True)
class Slowdown:
    """New latency over old."""

    ratio: float
    at_least: float
    """Holds however often it is looked at."""
    at_most: float
    """Holds for one look."""
    samples: float
    unseen: float
    """In logarithms, what queues, or loads that the old pods never had, may explain besides."""

    @property
    def is_busier(self) -> bool:
        return self.unseen > 0.2

    @property
    def beyond_load(self) -> float:
        """The logarithm of the ratio, less what `unseen` may explain."""
        return math.log(max(self.ratio, 1e-9)) - self.unseen

    def divided_by(self, factor: float) -> Self:
        return replace(
            self, ratio=self.ratio / factor, at_least=self.at_least / factor, at_most=self.at_most / factor
        )


def slowdown(stable: Latency, target: Latency) -> Slowdown | None:
    """None if the builds have served no like requests."""
    pairs = _pairs(stable, target)
    if not pairs:
        return None
    by_load, by_work, variance = _slopes(pairs)
    highest: defaultdict[float, float] = defaultdict(float)
    for size_class, _, count, load, *_ in stable.groups:
        if count >= _RARE_KIND:
            highest[size_class] = max(highest[size_class], load / count)
    total = raw = load_gap = work_gap = noise = excess = 0.0
    for old, new in pairs:
        scarcity = 1 / old.samples + 1 / new.samples
        share = 1 / scarcity / (1 + ((new.load - old.load) / _LIKE_LOAD) ** 2)
        total += share
        raw += share * (new.seconds - old.seconds)
        load_gap += share * (new.load - old.load)
        excess += share * max(0, new.load - max(old.load, highest[old.size_class]))
        work_gap += share * (new.work - old.work)
        noise += share**2 * variance * scarcity
    raw, load_gap, work_gap, error = raw / total, load_gap / total, work_gap / total, math.sqrt(noise) / total

    best = raw - by_load * load_gap - by_work * work_gap
    doubt = _MODEL_ERROR * (abs(by_load * load_gap) + abs(by_work * work_gap))
    # Above the loads that the old build has had, its latency might have risen much faster than below.
    unseen = (_STEEPEST - by_load) * max(0, min(load_gap, excess / total))
    # A wide scatter comes from queues, where one burst delays many requests, so more of them tell no more.
    unseen += max(0, math.sqrt(variance) - _USUAL_SCATTER)
    samples = min(sum(new.samples for _, new in pairs), sum(old.samples for old in {old for old, _ in pairs}))
    low = best - doubt - unseen - any_look(max(1, round(samples)), _FALSE_ALARMS) * error
    high = best + doubt + ONE_LOOK * error
    ratio, at_least, at_most = (math.exp(min(value, 20)) for value in (best, low, high))
    return Slowdown(ratio, at_least, at_most, samples, unseen)


def slowdowns_by_kind(stable: Latency, target: Latency) -> Iterator[tuple[int, Slowdown, Slowdown]]:
    """For each kind: its number, its slowdown, and that of the others, if it is slower."""
    for kind in kinds_of(target):
        own = [row for row in target.groups if _kind(row) == kind]
        if not (slower := slowdown(stable, target.model_copy(update={"groups": own}))):
            continue
        rest = [row for row in target.groups if _kind(row) != kind]
        if slower.at_least > 1 and (others := slowdown(stable, target.model_copy(update={"groups": rest}))):
            yield kind, slower, others


def _pairs(stable: Latency, target: Latency) -> list[tuple[_Group, _Group]]:
    pairs, old_gpus = [], set(map(_gpu, stable.groups))
    for row in target.groups:
        gpus = old_gpus & {_gpu(row)} or old_gpus
        if alike := [other for other in stable.groups if other[0] == row[0] and _gpu(other) in gpus]:
            # A group of a few samples is a worse guide than a full one next to it.
            nearest = min(alike, key=lambda other: abs(_load_class(other) - _load_class(row)) + 3 / other[2])
            pairs.append((_Group.of(nearest), _Group.of(row)))
    return pairs


def _slopes(pairs: Sequence[tuple[_Group, _Group]]) -> tuple[float, float, float]:
    """Of seconds by load and by work, and the variance that they leave."""
    groups = list(dict.fromkeys(group for pair in pairs for group in pair))
    load_load, load_work, load_seconds, work_work, work_seconds, seconds_seconds = map(
        sum, zip(*(group.products for group in groups), strict=True)
    )
    ridge = 0.01  # Where nothing varies, no slope is assumed.
    determinant = max(ridge**2, (load_load + ridge) * (work_work + ridge) - load_work**2)
    by_load = ((work_work + ridge) * load_seconds - load_work * work_seconds) / determinant
    by_load = min(max(by_load, 0), _STEEPEST)
    by_work = min(max((work_seconds - by_load * load_work) / (abs(work_work) + ridge), 0), _STEEPEST)
    left = (
        seconds_seconds
        - 2 * (by_load * load_seconds + by_work * work_seconds)
        + (by_load**2 * load_load + 2 * by_load * by_work * load_work + by_work**2 * work_work)
    )
    freedom = max(0, sum(group.samples - 1 for group in groups) - 2)
    return by_load, by_work, (max(0, left) + _PRIOR_VARIANCE * _PRIOR_SAMPLES) / (freedom + _PRIOR_SAMPLES)
