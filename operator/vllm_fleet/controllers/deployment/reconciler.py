"""One reconcile: gather the facts, decide, record the decision, then act on it."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import API_VERSION
from vllm_fleet.api.status import Phase, Status
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError, NotFound
from vllm_fleet.clients.kube.events import Recorder
from vllm_fleet.clients.kube.log_context import log_about
from vllm_fleet.clients.registry.client import RegistryClient
from vllm_fleet.controllers.api_errors import is_namespace_ending
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.deployment.apply import Applier
from vllm_fleet.controllers.deployment.checks import CheckRunner
from vllm_fleet.controllers.deployment.crash_diagnosis import CrashDiagnoser
from vllm_fleet.controllers.deployment.images import ImagePinner
from vllm_fleet.controllers.deployment.models import Models
from vllm_fleet.controllers.deployment.observe import DeploymentObserver
from vllm_fleet.controllers.deployment.preflight import RECHECK_SECONDS, Preflight
from vllm_fleet.controllers.deployment.redaction import StatusRedactor
from vllm_fleet.controllers.deployment.writer import OwnerGone, Writer
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.controllers.records import Key, Unreadable
from vllm_fleet.rollout.blockers import READING
from vllm_fleet.rollout.changes import CHANGE_CONDITIONS
from vllm_fleet.rollout.machine import decide
from vllm_fleet.rollout.status import blocked_status

logger = logging.getLogger(__name__)

_AFTER_A_REFUSED_WRITE_SECONDS = 15.0
# A registry and a hub that answer at once are not worth a status and an Event.
_FIRST_STATUS_SECONDS = 1.0


class Reconciler:
    def __init__(
        self,
        kube: Kube,
        cluster: ClusterCache,
        registry: RegistryClient,
        hub: HubClient,
        probes: CheckRunner,
        jobs: Jobs,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._kube = kube
        self._cluster = cluster
        self._jobs = jobs
        self._clock = clock
        self._writer = Writer(kube, cluster)
        self._preflight = Preflight(kube, self._writer, clock)
        self._images = ImagePinner(kube, registry, jobs)
        self._models = Models(kube, hub, jobs)
        self._probes = probes
        self._diagnoser = CrashDiagnoser(kube, cluster, jobs)
        self._redactor = StatusRedactor(kube, clock)
        self._refused: dict[Key, Finding] = {}
        self._first_status_due: dict[Key, float] = {}
        self._events = Recorder(kube, clock, fold=True)

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds after which to run again even if nothing changes."""
        log_about("VLLMDeployment", *key)
        deployment = self._cluster.deployments.get(key)
        if deployment is None or deployment.metadata.deletion_timestamp:
            # The garbage collector removes the children.
            for memory in (self._jobs, self._writer, self._preflight, self._diagnoser, self._probes):
                memory.forget(key)
            self._redactor.forget(key)
            self._refused.pop(key, None)
            self._first_status_due.pop(key, None)
            self._cluster.counting_gpus.discard(key)
            return None
        try:
            if isinstance(deployment, VLLMDeployment):
                return await self._converge(key, deployment)
            cause = Finding(code=Code.INVALID_SPEC, message=f"{deployment.problem}.", fix="Correct the spec.")
            status = blocked_status(deployment.status, deployment.metadata.generation, cause, self._now())
            await self._publish(deployment, status)
            await self._announce(deployment, status)
        except OwnerGone:
            self._cluster.forget_deployment(key, deployment.metadata.uid)
        except KubeError as error:
            if not is_namespace_ending(error):
                raise
        return None

    async def _converge(self, key: Key, deployment: VLLMDeployment) -> float | None:
        gathering = DeploymentObserver(deployment, self._cluster, self._images, self._models, self._preflight)
        gathered = await gathering.run(self._now(), self._refused.get(key))
        world = self._diagnoser.with_results(key, gathered.world)
        world = self._probes.with_results(world)
        self._jobs.sweep(key)
        decision = decide(world)
        if deployment.status.phase is None and decision.status.reason in READING:
            due = self._first_status_due.setdefault(key, self._clock() + _FIRST_STATUS_SECONDS)
            if self._clock() < due:
                return due - self._clock()
        watchers = self._cluster.counting_gpus
        (watchers.add if decision.counts_gpus else watchers.discard)(key)

        application = Applier(world, decision, self._cluster, self._writer)
        await application.record_revisions()
        status = await self._redactor.applied_to(decision.status, world)
        await self._publish(deployment, status)
        # Events come last, since pods and traffic should not wait for them.
        try:
            await application.run(with_service=not gathered.service_is_refused, takeover=gathered.takeover)
        except KubeError:
            await self._announce(deployment, status)
            raise
        await self._announce(deployment, status)

        delays = [RECHECK_SECONDS] if gathered.must_look_again else []
        if decision.wake_at:
            delays.append((decision.wake_at - self._now()).total_seconds())
        if application.refused:
            self._refused[key] = application.refused
            delays.append(_AFTER_A_REFUSED_WRITE_SECONDS)
        else:
            self._refused.pop(key, None)
        if _code(application.refused) != _code(world.refused_write):
            delays.append(0)  # Status has yet to say so.
        return min(delays, default=None)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._clock(), UTC)

    async def _publish(self, deployment: VLLMDeployment | Unreadable, status: Status) -> None:
        """Raises Conflict if the object has changed since we read it, which makes our decision void."""
        owner = deployment.metadata
        if status == deployment.status:
            return
        try:
            reply = await self._kube.replace(
                _stub(owner) | {"status": status.manifest()}, subresource="status"
            )
        except NotFound as error:  # kopf does not report a deletion that happened while its watch was down.
            raise OwnerGone from error
        self._cluster.observe_written(reply)

    async def _announce(self, deployment: VLLMDeployment | Unreadable, status: Status) -> None:
        owner = deployment.metadata
        known = {(condition.type, condition.message) for condition in deployment.status.conditions}
        for change in (c for c in status.conditions if c.type in CHANGE_CONDITIONS and c.status == "True"):
            if (change.type, change.message) not in known:
                await self._events.record(
                    _stub(owner), reason=change.type, message=change.message, warning=True
                )
        if status.reason != deployment.status.reason:
            logger.info("%s/%s is %s: %s", owner.namespace, owner.name, status.phase, status.message)
            warning = status.phase in (Phase.BLOCKED, Phase.DEGRADED, Phase.ROLLED_BACK)
            await self._events.record(
                _stub(owner), reason=status.reason, message=status.message, warning=warning
            )


def _code(finding: Finding | None) -> str | None:
    return finding.code if finding else None


def _stub(owner: Metadata) -> Manifest:
    metadata = owner.model_dump(by_alias=True, include={"name", "namespace", "uid", "resource_version"})
    return {"apiVersion": API_VERSION, "kind": "VLLMDeployment", "metadata": metadata}
