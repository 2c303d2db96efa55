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
        new = dict(body)
        ruling = await decide(Review(operation, new, dict(old) if old else None))
        warnings.extend(ruling.warnings)
        _keep_only(new["spec"], ("affinity", "nodeAffinity", REQUIRED))
        if ruling.denial:
            raise kopf.AdmissionError(ruling.denial, code=403)
        if ruling.terms is not None:
            patch.spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": ruling.terms}}}

    return handle


def _keep_only(parent: Manifest, path: tuple[str, ...]) -> None:
    """Empties kopf's copy of the spec, but for as much of `path` as exists.

    kopf makes its patch by copying and comparing the body, which costs more than judging it. With so little
    left that is quick, and the patch is one `add`, which also replaces a list that is there.
    """
    child = parent.get(path[0]) if path else None
    parent.clear()
    if isinstance(child, dict):
        parent[path[0]] = child
        _keep_only(child, path[1:])
