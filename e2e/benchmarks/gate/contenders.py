"""Three namespaces, each with another webhook in the way of its pods."""

import sys
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from e2e.benchmarks.gate.figures import Label
from e2e.installation import NAMESPACE, free_port
from e2e.lab import Lab, Process, wait_for
from e2e.lab.api import ApiError, Object
from e2e.lab.network import HOST_ADDRESS, is_listening
from e2e.webhook import NAME, Webhook, dry_run, gpu_pod
from vllm_fleet.api.gate import MODE_LABEL, Mode
from vllm_fleet.gate.certificates.issuing import issue

_DO_NOTHING = "do-nothing"
_HOOK = f"{_DO_NOTHING}.lab.vllmfleet.io"


@dataclass(frozen=True)
class Contender:
    label: Label
    pod: Object
    replicas: Sequence[Process] = ()


def line_up(lab: Lab, webhook: Webhook, image: str) -> list[Contender]:
    ours = [replica.process for replica in webhook.replicas]
    unwatched, gated, watched = (
        _pod(lab, image, mode) for mode in (Mode.DISABLED, Mode.ENFORCE, Mode.DISABLED)
    )
    theirs = _start_do_nothing(lab, watched["metadata"]["namespace"], len(ours))
    wait_for(
        "the do-nothing webhook to answer", lambda: _is_admitted(lab, watched) and webhook.answers()[_HOOK]
    )
    wait_for("the gate to enforce", lambda: "affinity" in dry_run(lab, gated)["spec"])
    return [
        Contender(Label.NONE, unwatched),
        Contender(Label.DO_NOTHING, watched, theirs),
        Contender(Label.OURS, gated, ours),
    ]


def _pod(lab: Lab, image: str, mode: Mode) -> Object:
    """The chart's namespaceSelector keeps the gate out of a namespace that is Disabled."""
    namespace = lab.create_namespace("bench")
    lab.api.patch("Namespace", namespace, None, {"metadata": {"labels": {MODE_LABEL: mode}}})
    pod = gpu_pod(namespace, image)
    pod["spec"]["schedulerName"] = "nobody"
    return pod


def _start_do_nothing(lab: Lab, namespace: str, count: int) -> list[Process]:
    files = issue(f"{_DO_NOTHING}.{NAMESPACE}.svc", datetime.now(UTC), timedelta(days=1)).to_secret_data()
    certificate, key = (lab.directory / f"{_DO_NOTHING}.{name}" for name in ("tls.crt", "tls.key"))
    certificate.write_bytes(b64decode(files["tls.crt"]))
    key.write_bytes(b64decode(files["tls.key"]))
    metadata = {"name": _DO_NOTHING, "namespace": NAMESPACE}
    spec = {"ports": [{"name": "https", "port": 443}]}
    lab.api.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})

    def start() -> Process:
        port = free_port()
        argv = [sys.executable, "-m", f"{__package__}.do_nothing", str(port), str(certificate), str(key)]
        process = lab.spawn(_DO_NOTHING, argv)
        process.wait_until("the do-nothing webhook to listen", lambda: is_listening(port))
        lab.api.create(_endpoint(port))
        return process

    replicas = [start() for _ in range(count)]
    lab.api.create(_configuration(lab, namespace, files["ca.crt"]))
    return replicas


def _endpoint(port: int) -> Object:
    labels = {"kubernetes.io/service-name": _DO_NOTHING}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": f"{_DO_NOTHING}-{port}", "namespace": NAMESPACE, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [HOST_ADDRESS], "conditions": {"ready": True}}],
        "ports": [{"name": "https", "port": port}],
    }


def _configuration(lab: Lab, namespace: str, ca_bundle: str) -> Object:
    """The chart's own, but failing closed: nothing else would show that a pod had skipped this webhook."""
    ours = wait_for("the chart's configuration", lambda: lab.api.get("MutatingWebhookConfiguration", NAME))
    service = {"name": _DO_NOTHING, "namespace": NAMESPACE, "path": "/pods"}
    hook = ours["webhooks"][0] | {
        "name": _HOOK,
        "clientConfig": {"service": service, "caBundle": ca_bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "failurePolicy": "Fail",
        "timeoutSeconds": 30,
    }
    return ours | {"metadata": {"name": _DO_NOTHING}, "webhooks": [hook]}


def _is_admitted(lab: Lab, pod: Object) -> bool:
    try:
        return bool(dry_run(lab, pod))
    except ApiError:
        return False
