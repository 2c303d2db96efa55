"""Who may take a Lease, and when. No time written by another machine is ever compared with ours."""

from dataclasses import dataclass
from datetime import datetime

from vllm_fleet.clients.kube.resources import LEASES, Object


@dataclass(frozen=True)
class LeaseTiming:
    """In seconds."""

    lease: int = 15
    """How long others wait after they last saw the Lease change."""
    writing: float = 10
    """How long the holder may write after it sent a renewal. The rest lets its last writes end."""
    renewal: float = 2
    poll: float = 0.5
    request: float = 4
    """Short enough for a second try after a renewal that hangs."""


@dataclass(frozen=True)
class ObservedRecord:
    """One version of the Lease, and when it runs out by our own monotonic clock."""

    version: str | None
    holder: str | None
    expires: float


def holder_of(lease: Object | None) -> str | None:
    return _spec(lease).get("holderIdentity") or None


def sight(
    previous: ObservedRecord | None, lease: Object | None, now: float, timing: LeaseTiming
) -> ObservedRecord:
    version = lease["metadata"]["resourceVersion"] if lease else None
    if previous and previous.version == version:
        return previous
    if lease is None:  # The holder of a deleted Lease writes on until it notices.
        return ObservedRecord(None, previous.holder if previous else None, now + timing.lease)
    return ObservedRecord(
        version, holder_of(lease), now + (_spec(lease).get("leaseDurationSeconds") or timing.lease)
    )


def may_take(sighting: ObservedRecord, identity: str, now: float) -> bool:
    return sighting.holder in (None, identity) or now >= sighting.expires


def claimed(
    lease: Object | None, namespace: str, name: str, identity: str, at: datetime, timing: LeaseTiming
) -> Object:
    """The Lease taken or renewed. It keeps the resourceVersion, so only one of two claims succeeds."""
    stamp = at.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec: Object = _spec(lease) | {
        "holderIdentity": identity,
        "leaseDurationSeconds": timing.lease,
        "renewTime": stamp,
    }
    if holder_of(lease) != identity:
        spec |= {
            "acquireTime": stamp,
            "leaseTransitions": spec.get("leaseTransitions", 0) + 1 if lease else 0,
        }
    metadata = lease["metadata"] if lease else {"namespace": namespace, "name": name}
    return {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}


def released(lease: Object) -> Object:
    return lease | {"spec": _spec(lease) | {"holderIdentity": ""}}


def _spec(lease: Object | None) -> Object:
    return (lease or {}).get("spec") or {}
