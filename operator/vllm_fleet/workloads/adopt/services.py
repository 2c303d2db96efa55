"""Which of a Deployment's Services its clients call, and what each port must lead to in the new pods."""

from dataclasses import dataclass
from typing import NamedTuple

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import PORT, PORT_NAME
from vllm_fleet.manifests.ports import (
    PodPort,
    Target,
    find_port,
    protocol_of,
    running_containers,
    says_metrics,
    target_of,
)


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
    is_closed: bool = False
    """Whether it listens on loopback alone."""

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
            ports,
            key=lambda p: (
                protocol_of(p) != "TCP",
                self._is_for_metrics(p),
                self._is_unknown(p),
                self.leads_to_vllm(p),
            ),
        )

    def lets_clients_skip_sidecars(self, service: Manifest, deployment: str) -> bool:
        ports = (port for port in service["spec"]["ports"] if not self._is_for_metrics(port))
        return any(map(self.leads_to_vllm, ports)) and not self.rank(service, deployment).is_named_for_metrics

    def only_way_in(self) -> Target | None:
        """In the new pods, the one port of a sidecar that clients could be calling."""
        sidecars = (each for each in running_containers(self.spec) if each["name"] != self.vllm)
        declared = (port for each in sidecars for port in each.get("ports", ()) if protocol_of(port) == "TCP")
        ports = ({"targetPort": port.get("name") or port["containerPort"]} for port in declared)
        ways = [self.new_target(port) for port in ports if not self._is_for_metrics(port)]
        return ways[0] if len(ways) == 1 else None

    def rank(self, service: Manifest, deployment: str) -> Rank:
        main, spec = self.main_port(service), service["spec"]
        is_direct = self.leads_to_vllm(main) or self.number(main) is None or not self.sidecars
        return Rank(
            is_named_for_metrics=says_metrics(service["metadata"]["name"].replace(deployment, "", 1)),
            leads_to_metrics=self._is_for_metrics(main),
            skips_sidecars=is_direct or (self._find(main) is not None and not self._sidecar_behind(main)),
            is_headless=spec.get("clusterIP") == "None",
            is_internal=spec.get("type", "ClusterIP") == "ClusterIP",
            leads_elsewhere=self._is_unknown(main),
        )

    def _is_unknown(self, port: Manifest) -> bool:
        return not (self.leads_to_vllm(port) or self._sidecar_behind(port))

    def _is_for_metrics(self, port: Manifest) -> bool:
        return says_metrics(f"{port.get('name', '')} {target_of(port)} {self._sidecar_behind(port) or ''}")

    def _sidecar_behind(self, port: Manifest) -> str | None:
        found = self._find(port)
        return found.container["name"] if found and found.container["name"] != self.vllm else None

    def _find(self, port: Manifest) -> PodPort | None:
        return find_port(self.spec, target_of(port), protocol_of(port))
