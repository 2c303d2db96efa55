"""Runs a rollout's checks against the pods, as background jobs."""

import asyncio
import base64
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import aiohttp

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.rollout import ConfigMapKeyRef
from vllm_fleet.checks.monitor import Sides, monitor
from vllm_fleet.checks.verify import verify
from vllm_fleet.checks.verify.prompts import parse_prompts
from vllm_fleet.checks.verify.reference import record_reference
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.resources import CONFIG_MAPS
from vllm_fleet.clients.vllm.failures import EngineError
from vllm_fleet.compat.models.arguments import quantization
from vllm_fleet.controllers.deployment.endpoints import Endpoints
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.controllers.records import Key
from vllm_fleet.rollout.analysis import Observation
from vllm_fleet.rollout.due_checks import (
    Monitoring,
    RevisionPods,
    Verification,
    due_monitoring,
    due_reference,
    due_verification,
)
from vllm_fleet.rollout.input import RolloutInput, StoredReference
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.util.text import decode

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
_LONGEST_VERIFY_RETRY_SECONDS = 120.0
_LONGEST_REFERENCE_RETRY_SECONDS = 3600.0
# After an upgrade of the operator, every deployment lacks its reference at once.
_REFERENCES_AT_ONCE = 8


@dataclass
class _Subject:
    """What the running jobs look at. Each reconcile brings it up to date, since pods come and go."""

    world: RolloutInput
    endpoints: Endpoints
    verification: Verification | None = None
    monitoring: Monitoring | None = None


class CheckRunner:
    def __init__(self, kube: Kube, session: aiohttp.ClientSession, jobs: Jobs) -> None:
        self._kube = kube
        self._session = session
        self._jobs = jobs
        self._subjects: dict[Key, _Subject] = {}
        self._recording = asyncio.Semaphore(_REFERENCES_AT_ONCE)

    def with_results(self, world: RolloutInput) -> RolloutInput:
        """Starts the checks that are due, and adds what they have found so far."""
        owner, progress = world.deployment.metadata, RolloutState(world)
        key = (owner.namespace, owner.name)
        source, verification, monitoring = (
            due_reference(progress),
            due_verification(progress),
            due_monitoring(progress),
        )
        if not (source or verification or monitoring):
            self.forget(key)
            return world
        subject = self._subjects.get(key) or _Subject(world, Endpoints(self._kube, self._session))
        self._subjects[key] = subject
        subject.world, subject.verification, subject.monitoring = world, verification, monitoring
        if source:
            world = self._with_reference(key, subject, source, is_urgent=progress.target is not None)
        step = (owner.uid, progress.target and progress.target.hash, progress.judged_since)
        if verification:
            name = (step, verification.options.model_dump_json(), verification.target.pods[0].uid)
            world = replace(world, verification=self._jobs.result(key, name, partial(self._verify, subject)))
        if monitoring:
            observation = self._jobs.result(
                key, (step, repr(monitoring.stage)), partial(self._monitor, subject)
            )
            world = replace(world, observation=observation)
        return world

    def forget(self, key: Key) -> None:
        self._subjects.pop(key, None)

    def _with_reference(
        self, key: Key, subject: _Subject, source: RevisionPods, *, is_urgent: bool
    ) -> RolloutInput:
        """A rollout starts the job anew, so that it does not wait out the back-off of earlier attempts."""
        world, revision = subject.world, source.revision.resolved.revision
        work = partial(self._record, subject, source, is_urgent=is_urgent)
        outputs = self._jobs.result(
            key, ("reference", tuple(pod.uid for pod in source.pods), is_urgent), work
        )
        if outputs:
            return replace(
                world, references={**world.references, revision.hash: StoredReference(revision, outputs)}
            )
        return replace(world, is_recording_reference=outputs is None)

    async def _record(
        self, subject: _Subject, source: RevisionPods, report: Callable[[str], None], *, is_urgent: bool
    ) -> None:
        """Reports an empty string for a failure."""
        delay = RETRY_SECONDS
        for attempt in count():
            try:
                async with nullcontext() if is_urgent else self._recording:
                    for endpoint in await subject.endpoints.of(subject.world, _in_turn(source, attempt)):
                        report(await record_reference(self._session, endpoint))
                        return
            except (EngineError, KubeError) as error:
                logger.info("Cannot record the outputs of revision %s: %s", source.revision.hash, error)
            report("")
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_REFERENCE_RETRY_SECONDS)
            subject.endpoints.forget_current_keys()

    async def _verify(self, subject: _Subject, report: Callable[[Sequence[Check]], None]) -> None:
        delay = RETRY_SECONDS
        for attempt in count():
            if (due := subject.verification) is None:
                return
            subject.endpoints.forget_current_keys()
            checks = await self._verify_once(subject, replace(due, stable=_in_turn(due.stable, attempt)))
            report(checks)
            if not any(check.result is Result.ERROR for check in checks):
                return
            # Each attempt costs a serving pod many requests, so they get rarer while the old pod is the same.
            for _ in range(round(delay / RETRY_SECONDS)):
                await asyncio.sleep(RETRY_SECONDS)
                if subject.verification and subject.verification.stable.pods != due.stable.pods:
                    break
            delay = min(2 * delay, _LONGEST_VERIFY_RETRY_SECONDS)

    async def _verify_once(self, subject: _Subject, due: Verification) -> Sequence[Check]:
        world = subject.world
        try:
            prompts = await self._prompts(world, due.options.outputs.prompts_config_map_ref)
            stable, target = [await subject.endpoints.of(world, side) for side in (due.stable, due.target)]
        except (ValueError, KubeError) as error:
            return [Check(name="outputs", result=Result.ERROR, message=f"{str(error).rstrip('.')}.")]
        old, new = (side.revision.resolved.revision.inputs for side in (due.stable, due.target))
        return await verify(
            self._session,
            target=target[0],
            stable=next(iter(stable), None),
            options=due.options,
            thresholds=world.spec.rollout.thresholds,
            prompts=prompts,
            same_model=due.same_model,
            requantized=quantization(old) != quantization(new),
            reference=due.reference,
            earlier_references=due.earlier_references,
            old_pods=due.old_pods,
        )

    async def _monitor(self, subject: _Subject, report: Callable[[Observation], None]) -> None:
        if (started := subject.monitoring) is None:
            return

        async def sides() -> Sides:
            world, due = subject.world, subject.monitoring or started
            old, new = [await subject.endpoints.to_watch(world, side) for side in (due.stable, due.target)]
            return Sides(old, [replace(pod, predates_rollout=pod.name in due.left_over) for pod in new])

        subject.endpoints.forget_current_keys()
        await monitor(
            self._session, sides, RolloutState(subject.world).evidence or Evidence(), started.stage, report
        )

    async def _prompts(self, world: RolloutInput, source: ConfigMapKeyRef | None) -> list[str] | None:
        if source is None:
            return None
        config_map = await self._kube.get(CONFIG_MAPS, source.name, world.deployment.metadata.namespace)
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


def _in_turn(side: RevisionPods, attempt: int) -> RevisionPods:
    """Another pod for each attempt, so that one which cannot be reached holds nothing up."""
    return replace(side, pods=(side.pods[attempt % len(side.pods)],)) if side.pods else side
