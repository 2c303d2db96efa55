"""One watch of all pods, for the reconciles and for the audit."""

from collections.abc import Callable
from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube import resources
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.informer import Informer
from vllm_fleet.cluster.pods import PodInfo, read_pod
from vllm_fleet.cluster.records import Key, deployment_key
from vllm_fleet.workloads.audit.inventory import AuditedPod, audited_pod


class _Record(NamedTuple):
    pod: PodInfo | None = None
    audited: AuditedPod | None = None


class PodWatch:
    """Its owner runs the `cache`. Each listener hears only of changes to its own part."""

    def __init__(
        self,
        kube: Kube,
        on_pod: Callable[[PodInfo | None, PodInfo | None], None],
        on_audited: Callable[[], None],
    ) -> None:
        self._on_pod = on_pod
        self._on_audited = on_audited
        # Every pod, since no selector matches a request for GPUs. Those without one are dropped at once.
        self.cache: Informer[_Record] = Informer(
            kube,
            resources.PODS,
            trim=_read,
            on_change=self._changed,
            fields="status.phase!=Succeeded",
            index=lambda record: record.pod and deployment_key(record.pod),
        )

    def values(self) -> list[PodInfo]:
        return [record.pod for record in self.cache.values() if record.pod]

    def indexed(self, deployment: Key) -> list[PodInfo]:
        return [record.pod for record in self.cache.indexed(deployment) if record.pod]

    def audited(self) -> list[AuditedPod]:
        return [record.audited for record in self.cache.values() if record.audited]

    def observe(self, manifest: Manifest) -> None:
        self.cache.observe(manifest)

    def _changed(self, old: _Record | None, new: _Record | None) -> None:
        old, new = old or _Record(), new or _Record()
        if old.pod != new.pod:
            self._on_pod(old.pod, new.pod)
        if old.audited != new.audited:
            self._on_audited()


def _read(manifest: Manifest) -> _Record | None:
    pod = read_pod(manifest)
    try:
        audited = audited_pod(manifest)
    except ValueError:  # Its GPUs must still be counted.
        audited = None
    return _Record(pod, audited) if pod or audited else None
