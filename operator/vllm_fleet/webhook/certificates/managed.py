"""A certificate that the replicas keep themselves, in a Secret that the chart creates empty.

No replica leads. Each write carries the resourceVersion that was read, so the loser of a race reads again.
"""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from vllm_fleet.api.names import GROUP
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Conflict, KubeError
from vllm_fleet.clients.kube.resources import MUTATING_WEBHOOKS, SECRETS, VALIDATING_WEBHOOKS, Object
from vllm_fleet.webhook.certificates.issuing import (
    Bundle,
    ServingCertificate,
    issue,
    read_bundle,
    write_bundle,
)
from vllm_fleet.webhook.certificates.rotation import RotationInput, RotationSchedule, plan
from vllm_fleet.webhook.certificates.serving import Certificates

logger = logging.getLogger(__name__)

# On the Secret, from the chart's webhook.certificates.validitySeconds.
VALIDITY_ANNOTATION = f"{GROUP}/validity-seconds"
VALIDITY_SECONDS = range(30, 10 * 365 * 86400 + 1)
SOON = timedelta(seconds=0.25)


class ManagedCertificates(Certificates):
    def __init__(
        self,
        kube: Kube,
        *,
        namespace: str,
        secret: str,
        service: str,
        configuration: str,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        super().__init__()
        self._kube = kube
        self._namespace = namespace
        self._secret = secret
        self._configuration = configuration
        self._host = f"{service}.{namespace}.svc"
        self._clock = clock
        self._schedule = RotationSchedule()
        self._served: ServingCertificate | None = None
        self._trusted_since: dict[ServingCertificate, datetime] = {}
        self._problems: list[str] = []

    async def run(self) -> None:
        while True:
            pause = await self.step()
            await asyncio.sleep(pause.total_seconds())

    async def step(self) -> timedelta:
        """Read, plan and act once. Returns the pause before the next step."""
        problems: list[str] = []
        try:
            is_under_way = await self._advance(problems)
        except Conflict:
            is_under_way = True
        except KubeError as error:
            is_under_way = False
            problems.append(f"Cannot keep the certificate current: {error}")
        for problem in problems:
            if problem not in self._problems:
                logger.warning("%s", problem)
        self._problems = problems
        return SOON if is_under_way else self._schedule.poll

    async def _advance(self, problems: list[str]) -> bool:
        # Before the Secret: an authority newer than the Secret we read then makes our write conflict.
        configurations = await self._read_configurations(problems)
        secret = await self._read_secret(problems)
        now = self._clock()
        stored = ServingCertificate.from_secret_data(secret.get("data") or {}, self._host) if secret else None
        bundles = [bundle for each in configurations for bundle in _bundles_of(each)]
        facts = RotationInput(stored, self._served, bundles, self._trusted_for(stored, bundles, now))
        steps = plan(facts, self._schedule, now)

        if steps.serve:
            self.serve(steps.serve.chain, steps.serve.key)
            self._served = steps.serve
            logger.info("Serving a certificate that is valid until %s", steps.serve.expires.isoformat())
        stale = [each for each in configurations if any(has != steps.bundle for has in _bundles_of(each))]
        for configuration in stale:
            await self._trust(configuration, steps.bundle)
        if secret and steps.issue:
            data = issue(self._host, now, self._schedule.validity).to_secret_data()
            await self._kube.replace(secret | {"data": data})
            logger.info("Stored a new certificate in the Secret %s", self._secret)
            return True
        return bool(stale) or (self._served is None and facts.trusted_for is not None)

    async def _read_configurations(self, problems: list[str]) -> list[Object]:
        found = []
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
            if configuration := await self._kube.get(resource, self._configuration):
                found.append(configuration)
            else:
                problems.append(f"There is no {resource.kind} {self._configuration}. The chart creates it.")
        return found

    async def _read_secret(self, problems: list[str]) -> Object | None:
        secret = await self._kube.get(SECRETS, self._secret, self._namespace)
        if secret is None:
            problems.append(f"There is no Secret {self._namespace}/{self._secret}. The chart creates it.")
            return None
        seconds = secret["metadata"].get("annotations", {}).get(VALIDITY_ANNOTATION)
        try:
            self._schedule = _schedule_of(seconds)
        except ValueError:
            limits = f"from {VALIDITY_SECONDS[0]} to {VALIDITY_SECONDS[-1]}"
            problems.append(f"Ignoring {VALIDITY_ANNOTATION}: {seconds!r} is not a whole number {limits}.")
        return secret

    def _trusted_for(
        self, stored: ServingCertificate | None, bundles: list[Bundle], now: datetime
    ) -> timedelta | None:
        if not (stored and bundles and all(stored.authority in bundle for bundle in bundles)):
            self._trusted_since = {}
            return None
        self._trusted_since = {stored: self._trusted_since.get(stored, now)}
        return now - self._trusted_since[stored]

    async def _trust(self, configuration: Object, bundle: Bundle) -> None:
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"]["caBundle"] = write_bundle(bundle)
        await self._kube.replace(configuration)


def _bundles_of(configuration: Object) -> list[Bundle]:
    return [
        read_bundle(each["clientConfig"].get("caBundle", "")) for each in configuration.get("webhooks", [])
    ]


def _schedule_of(seconds: str | None) -> RotationSchedule:
    if seconds is None:
        return RotationSchedule()
    if int(seconds) not in VALIDITY_SECONDS:
        raise ValueError(seconds)
    return RotationSchedule(timedelta(seconds=int(seconds)))
