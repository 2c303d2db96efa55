"""What the Gateway has made of our HTTPRoute."""

from dataclasses import dataclass, field

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.manifests.gateway import route_weights


@dataclass(frozen=True)
class RouteState:
    weights: dict[str, int] = field(default_factory=dict)
    attached: bool = False
    """Every Gateway has accepted some version of it."""
    accepted: bool = False
    """Every Gateway has accepted this version."""
    problem: Finding | None = None


def read_route(manifest: Manifest) -> RouteState:
    generation, namespace = manifest["metadata"].get("generation"), manifest["metadata"]["namespace"]
    reports = (manifest.get("status") or {}).get("parents") or ()
    attached, accepted, problem = True, True, None
    for parent in manifest["spec"].get("parentRefs") or ():
        ours = (
            report
            for report in reports
            if _identity(report["parentRef"], namespace) == _identity(parent, namespace)
        )
        conditions = {c["type"]: c for report in ours for c in report.get("conditions") or ()}
        current = [c for c in conditions.values() if c.get("observedGeneration", generation) == generation]
        refusal = next(
            (c for c in current if c["type"] in ("Accepted", "ResolvedRefs") and c["status"] == "False"), None
        )
        is_attached = conditions.get("Accepted", {}).get("status") == "True"
        attached &= is_attached
        accepted &= is_attached and conditions["Accepted"] in current and refusal is None
        if refusal and not problem:
            problem = Finding(
                code=Code.ROUTE_REFUSED,
                message=f"Gateway {parent['name']} refuses the HTTPRoute ({refusal.get('reason')}):"
                f" {refusal.get('message', '')[:400].rstrip('.')}.",
                fix="Correct spec.traffic.gateway, or the Gateway's listeners and allowedRoutes.",
            )
    return RouteState(route_weights(manifest), attached, accepted, problem)


def _identity(parent: Manifest, namespace: str) -> tuple[object, ...]:
    return parent.get("namespace") or namespace, parent["name"], parent.get("sectionName"), parent.get("port")
