"""Checks an AdmissionReview, and cuts it down to what the gate reads."""

import json
from typing import Any, TypeVar

from vllm_fleet.api.base import Manifest

T = TypeVar("T")

# kopf discovers resources once, and would refuse a kind whose CRD came later. The path alone picks the
# handler, so every review is filed under a resource that every cluster has.
ANY_RESOURCE = {"group": "", "version": "v1", "resource": "pods"}

_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")
# Without the uid: for each one that it sees in an UPDATE, kopf keeps a record for ever.
_METADATA = ("name", "generateName", "labels", "annotations", "ownerReferences", "deletionTimestamp")


class MalformedReview(ValueError):
    """The message names the cause."""


def read_review(body: bytes) -> Manifest:
    """kopf copies and compares whole objects for each request, so it gets no status and no managedFields."""
    try:
        review = json.loads(body)
    except (RecursionError, ValueError):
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
    new = None if operation == "DELETE" else _object(request, "request.object", namespace)
    old = _object(request, "request.oldObject", namespace) if operation in ("UPDATE", "DELETE") else None
    return review | {
        "request": {
            "uid": uid,
            "operation": operation,
            "resource": ANY_RESOURCE,
            "subResource": _optional(request, "request.subResource", str) or None,
            "userInfo": {},
            "object": new,
            "oldObject": old,
        }
    }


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
