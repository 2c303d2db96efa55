"""Runs a step's checks against the pods, as background jobs."""

import asyncio
import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import aiohttp
from yarl import URL

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.names import PORT
from vllm_fleet.api.rollout import Analyze, ConfigMapKeyRef, Verify
from vllm_fleet.compat.arguments import quantization
from vllm_fleet.controller.environment import read_variable
from vllm_fleet.controller.jobs import Jobs
from vllm_fleet.controller.records import Key
from vllm_fleet.engine.endpoint import Endpoint
from vllm_fleet.engine.monitor import Sides, monitor
from vllm_fleet.engine.verify import verify
from vllm_fleet.engine.verify.prompts import parse_prompts
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.errors import KubeError
from vllm_fleet.kube.resources import CONFIG_MAPS
from vllm_fleet.manifests.pod import vllm_container
from vllm_fleet.rollout.analysis import Observation
from vllm_fleet.rollout.probes import Probe, Side, due_probe
from vllm_fleet.rollout.world import World

RETRY_SECONDS = 5.0


@dataclass
class _Subject:
    """What a running job looks at. Each reconcile brings it up to date, since pods come and go."""

    world: World
    probe: Probe
    api_keys: dict[str, str | None] = field(default_factory=dict, repr=False)


class Probes:
    def __init__(self, kube: Kube, session: aiohttp.ClientSession, jobs: Jobs) -> None:
        self._kube = kube
        self._session = session
        self._jobs = jobs
        self._subjects: dict[Key, _Subject] = {}

    def with_results(self, world: World) -> World:
        """Starts the checks that are due, and adds what they have found so far."""
        owner, rollout, probe = world.deployment.metadata, world.status.rollout, due_probe(world)
        key = (owner.namespace, owner.name)
        if probe is None or rollout is None:
            self.forget(key)
            return world
        subject = self._subjects.setdefault(key, _Subject(world, probe))
        subject.world, subject.probe = world, probe
        name = (owner.uid, rollout.revision, rollout.step_started_at, probe.options.model_dump_json())
        if isinstance(probe.options, Verify):
            checks = self._jobs.result(key, name, partial(self._verify, subject, probe.options))
            return replace(world, verification=checks)
        observation = self._jobs.result(key, name, partial(self._monitor, subject, probe.options))
        return replace(world, observation=observation)

    def forget(self, key: Key) -> None:
        self._subjects.pop(key, None)

    async def _verify(
        self, subject: _Subject, options: Verify, report: Callable[[Sequence[Check]], None]
    ) -> None:
        while True:
            subject.api_keys.clear()
            checks = await self._verify_once(subject, options)
            report(checks)
            if not any(check.result is Result.ERROR for check in checks):
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _verify_once(self, subject: _Subject, options: Verify) -> Sequence[Check]:
        world, probe = subject.world, subject.probe
        try:
            prompts = await self._prompts(world, options.outputs.prompts_config_map_ref)
            sides = await self._sides(subject)
        except (ValueError, KubeError) as error:
            return [Check(name="outputs", result=Result.ERROR, message=f"{str(error).rstrip('.')}.")]
        old, new = (side.revision.blueprint.revision.inputs for side in (probe.stable, probe.target))
        return await verify(
            self._session,
            target=sides.target[0],
            stable=next(iter(sides.stable), None),
            options=options,
            thresholds=world.spec.rollout.thresholds,
            prompts=prompts,
            same_model=len({(side.model.name, side.model.revision or "main") for side in (old, new)}) == 1,
            requantized=quantization(old) != quantization(new),
        )

    async def _monitor(
        self, subject: _Subject, options: Analyze, report: Callable[[Observation], None]
    ) -> None:
        rollout = subject.world.status.rollout
        evidence = rollout.evidence if rollout and rollout.evidence else Evidence()
        await monitor(self._session, partial(self._sides, subject), evidence, options, report)

    async def _prompts(self, world: World, source: ConfigMapKeyRef | None) -> list[str] | None:
        if source is None:
            return None
        config_map = await self._kube.get(CONFIG_MAPS, source.name, world.deployment.metadata.namespace)
        if config_map is None:
            raise ValueError(f"The prompts' ConfigMap {source.name} does not exist")
        text = (config_map.get("data") or {}).get(source.key)
        # kubectl stores a file that is not UTF-8, such as PowerShell's, as binary data.
        if binary := (config_map.get("binaryData") or {}).get(source.key):
            content = base64.b64decode(binary)
            text = content.decode(
                "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "cp1252", "replace"
            )
        if text is None:
            raise ValueError(f"The prompts' ConfigMap {source.name} has no key {source.key}")
        try:
            return parse_prompts(text)
        except ValueError as error:
            raise ValueError(f"The prompts in ConfigMap {source.name} cannot be read: {error}") from error

    async def _sides(self, subject: _Subject) -> Sides:
        probe = subject.probe
        return Sides(
            await self._endpoints(subject, probe.stable), await self._endpoints(subject, probe.target)
        )

    async def _endpoints(self, subject: _Subject, side: Side) -> list[Endpoint]:
        if side.revision.hash not in subject.api_keys:
            subject.api_keys[side.revision.hash] = await self._api_key(subject.world, side)
        api_key, fleet = subject.api_keys[side.revision.hash], subject.world.fleet
        return [
            Endpoint(
                name=pod.name,
                url=str(URL.build(scheme="http", host=pod.ip, port=PORT)).rstrip("/"),
                api_key=api_key,
                restarts=pod.restarts,
                load_seconds=pod.load_seconds,
                gpu_model=node.facts.product if (node := fleet.class_of(pod.node)) else None,
            )
            for pod in side.pods
            if pod.ip
        ]

    async def _api_key(self, world: World, side: Side) -> str | None:
        container = vllm_container(side.revision.blueprint.template)
        key = await read_variable(self._kube, world.deployment.metadata.namespace, container, "VLLM_API_KEY")
        return key.strip() if key else None
