"""Tests a new pod beside an old one, before it has traffic."""

import logging
from collections.abc import Sequence

import aiohttp

from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.rollout import Thresholds, Verify
from vllm_fleet.engine.client import Engine
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.failures import EngineError, Hung, Unreachable
from vllm_fleet.engine.verify import benchmark, gauges, outputs, smoke
from vllm_fleet.engine.verify.trial import OldPods, Trial
from vllm_fleet.rollout.comparisons import speed, startup
from vllm_fleet.rollout.comparisons.outputs import GENERATION, OUTPUTS

__all__ = ["OldPods", "verify"]

logger = logging.getLogger(__name__)

_PROBES = {
    smoke.SMOKE: smoke.check,
    OUTPUTS: outputs.check_outputs,
    GENERATION: outputs.check_generation,
    speed.THROUGHPUT: benchmark.check,
    startup.KV_CACHE: gauges.check_kv_cache,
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
    """Never raises, and stops after the first probe that gives a Fail or an Error.

    `session` should have no connection limit: waiting for a connection would count as the pod's time.
    `requantized` says that the spec changed the quantization of the weights or of the KV cache.
    """
    timeout = seconds(options.timeout)
    trial = Trial(
        target=Engine(session, target, timeout=timeout),
        stable=Engine(session, stable, timeout=timeout) if stable else None,
        options=options,
        thresholds=thresholds,
        prompts=prompts,
        same_model=same_model,
        requantized=requantized,
    )
    checks = [startup.load_time(stable.load_seconds if stable else None, target.load_seconds)]
    for name, probe in _PROBES.items():
        try:
            checks += await probe(trial)
        except EngineError as error:
            checks.append(await _blame(name, error, trial))
        except Exception as error:
            logger.exception("The check %s of %s failed unexpectedly", name, target.name)
            message = f"The check raised {type(error).__name__}. The operator's log has the details."
            checks.append(Check(name=name, result=Result.ERROR, message=message))
        if any(check.result in (Result.FAIL, Result.ERROR) for check in checks):
            break
    return checks


async def _blame(name: str, error: EngineError, trial: Trial) -> Check:
    """Only a request that reached the new pod can count against the new build."""
    # An engine's message may quote the prompt.
    cause = str(error) if trial.prompts and name in (OUTPUTS, GENERATION) else error.in_full
    if error.pod != trial.target.endpoint.name:
        return Check(name=name, result=Result.ERROR, message=f"The old pod {cause}.")
    if isinstance(error, Unreachable) or (isinstance(error, Hung) and await _is_gone(trial.target)):
        return Check(name=name, result=Result.ERROR, message=f"The new pod {cause}.")
    return Check(name=name, result=Result.FAIL, message=f"The new pod {cause}.")


async def _is_gone(engine: Engine) -> bool:
    """A lost node leaves a request as silent as a hung engine does."""
    try:
        await engine.health()
    except EngineError as error:
        return isinstance(error, Unreachable | Hung)
    return False
