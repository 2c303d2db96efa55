"""The AdmissionReview: its request, checked and cut down to what the gate reads, and its response."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.affinity.selectors import REQUIRED
from vllm_fleet.workloads.admission.decision import AdmissionDecision

T = TypeVar("T")

_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")
_METADATA = ("name", "generateName", "labels", "annotations", "ownerReferences", "deletionTimestamp")
_TERMS_PATH = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")


class MalformedReview(ValueError):
    """The message names the cause."""


@dataclass(frozen=True)
class Review:
    uid: str
    operation: str
    subresource: str | None
    new: Manifest
    """For a deletion, the object that goes."""
    old: Manifest | None

    @property
    def kind(self) -> str:
        return str(self.new["kind"])

    @property
    def namespace(self) -> str:
        return str(self.new["metadata"]["namespace"])

    @property
    def writes_a_live_object(self) -> bool:
        """Never so for a deletion, or for the removal of a finalizer that holds one up."""
        is_leaving = self.old is not None and "deletionTimestamp" in self.old["metadata"]
        return self.operation in ("CREATE", "UPDATE") and not (is_leaving or self.subresource)

    @property
    def name(self) -> str:
        metadata = self.new["metadata"]
        return str(metadata.get("name") or metadata.get("generateName"))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def read_review(body: bytes) -> Review:
    try:
        review = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise MalformedReview("the body is not JSON") from None
    if not isinstance(review, dict) or review.get("kind") != "AdmissionReview":
        raise MalformedReview("its kind is not AdmissionReview")
    if review.get("apiVersion") != "admission.k8s.io/v1":
        raise MalformedReview("its apiVersion is not admission.k8s.io/v1")
    request = _required(review, "request", dict)
    uid, operation = _required(request, "request.uid", str), request.get("operation")
    if operation not in _OPERATIONS:
        raise MalformedReview(f"request.operation is not one of {', '.join(_OPERATIONS)}")
    namespace = _optional(request, "request.namespace", str)
    new = _object(request, "request.oldObject" if operation == "DELETE" else "request.object", namespace)
    old = _object(request, "request.oldObject", namespace) if operation == "UPDATE" else None
    return Review(uid, operation, _optional(request, "request.subResource", str) or None, new, old)


def write_response(review: Review, decision: AdmissionDecision) -> bytes:
    response: Manifest = {"uid": review.uid, "allowed": not decision.denial}
    if decision.warnings:
        response["warnings"] = decision.warnings
    if decision.denial:
        response["status"] = {"code": 403, "message": decision.denial}
    elif decision.terms is not None:
        patch = orjson.dumps([_set_terms(review.new["spec"], decision.terms)])
        response |= {"patchType": "JSONPatch", "patch": b64encode(patch).decode()}
    return orjson.dumps(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def _set_terms(spec: Manifest, terms: list[Manifest]) -> Manifest:
    """One `add`, where the pod's own fields end. It also replaces a list that is there."""
    parent, (key, *missing), path = spec, _TERMS_PATH, "/spec"
    while missing and isinstance(parent.get(key), dict):
        parent, path, key = parent[key], f"{path}/{key}", missing.pop(0)
    value: object = terms
    for outer in reversed(missing):
        value = {outer: value}
    return {"op": "add", "path": f"{path}/{key}", "value": value}


def _object(request: Manifest, path: str, namespace: str) -> Manifest:
    whole = _required(request, path, dict)
    metadata = _optional(whole, f"{path}.metadata", dict)
    for field in ("labels", "annotations"):
        _optional(metadata, f"{path}.metadata.{field}", dict)
    owners = metadata.get("ownerReferences") or []
    if not isinstance(owners, list) or not all(isinstance(owner, dict) for owner in owners):
        raise MalformedReview(f"{path}.metadata.ownerReferences is not a list of objects")
    return {
        "apiVersion": _required(whole, f"{path}.apiVersion", str),
        "kind": _required(whole, f"{path}.kind", str),
        # The request's namespace is the one that the user was authorized for.
        "metadata": {key: metadata[key] for key in _METADATA if key in metadata} | {"namespace": namespace},
        "spec": _optional(whole, f"{path}.spec", dict),
    }


def _optional(parent: Manifest, path: str, kind: type[T]) -> T:
    value: Any = parent.get(path.rpartition(".")[2])
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise MalformedReview(f"{path} is not {'text' if kind is str else 'an object'}")
    return value


def _required(parent: Manifest, path: str, kind: type[T]) -> T:
    if value := _optional(parent, path, kind):
        return value
    raise MalformedReview(f"{path} is missing")
