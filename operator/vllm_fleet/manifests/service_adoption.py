"""The takeover of a Service that someone else made."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import CONTAINER, DEPLOYMENT_LABEL, GROUP, PORT, PORT_NAME
from vllm_fleet.compat.nodes.node import is_gpu
from vllm_fleet.manifests.metadata import controller_reference
from vllm_fleet.manifests.ports import (
    PodPort,
    Target,
    find_port,
    protocol_of,
    running_containers,
    says_metrics,
    target_of,
)
from vllm_fleet.manifests.service import serving_selector

# The uid of the VLLMDeployment.
ADOPTED_BY_ANNOTATION = f"{GROUP}/adopted-by"
# A JSON patch that makes the Service what it was.
WAY_BACK_ANNOTATION = f"{GROUP}/way-back"


@dataclass(frozen=True)
class ServiceAdoption:
    """Points a Service that someone else made at our pods.

    It gets no owner reference. Its address may be older than the VLLMDeployment, and must outlive it.
    """

    deployment: VLLMDeployment
    service: Manifest
    template: Manifest | None
    """Of the pods that would get the traffic. None while it is not known."""
    old_pods: Sequence[Manifest] = ()
    """The specs of the pods that it selects before the takeover."""
    target_port: Target | None = None
    """Where its main port is to lead. By default, to `current_target`."""

    @property
    def current_target(self) -> Target | None:
        """What stands in our pods for the place that its main port leads to."""
        if self._main_port is None:
            return None
        target, recorded = target_of(self._main_port), self.deployment.status.target_port
        if self.has_happened and self._selector == self._our_selector:
            return target
        if self.has_happened and recorded:  # A Helm upgrade or a sync has reset it.
            return recorded
        if self.template is None:
            return None
        return target if find_port(self.template["spec"], target) else PORT_NAME

    @property
    def direct_port(self) -> int | None:
        """A port beside the main one that leads to vLLM, and is not named for its metrics."""
        others = (p for p in self._ports if not self._is_like_main(p) and not says_metrics(p.get("name", "")))
        return next((p["port"] for p in others if target_of(p) in (PORT, PORT_NAME)), None)

    @property
    def has_happened(self) -> bool:
        return self._metadata("annotations").get(ADOPTED_BY_ANNOTATION) == self.deployment.metadata.uid

    @property
    def is_in_force(self) -> bool:
        is_labelled = self._metadata("labels").get(DEPLOYMENT_LABEL) == self.deployment.metadata.name
        is_pointed = self._selector == self._our_selector and self._ports == self._retargeted_ports()
        return self.has_happened and is_labelled and is_pointed

    @property
    def obstacle(self) -> Finding | None:
        for problem, fix in self._problems():
            message = f"The Service {self.deployment.service_name} cannot be adopted: {problem}."
            return Finding(code=Code.SERVICE_NOT_ADOPTABLE, message=message, fix=fix)
        return None

    def patch(self) -> Manifest:
        """A merge patch. Ports keep their names, by which kube-proxy and Ingresses know them."""
        owner = self.deployment.metadata
        annotations = {ADOPTED_BY_ANNOTATION: owner.uid}
        if not self.has_happened and self._selector != self._our_selector:
            annotations[WAY_BACK_ANNOTATION] = json.dumps(self._rollback_patch())
        return {
            "metadata": {
                "resourceVersion": self.service["metadata"]["resourceVersion"],
                "labels": {DEPLOYMENT_LABEL: owner.name},
                "annotations": annotations,
            },
            "spec": {
                "selector": dict.fromkeys(self._selector) | self._our_selector,
                "ports": self._retargeted_ports(),
            },
        }

    def _problems(self) -> Iterator[tuple[str, str]]:
        other_name = "set another name in spec.traffic.service.name"
        if owner := controller_reference(self.service["metadata"]):
            yield f"the {owner['kind']} {owner['name']} controls it", f"Release it, or {other_name}."
        holder = self._metadata("labels").get(DEPLOYMENT_LABEL, self.deployment.metadata.name)
        if holder != self.deployment.metadata.name:
            fix = f"If that is gone, remove the Service's label {DEPLOYMENT_LABEL}. Or {other_name}."
            yield f"the VLLMDeployment {holder} has it", fix
        if not self.has_happened:
            yield from self._risks_to_requests()

    def _risks_to_requests(self) -> Iterator[tuple[str, str]]:
        spec, port = self.service["spec"], self.deployment.spec.traffic.service.port
        if spec.get("type") == "ExternalName" or not self._selector:
            yield "it selects no pods", "Give it a selector, or set another spec.traffic.service.name."
        if spec.get("publishNotReadyAddresses"):
            yield "it sends requests to pods that are not ready", "Remove its publishNotReadyAddresses."
        if self._main_port is None:
            offered = ", ".join(str(each["port"]) for each in self._ports)
            yield f"it has no TCP port {port}", f"Set spec.traffic.service.port to one of {offered}."
        if self.template is None:
            return
        for each in self._retargeted_ports():
            if not find_port(self.template["spec"], target_of(each), protocol_of(each)):
                yield (
                    f"its port {each['port']} leads to {target_of(each)}, which the new pods do not declare",
                    "Add that port to a container in spec.podTemplate, or remove it from the Service.",
                )
        for before, after in zip(self._ports, self._retargeted_ports(), strict=True):
            if reached := find_port(self.template["spec"], target_of(after), protocol_of(after)):
                yield from self._changes_of_container(before, reached, self.template["spec"])
        if self._selector.items() <= self.template["metadata"]["labels"].items():
            yield (
                "its selector would match the new pods before they can carry the traffic",
                f"In spec.podTemplate, remove or change one of the labels {', '.join(self._selector)}.",
            )

    def _changes_of_container(self, port: Manifest, new: PodPort, pod: Manifest) -> Iterator[tuple[str, str]]:
        """A name or a number may mean a proxy in the old pods, and vLLM in ours."""
        target, is_main = target_of(port), self._is_like_main(port)
        is_stated = is_main and self._main_target == self.deployment.spec.traffic.service.target_port
        setting = "spec.traffic.service.targetPort" if is_main else "that port's targetPort in the Service"
        now = "vLLM" if new.number == PORT else f"port {new.number} of {new.container['name']}"
        known = [(each, old) for each in self.old_pods if (old := find_port(each, target, protocol_of(port)))]
        for old_pod, old in known:
            if _runs_vllm(old.container, old_pod):
                # Only the user puts a proxy in front of it.
                is_kept = is_stated or new.number == PORT or new.container["name"] == CONTAINER
                fix = f"Set {setting} to {PORT_NAME}."
            else:
                is_same = new.container["name"] == old.container["name"] or new.number == old.number
                is_kept = is_same and new.number != PORT
                fix = f"Keep that container in spec.podTemplate, and set {setting} to its port's number."
            if not is_kept:
                name = old.container["name"]
                yield f"its port {port['port']} leads to the container {name}, and would lead to {now}", fix
        has_sidecars = any(len(running_containers(each)) > 1 for each in (pod, *self.old_pods))
        if is_main and new.number == PORT and has_sidecars and not (known or is_stated):
            yield (
                f"no pod that it selects declares the port {target}, which may be vLLM's or a sidecar's",
                f"Set {setting} to the sidecar's port, or to {PORT_NAME} for vLLM.",
            )

    def _retargeted_ports(self) -> list[Manifest]:
        target = self._main_target
        return [
            port | {"targetPort": target}
            if target not in (None, target_of(port)) and self._is_like_main(port)
            else port
            for port in self._ports
        ]

    def _is_like_main(self, port: Manifest) -> bool:
        main = self._main_port
        return main is not None and (target_of(port), protocol_of(port)) == (target_of(main), "TCP")

    @property
    def _main_target(self) -> Target | None:
        return self.target_port or self.current_target

    def _rollback_patch(self) -> list[Manifest]:
        ours = (
            ("labels", DEPLOYMENT_LABEL),
            ("annotations", ADOPTED_BY_ANNOTATION),
            ("annotations", WAY_BACK_ANNOTATION),
        )
        return [
            {"op": "replace", "path": "/spec/selector", "value": self._selector},
            {"op": "replace", "path": "/spec/ports", "value": self._ports},
            *({"op": "remove", "path": f"/metadata/{part}/{key.replace('/', '~1')}"} for part, key in ours),
        ]

    @property
    def _main_port(self) -> Manifest | None:
        wanted = (self.deployment.spec.traffic.service.port, "TCP")
        return next((p for p in self._ports if (p["port"], protocol_of(p)) == wanted), None)

    @property
    def _ports(self) -> list[Manifest]:
        return self.service["spec"].get("ports") or []

    @property
    def _selector(self) -> dict[str, str]:
        return self.service["spec"].get("selector") or {}

    @property
    def _our_selector(self) -> dict[str, str]:
        return serving_selector(self.deployment.metadata.name)

    def _metadata(self, part: str) -> Mapping[str, str]:
        return self.service["metadata"].get(part) or {}


def before_adoption(found: Manifest, deployment: str) -> Manifest:
    """A Service as it was before that VLLMDeployment took it over. Any other object is as it is."""
    with suppress(LookupError, ValueError):
        if found["metadata"]["labels"][DEPLOYMENT_LABEL] == deployment:
            selector, ports, *_ = json.loads(found["metadata"]["annotations"][WAY_BACK_ANNOTATION])
            return found | {"spec": found["spec"] | {"selector": selector["value"], "ports": ports["value"]}}
    return found


def _runs_vllm(container: Manifest, pod: Manifest) -> bool:
    limits = (container.get("resources") or {}).get("limits") or {}
    return len(running_containers(pod)) == 1 or any(map(is_gpu, limits))
