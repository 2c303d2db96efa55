"""Questions that any working model gets right, and that need no other build to mark them."""

from functools import partial
from statistics import fmean

from vllm_fleet.checks.verify.tasks import in_batches
from vllm_fleet.clients.vllm.client import EngineClient, Kind
from vllm_fleet.clients.vllm.failures import Broken, Disconnected, Hung, Refused

# Even the smallest language model carries on a list that has come round three times.
_PATTERNS = (
    "red cat blue dog",
    "river house stone bird",
    "one tree seven door",
    "north milk south paper",
    "king water road book",
    "green horse night table",
    "fire city snow hand",
    "moon bread fish window",
)
_PATTERN_TOKENS = 6
# A query, and the one of these texts that answers it.
_SEARCHES = (
    ("boiling water temperature", "Pure water has a boiling temperature of 100 degrees."),
    ("tallest mountain on Earth", "Everest is the tallest mountain on Earth."),
    ("who wrote Hamlet", "It was Shakespeare who wrote Hamlet."),
    ("bees make honey", "Worker bees make honey from nectar."),
    ("football team size", "Eleven players is the size of one football team."),
    ("bake fresh bread", "To bake fresh bread, knead some dough."),
    ("piano keys count", "Modern piano keys count up to 88."),
    ("largest planet orbit", "Jupiter, our largest planet, has a slow orbit."),
)


async def ask(engine: EngineClient) -> float | None:
    """The share that it gets right. None for a model that neither generates nor ranks, as a classifier."""

    async def finds(right: int) -> bool:
        scores = await engine.relevance(_SEARCHES[right][0], [text for _, text in _SEARCHES])
        return scores.pop(right) > max(scores)

    if (await engine.discover()).kind is Kind.GENERATES:
        return fmean(await in_batches(partial(_continues, engine), _PATTERNS))
    try:
        return fmean([await finds(right) for right in range(len(_SEARCHES))])
    except (Disconnected, Hung):
        raise
    except (Broken, Refused):
        return None  # An embedding model need not rank.


async def ask_after(engine: EngineClient, text: str) -> float:
    """The same share after a long text. One at a time, so that a prefix cache spares all but the first."""
    answers: list[bool] = []
    for pattern in _PATTERNS:
        answers.append(await _continues(engine, pattern, f"{text}\n\n"))
        if 2 * sum(answers) >= len(_PATTERNS) and all(answers):
            break
    return fmean(answers)


async def _continues(engine: EngineClient, pattern: str, before: str = "") -> bool:
    first, rest = pattern.split(maxsplit=1)
    answer = await engine.continue_greedily(f"{before}{pattern} {pattern} {pattern} {first}", _PATTERN_TOKENS)
    return answer.text.strip().startswith(rest)
