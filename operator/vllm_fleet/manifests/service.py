"""The Service that clients call, whichever router divides their requests: ours, or one that we adopt."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import DEPLOYMENT_LABEL, GROUP, PORT_NAME, SERVING, TRAFFIC_LABEL
from vllm_fleet.manifests.metadata import controller_reference, owned

# The uid of the VLLMDeployment.
ADOPTED_BY_ANNOTATION = f"{GROUP}/adopted-by"
# A JSON patch that makes the Service what it was.
WAY_BACK_ANNOTATION = f"{GROUP}/way-back"


def serving_selector(deployment: str) -> dict[str, str]:
    return {DEPLOYMENT_LABEL: deployment, TRAFFIC_LABEL: SERVING}


def service(deployment: VLLMDeployment) -> Manifest:
    options = deployment.spec.traffic.service
    annotations = {"annotations": options.annotations} if options.annotations else {}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned(deployment.metadata, deployment.service_name) | annotations,
        "spec": {
            "type": options.type,
            "selector": serving_selector(deployment.metadata.name),
            "ports": [{"name": PORT_NAME, "port": options.port, "protocol": "TCP", "targetPort": PORT_NAME}],
        },
    }


@dataclass(frozen=True)
class ServiceAdoption:
    """Points a Service that someone else made at our pods.

    It gets no owner reference. Its address may be older than the VLLMDeployment, and must outlive it.
    """

    deployment: VLLMDeployment
    service: Manifest
    template: Manifest | None
    """Of the pods that would get the traffic. None while it is not known."""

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
            if not declares(self.template["spec"], target_of(each)):
                yield (
                    f"its port {each['port']} leads to {target_of(each)}, which the new pods do not declare",
                    "Add that port to a container in spec.podTemplate, or remove it from the Service.",
                )
        if self._selector.items() <= self.template["metadata"]["labels"].items():
            yield (
                "its selector would match the new pods before they can carry the traffic",
                f"In spec.podTemplate, remove or change one of the labels {', '.join(self._selector)}.",
            )

    def _retargeted_ports(self) -> list[Manifest]:
        """A target that our pods have too, such as a proxy beside vLLM, stays."""
        main = self._main_port
        if main is None or self.template is None or declares(self.template["spec"], target_of(main)):
            return self._ports
        return [
            port | {"targetPort": PORT_NAME} if target_of(port) == target_of(main) else port
            for port in self._ports
        ]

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
        return next((p for p in self._ports if (p["port"], p.get("protocol", "TCP")) == wanted), None)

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


def target_of(service_port: Manifest) -> int | str:
    target: int | str = service_port.get("targetPort") or service_port["port"]
    return target


def declares(pod: Manifest, target: int | str) -> bool:
    """Whether a container has a port of that number or name."""
    containers = (*pod["containers"], *pod.get("initContainers", ()))
    ports = (port for container in containers for port in container.get("ports") or ())
    return any(target in (port.get("containerPort"), port.get("name")) for port in ports)
