"""The gate's whole contact with kopf's admission: a handler for each path."""

from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from vllm_fleet.api.base import Manifest
from vllm_fleet.compat.selectors import REQUIRED
from vllm_fleet.gate.admission import Admission, Review
from vllm_fleet.gate.reviews import ANY_RESOURCE
from vllm_fleet.gating.ruling import Ruling
from vllm_fleet.kube.client import Kube
from vllm_fleet.kube.embedding import kopf_registry

WEBHOOKS = PODS, WORKLOADS, DEPLOYMENTS = "pods", "workloads", "vllmdeployments"


def handlers(kube: Kube, admission: Admission) -> kopf.OperatorRegistry:
    registry = kopf_registry(kube)
    resource = ANY_RESOURCE["version"], ANY_RESOURCE["resource"]
    kopf.on.mutate(*resource, id=PODS, registry=registry)(_handler(admission.of_pod))
    kopf.on.validate(*resource, id=WORKLOADS, registry=registry)(_handler(admission.of_workload))
    kopf.on.validate(*resource, id=DEPLOYMENTS, registry=registry)(_handler(admission.of_deployment))
    return registry


def _handler(decide: Callable[[Review], Awaitable[Ruling]]) -> Callable[..., Awaitable[None]]:
    async def handle(
        operation: str,
        body: kopf.Body,
        old: kopf.Body | None,
        patch: kopf.Patch,
        warnings: list[str],
        **_: Any,
    ) -> None:
        review = Review(operation, dict(body), dict(old) if old else None)
        ruling = await decide(review)
        warnings.extend(ruling.warnings)
        if ruling.denial:
            raise kopf.AdmissionError(ruling.denial, code=403)
        if ruling.terms is not None:
            _replace_terms(review.new["spec"], patch, ruling.terms)

    return handle


def _replace_terms(spec: Manifest, patch: kopf.Patch, terms: list[Manifest]) -> None:
    # With the old terms out of its sight, kopf sets the list in one step and does not edit it piecemeal.
    spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).pop("nodeSelectorTerms", None)
    patch.spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
