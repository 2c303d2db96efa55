"""Tests a new pod beside an old one, before it has traffic."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import aiohttp

from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.rollout import Thresholds, Verify
from vllm_fleet.checks.verify import benchmark, caches, generation, long_prompt, old_pod, outputs, smoke
from vllm_fleet.checks.verify.blame import blame
from vllm_fleet.checks.verify.context import VerifyContext, not_made, skipped
from vllm_fleet.checks.verify.reference import parse_reference
from vllm_fleet.checks.verify.tasks import ATTEMPTS
from vllm_fleet.clients.vllm.client import EngineClient
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import EngineError
from vllm_fleet.rollout.comparisons import failed_requests, garbage, speed, startup
from vllm_fleet.rollout.comparisons.outputs import GENERATION, OUTPUTS
from vllm_fleet.rollout.old_pods import OldPods

__all__ = ["OldPods", "verify"]

logger = logging.getLogger(__name__)

_Probe = Callable[[VerifyContext], Awaitable[list[Check]]]
_PROBES: dict[tuple[str, ...], _Probe] = {
    (smoke.SMOKE,): smoke.check,
    (GENERATION,): generation.check,
    (OUTPUTS,): outputs.check,
    (speed.THROUGHPUT, speed.TTFT): benchmark.check,
    (caches.PREFIX_CACHE,): caches.check_prefixes,
    (startup.KV_CACHE,): caches.check_size,
    (garbage.LONG_PROMPT,): long_prompt.check,
}


async def verify(
    session: aiohttp.ClientSession,
    *,
    target: Endpoint,
    stable: Endpoint | None,
    options: Verify,
    thresholds: Thresholds,
    prompts: Sequence[str] | None,
    same_model: bool,
    requantized: bool = False,
    reference: str | None = None,
    earlier_references: Sequence[str] = (),
    old_pods: OldPods = OldPods.EXPECTED,
) -> list[Check]:
    """Never raises, and returns every check. Those after a Fail or an Error say that they were not made.

    `session` should have no connection limit: waiting for a connection would count as the pod's time.
    `requantized` says that the spec changed the quantization of the weights or of the KV cache.
    `earlier_references` are those of earlier revisions of the same model, newest first.
    """
    timeout = seconds(options.timeout)
    stored = parse_reference(reference) if reference else None
    old = EngineClient(session, stable, timeout=timeout, attempts=ATTEMPTS) if stable else None
    context = VerifyContext(
        target=EngineClient(session, target, timeout=timeout, attempts=ATTEMPTS),
        stable=old or old_pod.missing(old_pods),
        options=options,
        thresholds=thresholds,
        prompts=prompts,
        same_model=same_model,
        requantized=requantized,
        reference=stored,
        has_damaged_reference=bool(reference) and stored is None,
        earlier_references=list(filter(None, map(parse_reference, earlier_references))),
    )
    checks = [startup.load_time(stable.load_seconds if stable else None, target.load_seconds)]
    for names, probe in _PROBES.items():
        if not _obstacle(checks):
            found, context = await _run(names[0], probe, context, old_pods)
            checks += found
        checks += _left_undone(checks, names)
    if not _obstacle(checks):
        old_tally = old.tally if old and old.tally.sent else None
        checks.append(failed_requests.judge(old_tally, context.target.tally, thresholds))
    return checks + _left_undone(checks, [failed_requests.FAILED_REQUESTS])


async def _run(
    name: str, probe: _Probe, context: VerifyContext, old_pods: OldPods
) -> tuple[list[Check], VerifyContext]:
    """An old pod that fails is set aside, and the probe is made again without it."""
    try:
        return await probe(context), context
    except EngineError as error:
        failure = error
    except Exception as error:
        logger.exception("The check %s of %s failed unexpectedly", name, context.target.endpoint.name)
        message = f"The check raised {type(error).__name__}. The operator's log has the details."
        return not_made(Result.ERROR, message, name), context
    # An engine's own words may quote the prompt.
    may_quote = context.prompts and name == OUTPUTS
    cause = failure.what if may_quote or not failure.detail else f"{failure.what} ({failure.detail})"
    if isinstance(context.stable, EngineClient) and failure.pod != context.target.endpoint.name:
        absence = await old_pod.failing(context.stable, failure, cause, old_pods)
        return await _run(name, probe, replace(context, stable=absence), old_pods)
    return [await blame(name, failure, cause, context)], context


def _obstacle(checks: Sequence[Check]) -> Check | None:
    return next((check for check in checks if check.result in (Result.FAIL, Result.ERROR)), None)


def _left_undone(checks: Sequence[Check], due: Sequence[str]) -> list[Check]:
    names = [name for name in due if all(check.name != name for check in checks)]
    if not (obstacle := _obstacle(checks)):
        return []
    if obstacle.result is Result.FAIL:
        return skipped(f"Not made, since {obstacle.name} had already failed.", *names)
    return not_made(Result.ERROR, f"Not made yet, since it waits for {obstacle.name}.", *names)
