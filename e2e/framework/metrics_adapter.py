"""The custom metrics API for the lab's HorizontalPodAutoscalers, read from the engines at each request."""

import json
import ssl
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from e2e.framework.deployment import is_ready
from e2e.lab import Lab, wait_for
from e2e.lab.api import Object
from e2e.lab.credentials import Credentials
from e2e.lab.network import HOST_ADDRESS

_GROUP, _VERSION = "custom.metrics.k8s.io", "v1beta2"
_API = f"{_GROUP}/{_VERSION}"
_API_SERVICE = f"{_VERSION}.{_GROUP}"


@contextmanager
def serving_pod_metrics(lab: Lab, namespace: str) -> Iterator[None]:
    """vllm:num_requests_waiting is served as vllm_num_requests_waiting. Its Service goes in `namespace`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            answer = _answer(lab, self.path)
            body = json.dumps(answer).encode()
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    credentials, tls = Credentials(lab.directory), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(credentials.certificate, credentials.key)
    with ThreadingHTTPServer((HOST_ADDRESS, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for manifest in _manifests(namespace, server.server_port):
                lab.api.apply(manifest)
            wait_for("the metrics API", lambda: _is_available(lab), timeout=90)
            yield
        finally:
            lab.api.delete("APIService", _API_SERVICE)
            server.shutdown()


def _answer(lab: Lab, target: str) -> Object | None:
    url = urlsplit(target)
    match unquote(url.path).removeprefix(f"/apis/{_API}").split("/"):
        case [""]:
            return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _API, "resources": []}
        case ["", "namespaces", namespace, "pods", "*", metric]:
            pods = lab.api.list("Pod", namespace, parse_qs(url.query)["labelSelector"][0])
            items = [item for pod in filter(is_ready, pods) for item in _reading(pod, metric)]
            return {"kind": "MetricValueList", "apiVersion": _API, "metadata": {}, "items": items}
    return None


def _reading(pod: Object, metric: str) -> Iterator[Object]:
    text, url = "", f"http://{pod['status']['podIP']}:8000/metrics"
    with suppress(OSError), urllib.request.urlopen(url, timeout=5) as reply:  # It may have ended by now.
        text = reply.read().decode()
    identity = {key: pod["metadata"][key] for key in ("namespace", "name")}
    for family in text_string_to_metric_families(text):
        if family.name.replace(":", "_") == metric:
            yield {
                "describedObject": {"apiVersion": "/v1", "kind": "Pod", **identity},
                "metric": {"name": metric},
                "timestamp": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "value": str(round(sum(sample.value for sample in family.samples))),
            }


def _manifests(namespace: str, port: int) -> list[Object]:
    service = {"name": "metrics-adapter", "namespace": namespace}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"ports": [{"port": 443}]}},
        {
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": service,
            "subsets": [{"addresses": [{"ip": HOST_ADDRESS}], "ports": [{"port": port}]}],
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": _API_SERVICE},
            "spec": {
                "group": _GROUP,
                "version": _VERSION,
                "service": service,
                "insecureSkipTLSVerify": True,  # The lab's one certificate names no Service.
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        },
    ]


def _is_available(lab: Lab) -> bool:
    status = (lab.api.get("APIService", _API_SERVICE) or {}).get("status", {})
    return any(each["status"] == "True" for each in status.get("conditions", ()))
