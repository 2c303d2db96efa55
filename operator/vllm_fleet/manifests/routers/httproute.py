"""Divides requests by exact weights, with an HTTPRoute and a Service for each revision."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from vllm_fleet.api.base import Manifest, seconds
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import PORT, PORT_NAME, SERVING, TRAFFIC_LABEL
from vllm_fleet.api.status import RouteStatus
from vllm_fleet.api.traffic import GatewayOptions
from vllm_fleet.manifests.metadata import child_name, owned, owned_by_revision, revision_labels
from vllm_fleet.manifests.ports import Target

_GROUP = "gateway.networking.k8s.io"
_ACCEPTANCE_SECONDS = 30


@dataclass(frozen=True)
class RouteState:
    """What the Gateways have made of the HTTPRoute."""

    weights: dict[str, int] = field(default_factory=dict)
    attached: bool = False
    """Every Gateway has accepted some version of it."""
    accepted: bool = False
    """Every Gateway has accepted this version."""
    problem: Finding | None = None


class HTTPRouteRouter:
    is_weighted = True

    def __init__(
        self, deployment: VLLMDeployment, options: GatewayOptions, live: RouteState, now: datetime
    ) -> None:
        self._owner = deployment.metadata
        self._options = options
        self._live = live
        self._now = now
        self._asked = deployment.status.route
        drain = deployment.spec.drain
        self._lag_seconds = seconds(drain.propagation) + (0 if live.accepted else seconds(drain.timeout))
        self.is_attached = live.attached
        self.is_in_force = self._asked is not None and live.accepted and live.weights == self._asked.weights

    def problem(self) -> Finding | None:
        if self.is_in_force:
            return None
        if self._live.problem or self._asked is None or self._now < _after(self._asked, _ACCEPTANCE_SECONDS):
            return self._live.problem
        return Finding(
            code=Code.ROUTE_NOT_ACCEPTED,
            message="No Gateway controller has accepted the HTTPRoute.",
            fix="Check that the Gateway is programmed, and that its controller runs.",
        )

    def next_route(self, weights: dict[str, int]) -> RouteStatus:
        if self._asked and self._asked.weights == weights:
            return self._asked
        return RouteStatus(weights=weights, changed_at=self._now)

    def may_still_send_to(self, route: RouteStatus | None, revision: str) -> bool:
        """A Gateway answers 503 for a backend with no pods, so they stay until it has stopped using them."""
        if route is None or revision in route.weights:
            return False
        return revision in self._live.weights or self._now < _after(route, self._lag_seconds)

    def timers(self, route: RouteStatus | None) -> list[datetime]:
        waits = [self._lag_seconds] if self._live.accepted else [_ACCEPTANCE_SECONDS, self._lag_seconds]
        return [_after(route, wait) for wait in waits] if route else []

    def render(
        self, route: RouteStatus | None, targets: Mapping[str, Target], withholding: Container[str]
    ) -> list[list[Manifest]]:
        if route is None:
            return []
        backends = [
            _revision_service(self._owner, revision, target, withholds=revision in withholding)
            for revision, target in targets.items()
        ]
        return [backends, [http_route(self._owner, self._options, route.weights)]]


def _revision_service(owner: Metadata, revision: str, target: Target, *, withholds: bool) -> Manifest:
    """As a rule it selects every pod, so that a weight takes effect without any label having to move."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_by_revision(owner, revision),
        "spec": {
            "selector": revision_labels(owner.name, revision)
            | ({TRAFFIC_LABEL: SERVING} if withholds else {}),
            "ports": [{"name": PORT_NAME, "port": PORT, "protocol": "TCP", "targetPort": target}],
        },
    }


def http_route(owner: Metadata, options: GatewayOptions, weights: Mapping[str, int]) -> Manifest:
    backends = [
        {"group": "", "kind": "Service", "name": child_name(owner.name, name), "port": PORT, "weight": weight}
        for name, weight in sorted(weights.items())
    ]
    # Gateways cut a request after 15 to 120 s by default, and a long answer takes more.
    hours, rest = divmod(math.ceil(seconds(options.timeout)), 3600)
    rule = {
        "matches": [{"path": {"type": "PathPrefix", "value": path}} for path in options.paths],
        "backendRefs": backends,
        "timeouts": {"request": f"{min(hours, 99999)}h{rest}s"},
    }
    return {
        "apiVersion": f"{_GROUP}/v1",
        "kind": "HTTPRoute",
        "metadata": owned(owner, owner.name),
        "spec": {
            "parentRefs": [
                {"group": _GROUP, "kind": "Gateway", **ref.manifest()} for ref in options.parent_refs
            ],
            **({"hostnames": options.hostnames} if options.hostnames else {}),
            "rules": [rule],
        },
    }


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
    backends = (ref for rule in manifest["spec"].get("rules") or () for ref in rule.get("backendRefs") or ())
    weights = {backend["name"].rpartition("-")[2]: backend.get("weight", 1) for backend in backends}
    return RouteState(weights, attached, accepted, problem)


def _identity(parent: Manifest, namespace: str) -> tuple[object, ...]:
    return parent.get("namespace") or namespace, parent["name"], parent.get("sectionName"), parent.get("port")


def _after(route: RouteStatus, wait: float) -> datetime:
    return route.changed_at + timedelta(seconds=wait)
