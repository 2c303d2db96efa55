"""The Service that clients call, whichever router divides their requests."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import DEPLOYMENT_LABEL, PORT_NAME, SERVING, TRAFFIC_LABEL
from vllm_fleet.manifests.metadata import owned
from vllm_fleet.manifests.ports import Target


def serving_selector(deployment: str) -> dict[str, str]:
    return {DEPLOYMENT_LABEL: deployment, TRAFFIC_LABEL: SERVING}


def service(deployment: VLLMDeployment, target: Target) -> Manifest:
    options = deployment.spec.traffic.service
    annotations = {"annotations": options.annotations} if options.annotations else {}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned(deployment.metadata, deployment.service_name) | annotations,
        "spec": {
            "type": options.type,
            "selector": serving_selector(deployment.metadata.name),
            "ports": [{"name": PORT_NAME, "port": options.port, "protocol": "TCP", "targetPort": target}],
        },
    }
