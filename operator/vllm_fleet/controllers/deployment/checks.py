"""Runs a rollout's checks against the pods, as background jobs."""

import asyncio
import base64
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count

import aiohttp

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.rollout import ConfigMapKeyRef
from vllm_fleet.checks.monitor import Sides, monitor
from vllm_fleet.checks.verify import verify
from vllm_fleet.checks.verify.prompts import parse_prompts
from vllm_fleet.checks.verify.reference import record_reference
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.resources import CONFIG_MAPS
from vllm_fleet.clients.vllm.failures import EngineError
from vllm_fleet.cluster.records import Key
from vllm_fleet.controllers.deployment.endpoints import Endpoints
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.rollout.analysis import Observation
from vllm_fleet.rollout.due_checks import DueChecks, RevisionPods, Verification
from vllm_fleet.rollout.input import RolloutInput, StoredReference
from vllm_fleet.util.text import decode

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
_LONGEST_VERIFY_RETRY_SECONDS = 120.0
_LONGEST_REFERENCE_RETRY_SECONDS = 3600.0
# After an upgrade of the operator, every deployment lacks its reference at once.
_REFERENCES_AT_ONCE = 8


class CheckRunner:
    """What the checks of all deployments share."""

    def __init__(self, kube: Kube, session: aiohttp.ClientSession, jobs: Jobs) -> None:
        self.kube = kube
        self.session = session
        self.jobs = jobs
        self.recording = asyncio.Semaphore(_REFERENCES_AT_ONCE)


class RunningChecks:
    """Of one deployment. Each reconcile updates what the jobs look at, since pods come and go."""

    def __init__(self, runner: CheckRunner, observed: RolloutInput, due: DueChecks) -> None:
        self._runner = runner
        self._endpoints = Endpoints(runner.kube, runner.session)
        self._observed, self._due = observed, due

    def with_results(self, key: Key, observed: RolloutInput, due: DueChecks) -> RolloutInput:
        """Starts the checks that are due, and adds what they have found so far."""
        self._observed, self._due = observed, due
        jobs, step = self._runner.jobs, (observed.deployment.metadata.uid, due.target, due.since)
        if due.reference:
            observed = self._with_reference(key, due.reference, is_urgent=due.target is not None)
        if due.verification:
            name = (step, due.verification.options.model_dump_json(), due.verification.target.pods[0].uid)
            observed = replace(observed, verification=jobs.result(key, name, self._verify))
        if due.monitoring:
            observation = jobs.result(key, (step, repr(due.monitoring.stage)), self._monitor)
            observed = replace(observed, observation=observation)
        return observed

    def _with_reference(self, key: Key, source: RevisionPods, *, is_urgent: bool) -> RolloutInput:
        """A rollout starts the job anew, so that it does not wait out the back-off of earlier attempts."""
        observed, revision = self._observed, source.revision.resolved.revision
        name = ("reference", tuple(pod.uid for pod in source.pods), is_urgent)
        outputs = self._runner.jobs.result(key, name, partial(self._record, source, is_urgent=is_urgent))
        if not outputs:
            return replace(observed, is_recording_reference=outputs is None)
        references = {**observed.references, revision.hash: StoredReference(revision, outputs)}
        return replace(observed, references=references)

    async def _record(self, source: RevisionPods, report: Callable[[str], None], *, is_urgent: bool) -> None:
        """Reports an empty string for a failure."""
        delay = RETRY_SECONDS
        for attempt in count():
            try:
                async with nullcontext() if is_urgent else self._runner.recording:
                    for endpoint in await self._endpoints.of(self._observed, _rotated(source, attempt)):
                        report(await record_reference(self._runner.session, endpoint))
                        return
            except (EngineError, KubeError) as error:
                logger.info("Cannot record the outputs of revision %s: %s", source.revision.hash, error)
            report("")
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_REFERENCE_RETRY_SECONDS)
            self._endpoints.forget_current_keys()

    async def _verify(self, report: Callable[[Sequence[Check]], None]) -> None:
        delay = RETRY_SECONDS
        for attempt in count():
            if (due := self._due.verification) is None:
                return
            self._endpoints.forget_current_keys()
            checks = await self._verify_once(replace(due, stable=_rotated(due.stable, attempt)))
            report(checks)
            if not any(check.result is Result.ERROR for check in checks):
                return
            # Each attempt costs a serving pod many requests, so they get rarer while the old pod is the same.
            for _ in range(round(delay / RETRY_SECONDS)):
                await asyncio.sleep(RETRY_SECONDS)
                if self._due.verification and self._due.verification.stable.pods != due.stable.pods:
                    break
            delay = min(2 * delay, _LONGEST_VERIFY_RETRY_SECONDS)

    async def _verify_once(self, due: Verification) -> Sequence[Check]:
        observed = self._observed
        try:
            prompts = await self._prompts(observed, due.options.outputs.prompts_config_map_ref)
            stable, target = [await self._endpoints.of(observed, side) for side in (due.stable, due.target)]
        except (ValueError, KubeError) as error:
            return [Check(name="outputs", result=Result.ERROR, message=f"{str(error).rstrip('.')}.")]
        return await verify(
            self._runner.session,
            target=target[0],
            stable=next(iter(stable), None),
            options=due.options,
            thresholds=observed.spec.rollout.thresholds,
            prompts=prompts,
            same_model=due.same_model,
            requantized=due.requantized,
            reference=due.reference,
            earlier_references=due.earlier_references,
            old_pods=due.old_pods,
        )

    async def _monitor(self, report: Callable[[Observation], None]) -> None:
        if (started := self._due.monitoring) is None:
            return

        async def sides() -> Sides:
            observed, due = self._observed, self._due.monitoring or started
            old, new = [await self._endpoints.to_watch(observed, side) for side in (due.stable, due.target)]
            return Sides(old, [replace(pod, predates_rollout=pod.name in due.left_over) for pod in new])

        self._endpoints.forget_current_keys()
        await monitor(self._runner.session, sides, self._due.evidence, started.stage, report)

    async def _prompts(self, observed: RolloutInput, source: ConfigMapKeyRef | None) -> list[str] | None:
        if source is None:
            return None
        config_map = await self._runner.kube.get(
            CONFIG_MAPS, source.name, observed.deployment.metadata.namespace
        )
        if config_map is None:
            raise ValueError(f"The prompts' ConfigMap {source.name} does not exist")
        text = (config_map.get("data") or {}).get(source.key)
        # kubectl stores a file that is not UTF-8, such as PowerShell's, as binary data.
        if binary := (config_map.get("binaryData") or {}).get(source.key):
            text = decode(base64.b64decode(binary))
        if text is None:
            raise ValueError(f"The prompts' ConfigMap {source.name} has no key {source.key}")
        try:
            return parse_prompts(text)
        except ValueError as error:
            raise ValueError(f"The prompts in ConfigMap {source.name} cannot be read: {error}") from error


def _rotated(side: RevisionPods, attempt: int) -> RevisionPods:
    """Another pod for each attempt, so that one which cannot be reached holds nothing up."""
    return replace(side, pods=(side.pods[attempt % len(side.pods)],)) if side.pods else side
