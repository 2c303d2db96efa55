"""The gate's whole contact with kopf's admission: a handler for each path.

kopf picks the handler, runs it, and words the response. It would also copy and compare the whole object to
find a patch, which costs more than judging. So it gets a stub, and the object and its patch travel beside it.
"""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import kopf
import orjson

from vllm_fleet.api.base import Manifest
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.kopf_runtime import kopf_registry
from vllm_fleet.compat.affinity.selectors import REQUIRED
from vllm_fleet.webhook.admission import Admission
from vllm_fleet.webhook.reviews import Review
from vllm_fleet.workloads.admission.decision import AdmissionDecision

WEBHOOKS = PODS, WORKLOADS, DEPLOYMENTS = "pods", "workloads", "vllmdeployments"

# kopf discovers resources once, and would refuse a kind whose CRD came later. The path alone picks the
# handler, so every review is filed under a resource that every cluster has.
_ANY_RESOURCE = {"group": "", "version": "v1", "resource": "pods"}
_TERMS_PATH = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")


@dataclass
class _Exchange:
    review: Review
    terms: list[Manifest] | None = None


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


def handlers(kube: Kube, admission: Admission) -> kopf.OperatorRegistry:
    registry = kopf_registry(kube)
    resource = _ANY_RESOURCE["version"], _ANY_RESOURCE["resource"]
    kopf.on.mutate(*resource, id=PODS, registry=registry)(_handler(admission.of_pod))
    kopf.on.validate(*resource, id=WORKLOADS, registry=registry)(_handler(admission.of_workload))
    kopf.on.validate(*resource, id=DEPLOYMENTS, registry=registry)(_handler(admission.of_deployment))
    return registry


async def answer(admit: kopf.WebhookFn, webhook: str, review: Review) -> Manifest:
    """The AdmissionReview to send back."""
    stub = {
        "uid": review.uid,
        # For any other operation, kopf keeps a record of the object for ever.
        "operation": "CREATE",
        "resource": _ANY_RESOURCE,
        "subResource": review.subresource,
        "userInfo": {},
        "object": {},
    }
    token = _exchange.set(exchange := _Exchange(review))
    try:
        reply = cast(Manifest, await admit(cast(Any, {"request": stub}), webhook=webhook))
    finally:
        _exchange.reset(token)
    if exchange.terms is not None:
        patch = orjson.dumps([_set_terms(review.new["spec"], exchange.terms)])
        reply["response"] |= {"patchType": "JSONPatch", "patch": b64encode(patch).decode()}
    return reply


def _handler(decide: Callable[[Review], Awaitable[AdmissionDecision]]) -> Callable[..., Awaitable[None]]:
    async def handle(warnings: list[str], **_: Any) -> None:
        exchange = _exchange.get()
        decision = await decide(exchange.review)
        warnings.extend(decision.warnings)
        if decision.denial:
            raise kopf.AdmissionError(decision.denial, code=403)
        exchange.terms = decision.terms

    return handle


def _set_terms(spec: Manifest, terms: list[Manifest]) -> Manifest:
    """One `add`, where the pod's own fields end. It also replaces a list that is there."""
    parent, (key, *missing), path = spec, _TERMS_PATH, "/spec"
    while missing and isinstance(parent.get(key), dict):
        parent, path, key = parent[key], f"{path}/{key}", missing.pop(0)
    value: object = terms
    for outer in reversed(missing):
        value = {outer: value}
    return {"op": "add", "path": f"{path}/{key}", "value": value}
