"""Reads the log and Events of each crash once, as a background job, and adds the diagnosis to the pod."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.logs import read_events, read_log
from vllm_fleet.cluster.pod_failures import crash_finding
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.records import Key
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.diagnosis.crashes import Crash, diagnose_events
from vllm_fleet.diagnosis.scanner import Diagnosis, Scanner
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.pod_corrections import with_pods_corrected

logger = logging.getLogger(__name__)

# A rollback waits this long at most, since it deletes the pod and the log with it.
TIMEOUT_SECONDS = 3.0
LOG_LINES = 3000
LOG_BYTES = 2 << 20
# The pods of a revision mostly die alike. The rest are diagnosed from their status.
LOGS_PER_REVISION = 8


class CrashDiagnoser:
    """Of one deployment."""

    def __init__(self, kube: Kube, cluster: ClusterCache, jobs: Jobs) -> None:
        self._kube = kube
        self._cluster = cluster
        self._jobs = jobs
        # By pod UID. It stands while the next crash's log is read, so that status does not flap.
        self._latest: dict[str, Diagnosis] = {}

    def with_results(self, key: Key, observed: RolloutInput) -> RolloutInput:
        earlier, self._latest = self._latest, {}
        if not any(pod.crash for pod in observed.pods):
            return observed
        examined = {
            name: self._diagnosed(key, revision, earlier) for name, revision in observed.revisions.items()
        }
        crashes = (pod.crash for revision in examined.values() for pod in revision.pods if pod.crash)
        may_learn = any(crash.diagnosis.cause and crash.diagnosis.cause.learn for crash in crashes)
        ready = self._cluster.ready_pods() if may_learn else ()
        return replace(
            observed,
            revisions=examined,
            wanted=examined[observed.wanted.hash] if observed.wanted else None,
            proven=frozenset((pod.digest, node) for pod, node in ready if pod.digest),
        )

    def _diagnosed(self, key: Key, revision: RevisionState, earlier: dict[str, Diagnosis]) -> RevisionState:
        pods = {pod.name: pod for pod in revision.pods}
        crashed = [(pod, pod.crash) for pod in revision.pods if pod.crash]
        for index, (pod, crash) in enumerate(crashed):
            found: Diagnosis | None = crash.diagnosis
            if index < LOGS_PER_REVISION:
                fresh = self._jobs.result(key, (pod.uid, crash.run), partial(self._read, pod, crash))
                found = fresh or earlier.get(pod.uid)
            if found:
                self._latest[pod.uid] = found
            known = replace(crash, diagnosis=found or crash.diagnosis)
            node = self._cluster.fleet.class_of(pod.node)
            failure = crash_finding(
                pod.name, known, node.facts if node else None, revision.resolved.requirements.image
            )
            if known.needs_repair:
                failure = failure.model_copy(update={"message": f"{failure.message} The node is {pod.node}."})
            pods[pod.name] = replace(pod, crash=known, failure=failure, awaits_log=found is None)
        return with_pods_corrected(replace(revision, pods=tuple(pods.values())))

    async def _read(self, pod: PodInfo, crash: Crash, report: Callable[[Diagnosis], None]) -> None:
        log, events = await asyncio.gather(self._log(pod, crash), self._events(pod))
        report(crash.explained_by(log, events))

    async def _log(self, pod: PodInfo, crash: Crash) -> Diagnosis:
        scanner = Scanner()
        chunks = read_log(
            self._kube,
            *(pod.namespace, pod.name, crash.container),
            previous=crash.log_is_previous,
            lines=LOG_LINES,
            size=LOG_BYTES,
        )
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), aclosing(chunks):
                async for chunk in chunks:
                    scanner.feed(chunk)
        except (KubeError, TimeoutError) as error:
            logger.info("Cannot read the log of %s/%s: %r", pod.namespace, pod.name, error)
        return scanner.finish()

    async def _events(self, pod: PodInfo) -> Diagnosis:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return diagnose_events(await read_events(self._kube, pod.namespace, pod.uid))
        except (KubeError, TimeoutError) as error:
            logger.info("Cannot read the Events of %s/%s: %r", pod.namespace, pod.name, error)
            return Diagnosis()
