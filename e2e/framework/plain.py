"""vLLM as a plain Deployment, to set beside a VLLMDeployment."""

from typing import Any

from e2e.framework.deployment import MODEL
from e2e.lab.api import Object

NAME = "plain"
LABELS = {"app": NAME}
SELECTOR = f"app={NAME}"


def deployment(namespace: str, image: str, replicas: int, *, pre_stop: int = 0, **pod: Any) -> Object:
    """It never has fewer ready pods than `replicas`. `pre_stop` is a sleep before SIGTERM, in seconds."""
    container: Object = {
        "name": "vllm",
        "image": image,
        "args": [MODEL],
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "readinessProbe": {
            "httpGet": {"path": "/health", "port": 8000},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
        },
    }
    if pre_stop:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": pre_stop}}}
    pod |= {"containers": [container], "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": LABELS},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": LABELS}, "spec": pod},
        },
    }


def service(namespace: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": NAME, "namespace": namespace},
        "spec": {"selector": LABELS, "ports": [{"name": "http", "port": 8000}]},
    }
