"""Which of a Deployment's Services its clients call, and what each port must lead to in the new pods."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import PORT, PORT_NAME
from vllm_fleet.manifests.ports import PodPort, Target, find_port, protocol_of, running_containers, target_of

_MONITORING = {"metrics", "metric", "monitor", "monitoring", "prom", "prometheus", "exporter", "telemetry"}


class Rank(NamedTuple):
    """The least is the likeliest to be the clients' way in."""

    is_named_for_metrics: bool
    leads_to_metrics: bool
    skips_sidecars: bool
    leads_elsewhere: bool
    is_headless: bool
    is_internal: bool

    @property
    def purpose(self) -> tuple[bool, ...]:
        """One Service can stand in for another only if this is the same."""
        return self.is_named_for_metrics, self.leads_to_metrics, self.skips_sidecars, self.leads_elsewhere


@dataclass(frozen=True)
class OldPod:
    spec: Manifest
    vllm: str
    """The container's name."""
    port: int
    """Where vLLM listens."""

    @property
    def sidecars(self) -> list[str]:
        return [each["name"] for each in running_containers(self.spec) if each["name"] != self.vllm]

    def number(self, port: Manifest) -> int | None:
        """Where a Service's port leads. None if it names a port that the pod lacks."""
        target, found = target_of(port), self._find(port)
        return found.number if found else target if isinstance(target, int) else None

    def leads_to_vllm(self, port: Manifest) -> bool:
        return self.number(port) == self.port and protocol_of(port) == "TCP"

    def new_target(self, port: Manifest) -> Target | None:
        """What reaches the same process in the new pods, where vLLM has taken the name http."""
        if self.leads_to_vllm(port):
            return PORT_NAME
        number = self.number(port)
        return number if number is None or target_of(port) == PORT_NAME else target_of(port)

    def keeps_target(self, port: Manifest) -> bool:
        is_same_number = self.leads_to_vllm(port) and target_of(port) == PORT
        return is_same_number or self.new_target(port) == target_of(port)

    def main_port(self, service: Manifest) -> Manifest:
        ports: list[Manifest] = service["spec"]["ports"]
        return min(
            ports, key=lambda p: (protocol_of(p) != "TCP", self._is_for_metrics(p), self._is_unknown(p))
        )

    def rank(self, service: Manifest, deployment: str) -> Rank:
        main, spec = self.main_port(service), service["spec"]
        is_direct = self.leads_to_vllm(main) or self.number(main) is None or not self.sidecars
        return Rank(
            is_named_for_metrics=_says_metrics(service["metadata"]["name"].replace(deployment, "", 1)),
            leads_to_metrics=self._is_for_metrics(main),
            skips_sidecars=is_direct or (self._find(main) is not None and not self._sidecar_behind(main)),
            is_headless=spec.get("clusterIP") == "None",
            is_internal=spec.get("type", "ClusterIP") == "ClusterIP",
            leads_elsewhere=self._is_unknown(main),
        )

    def _is_unknown(self, port: Manifest) -> bool:
        return not (self.leads_to_vllm(port) or self._sidecar_behind(port))

    def _is_for_metrics(self, port: Manifest) -> bool:
        return _says_metrics(f"{port.get('name', '')} {target_of(port)} {self._sidecar_behind(port) or ''}")

    def _sidecar_behind(self, port: Manifest) -> str | None:
        found = self._find(port)
        return found.container["name"] if found and found.container["name"] != self.vllm else None

    def _find(self, port: Manifest) -> PodPort | None:
        return find_port(self.spec, target_of(port), protocol_of(port))


def _says_metrics(names: str) -> bool:
    return not _MONITORING.isdisjoint(re.split("[^a-z]+", names))
