"""What the caches keep of a VLLMDeployment and of its children."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import orjson
from pydantic import ValidationError

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.names import DEPLOYMENT_LABEL, FIELD_MANAGER, GROUP, REVISION_LABEL
from vllm_fleet.api.status import Status
from vllm_fleet.api.validation import describe
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.quotas import RefusedPods, read_refusal
from vllm_fleet.manifests.metadata import (
    RECORD_ANNOTATION,
    TrafficState,
    child_name,
    controller_reference,
    traffic_state_of,
)
from vllm_fleet.manifests.revision import CHECKPOINT_ANNOTATION, REFERENCE_ANNOTATION, Revision, read_revision
from vllm_fleet.manifests.routers.httproute import RouteState, read_route
from vllm_fleet.manifests.warmup import Prefetch, read_prefetch

# The namespace, which is empty for a cluster-wide kind, and the name.
Key = tuple[str, str]

# A hash of the manifest that we last applied. It shows that we have since dropped a field.
APPLIED_ANNOTATION = f"{GROUP}/applied"

# Load balancer controllers add to a Service's spec. The other kinds' specs are ours alone.
_SHARED_KINDS = ("Service",)


@dataclass(frozen=True)
class Unreadable:
    """A VLLMDeployment that the API server accepted and our models do not."""

    metadata: Metadata
    status: Status
    problem: str


def read_deployment(manifest: Manifest) -> VLLMDeployment | Unreadable:
    try:
        return VLLMDeployment.model_validate(manifest)
    except ValidationError as error:
        metadata, status = Metadata.model_validate(manifest["metadata"]), manifest.get("status") or {}
        return Unreadable(metadata, Status.model_validate(status), describe(error))


@dataclass(frozen=True)
class Child:
    kind: str
    name: str
    namespace: str
    uid: str
    deployment: str | None
    revision: str | None
    owner_uid: str | None
    deleting: bool
    content: str
    """The fields that we set, as JSON: a tenth of the memory of parsed objects."""
    edited: bool
    """Whether someone else has written to a spec that is ours alone."""
    replicas: int | None
    failure: str | None
    record: Revision | None
    reference: str | None
    checkpoint: str | None
    route: RouteState | None
    prefetch: Prefetch | None
    refused: RefusedPods | None = None
    initial_traffic: TrafficState | None = None

    def belongs_to(self, owner: Metadata, expected_name: str) -> bool:
        """An orphan, left by `kubectl delete --cascade=orphan`, is told from a user's copy by its name."""
        if self.owner_uid is not None:
            return self.owner_uid == owner.uid
        names = (child_name(owner.name, self.revision),) if self.revision else (expected_name, owner.name)
        return self.deployment == owner.name and APPLIED_ANNOTATION in self.content and self.name in names


def read_child(manifest: Manifest) -> Child:
    metadata, spec = manifest["metadata"], manifest.get("spec") or {}
    labels = metadata.get("labels") or {}
    conditions = (manifest.get("status") or {}).get("conditions") or ()
    failures = (
        c.get("message") for c in conditions if (c["type"], c["status"]) == ("ReplicaFailure", "True")
    )
    failure = next(failures, None)
    return Child(
        kind=manifest["kind"],
        name=metadata["name"],
        namespace=metadata["namespace"],
        uid=metadata["uid"],
        deployment=labels.get(DEPLOYMENT_LABEL),
        revision=labels.get(REVISION_LABEL),
        owner_uid=controller_reference(metadata).get("uid"),
        deleting="deletionTimestamp" in metadata,
        content=orjson.dumps(comparable(manifest)).decode(),
        edited=manifest["kind"] not in _SHARED_KINDS
        and any(
            entry["manager"] != FIELD_MANAGER and "f:spec" in entry.get("fieldsV1", {})
            for entry in metadata.get("managedFields") or ()
        ),
        replicas=spec.get("replicas"),
        failure=failure,
        record=_record(manifest),
        reference=(metadata.get("annotations") or {}).get(REFERENCE_ANNOTATION),
        checkpoint=(metadata.get("annotations") or {}).get(CHECKPOINT_ANNOTATION),
        route=read_route(manifest) if manifest["kind"] == "HTTPRoute" else None,
        prefetch=read_prefetch(manifest) if manifest["kind"] == "Job" else None,
        refused=read_refusal(manifest, failure),
        initial_traffic=traffic_state_of((spec.get("template") or {}).get("metadata") or {}),
    )


def kept_revisions(children: Iterable[Child]) -> dict[str, Revision]:
    # A ControllerRevision is written before its ReplicaSet's copy, so it is the newer of the two.
    by_age = sorted(children, key=lambda child: child.kind == "ControllerRevision")
    return {child.record.hash: child.record for child in by_age if child.record}


def comparable(manifest: Manifest) -> Manifest:
    metadata = manifest["metadata"]
    return {
        "labels": metadata.get("labels") or {},
        "annotations": metadata.get("annotations") or {},
        "owner": controller_reference(metadata).get("uid"),
        "spec": manifest.get("spec") or {},
    }


def _record(manifest: Manifest) -> Revision | None:
    copy = (manifest["metadata"].get("annotations") or {}).get(RECORD_ANNOTATION)
    with suppress(ValueError, KeyError, AttributeError):
        if copy:
            return _copied_record(copy)
        return read_revision(manifest) if "data" in manifest else None
    return None


@lru_cache(maxsize=64)
def _copied_record(copy: str) -> Revision:
    """A new ReplicaSet changes several times in a row, and this stays the same."""
    return read_revision(orjson.loads(copy))


def deployment_key(record: PodInfo | Child) -> Key:
    return record.namespace, record.deployment or ""
