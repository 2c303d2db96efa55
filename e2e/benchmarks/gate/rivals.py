"""Runs another webhook as the chart runs ours: behind a Service, with the same rules and kind of key."""

import sys
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from types import ModuleType

from e2e.framework.installation import NAMESPACE, free_port
from e2e.framework.webhook import NAME, Webhook, dry_run
from e2e.lab import ApiError, Lab, Process, wait_for
from e2e.lab.api import Object
from e2e.lab.network import HOST_ADDRESS, is_listening
from vllm_fleet.webhook.certificates.issuing import issue


def start_rival(lab: Lab, ours: Webhook, pod: Object, program: ModuleType, *args: str) -> list[Process]:
    """As many replicas as ours has. Returns once they review the pods of `pod`'s namespace."""
    name = program.__name__.rpartition(".")[2].replace("_", "-")
    files = issue(f"{name}.{NAMESPACE}.svc", datetime.now(UTC), timedelta(days=1)).to_secret_data()
    certificate, key = lab.directory / f"{name}.crt", lab.directory / f"{name}.key"
    certificate.write_bytes(b64decode(files["tls.crt"]))
    key.write_bytes(b64decode(files["tls.key"]))

    def start_replica() -> Process:
        port = free_port()
        process = lab.spawn(
            name, [sys.executable, "-m", program.__name__, str(port), certificate, key, *args]
        )
        process.wait_until(f"{name} to listen", lambda: is_listening(port))
        lab.api.create(_endpoint(name, port))
        return process

    def answers() -> bool:
        try:
            dry_run(lab, pod)
        except ApiError:
            return False
        return ours.answers()[_hook(name)] > 0

    lab.api.create(_service(name))
    replicas = [start_replica() for _ in ours.replicas]
    lab.api.create(_configuration(lab, name, pod["metadata"]["namespace"], files["ca.crt"]))
    wait_for(f"{name} to answer", answers)
    return replicas


def _hook(name: str) -> str:
    return f"{name}.lab.vllmfleet.io"


def _service(name: str) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE}
    spec = {"ports": [{"name": "https", "port": 443}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _endpoint(name: str, port: int) -> Object:
    labels = {"kubernetes.io/service-name": name}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": f"{name}-{port}", "namespace": NAMESPACE, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [HOST_ADDRESS], "conditions": {"ready": True}}],
        "ports": [{"name": "https", "port": port}],
    }


def _configuration(lab: Lab, name: str, namespace: str, ca_bundle: str) -> Object:
    """The chart's own, but failing closed: nothing else would show that a pod had skipped this webhook."""
    chart = wait_for("the chart's configuration", lambda: lab.api.get("MutatingWebhookConfiguration", NAME))
    service = {"name": name, "namespace": NAMESPACE, "path": "/pods"}
    hook = chart["webhooks"][0] | {
        "name": _hook(name),
        "clientConfig": {"service": service, "caBundle": ca_bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "failurePolicy": "Fail",
        "timeoutSeconds": 30,
    }
    return chart | {"metadata": {"name": name}, "webhooks": [hook]}
