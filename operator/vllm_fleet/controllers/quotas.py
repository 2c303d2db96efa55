"""Follows the ResourceQuotas. A role that lacks them leaves them unknown."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.quota_usage import QuotaUsage
from vllm_fleet.cluster.quotas import Quota, read_quota

# A quota is charged before its pod exists, and relieved after the pod has gone. Meanwhile our own pod would
# pass for somebody else's, and a rollout that fits would be Blocked at each step.
SETTLING_SECONDS = 5.0


class QuotaWatch:
    """Its owner runs the `cache`, and keeps the pods in `usage`. `on_change` is told the namespace."""

    def __init__(
        self,
        kube: Kube,
        usage: Mapping[str, QuotaUsage],
        on_change: Callable[[str], None],
        clock: Callable[[], float],
    ) -> None:
        self._usage = usage
        self._on_change = on_change
        self._clock = clock
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self.cache = Informer(
            kube, resources.RESOURCE_QUOTAS, trim=read_quota, on_change=self._changed, may_be_forbidden=True
        )

    def count_all(self) -> None:
        for namespace in {quota.namespace for quota in self.cache.values()}:
            self._count(namespace)

    def pod_changed(self, old: PodInfo | None, new: PodInfo | None) -> None:
        pod = new or old
        if pod and (old and old.quota_use) != (new and new.quota_use) and self._usage[pod.namespace].quotas:
            self._count_later(pod.namespace)

    def _changed(self, old: Quota | None, new: Quota | None) -> None:
        quota = new or old
        assert quota
        namespace, quotas = quota.namespace, self._usage[quota.namespace].quotas
        if new:
            quotas[quota.name] = new
        else:
            del quotas[quota.name]
        if not (old and new) or old.hard.keys() != new.hard.keys():
            self._count(namespace)
        # Only our own pods put the count off, or a busy namespace would never get one.
        if namespace not in self._timers:
            self._count_later(namespace)
        self._on_change(namespace)

    def _count_later(self, namespace: str) -> None:
        def fire() -> None:
            del self._timers[namespace]
            self._count(namespace)

        if namespace in self._timers:
            self._timers[namespace].cancel()
        self._timers[namespace] = asyncio.get_running_loop().call_later(SETTLING_SECONDS, fire)

    def _count(self, namespace: str) -> None:
        self._usage[namespace].count_others(datetime.fromtimestamp(self._clock(), UTC))
        self._on_change(namespace)
