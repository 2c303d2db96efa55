"""The webhook in the lab, behind the chart's own Service and webhook configurations.

    with Webhook(lab) as webhook:      # after install_chart(lab); two replicas, ready and reachable
        lab.api.create(gpu_pod(namespace, image))
        webhook.replicas[0].kill()

    Webhook(lab, {"failurePolicy": "Fail"}, replicas=1)     # any of the chart's values under `webhook`
    Webhook(lab, replicas=0)                                # configured, with nothing to answer
    Webhook(lab, command=[sys.executable, "other.py"])      # another program, given the same flags

Leaving the block stops the replicas and switches the webhook off in the release. The lab cannot run an image,
so the chart's pods stay pending. Each replica is a process with the pod's arguments and service account, on
ports of its own, and an EndpointSlice of the Service leads to it.
"""

import itertools
import json
import os
import signal
import urllib.request
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from e2e.framework.installation import CHART, NAMESPACE, RELEASE, answers_ok, free_port
from e2e.lab import Lab, Process, wait_for
from e2e.lab.api import ApiError, Object
from e2e.lab.network import HOST_ADDRESS

NAME = f"{RELEASE}-webhook"
SECRET = f"{NAME}-tls"
USERNAME = f"system:serviceaccount:{NAMESPACE}:{NAME}"
CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
POD_HOOK = "pods.vllmfleet.io"


def gpu_pod(namespace: str, image: str, resource: str = "nvidia.com/gpu") -> Object:
    container = {"name": "main", "image": image, "resources": {"limits": {resource: 1}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "gpu-", "namespace": namespace},
        "spec": {"containers": [container], "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]},
    }


def dry_run(lab: Lab, obj: Object) -> Object:
    """What the API server would create, after admission."""
    path = lab.api.path(obj["kind"], None, obj["metadata"]["namespace"])
    return lab.api.request("POST", f"{path}?dryRun=All", obj)


@dataclass(frozen=True)
class Replica:
    name: str
    process: Process
    port: int
    health_port: int

    @property
    def ready(self) -> bool:
        return answers_ok(HOST_ADDRESS, self.health_port, "/readyz")

    def metrics(self) -> str:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.health_port}/metrics", timeout=10) as reply:
            return str(reply.read().decode())

    def kill(self) -> None:
        """It stays in the Service, as a pod does until the kubelet notices."""
        self.process.kill()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile it accepts connections and answers nothing."""
        os.kill(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.process.pid, signal.SIGCONT)


class Webhook:
    username = USERNAME

    def __init__(
        self,
        lab: Lab,
        values: Object | None = None,
        replicas: int = 2,
        command: Sequence[str | Path] = ("vllm-fleet", "webhook"),
    ) -> None:
        self._lab = lab
        self._values = values or {}
        self._count = replicas
        self._command = command
        self._numbers = itertools.count(1)
        self._processes: list[Process] = []
        self.replicas: list[Replica] = []

    def __enter__(self) -> Self:
        try:
            self.configure(self._values)
            if self._count:
                self.start(self._count)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.configure({"enabled": False})
        for replica in list(self.replicas):
            replica.kill()
            self.remove(replica)

    @property
    def log(self) -> str:
        """The output of every replica so far."""
        return "".join(process.log.read_text(errors="replace") for process in self._processes)

    def configure(self, values: Object) -> None:
        """`helm upgrade` to these values under `webhook`. Running replicas keep their arguments."""
        lab = self._lab
        current = json.loads(lab.helm("get", "values", RELEASE, "-n", NAMESPACE, "-o", "json").stdout)
        file = lab.directory / "webhook-values.json"
        file.write_text(json.dumps(current | {"webhook": {"enabled": True} | values}))
        lab.helm("upgrade", RELEASE, CHART, "-n", NAMESPACE, f"--values={file}", "--history-max=2")

    def start(self, count: int = 1) -> None:
        """Add replicas to the Service once they are ready, and wait until the API server gets an answer."""
        for replica in [self.spawn() for _ in range(count)]:
            replica.process.wait_until("the webhook to be ready", lambda: replica.ready, 60)  # noqa: B023
            self.publish(replica)
        self.wait_until_reachable()

    def spawn(self, tls_directory: Path | None = None) -> Replica:
        """Start one more replica, without waiting for it or putting it in the Service."""
        deployment = wait_for(
            "the webhook's Deployment", lambda: self._lab.api.get("Deployment", NAME, NAMESPACE)
        )
        pod = deployment["spec"]["template"]["spec"]
        port, health_port = free_port(), free_port()
        flags = [*pod["containers"][0]["args"][1:], f"--port={port}", f"--health-port={health_port}"]
        if tls_directory:
            managing = ("--tls-secret", "--service", "--configuration", "--own-namespace")
            flags = [*(flag for flag in flags if not flag.startswith(managing)), f"--tls-dir={tls_directory}"]
        # Written once: a replica that is starting may be reading it.
        if not self._processes:
            self._kubeconfig = self._lab.kubeconfig_for(NAMESPACE, pod["serviceAccountName"])
        process = self._lab.spawn("webhook", [*self._command, *flags], {"KUBECONFIG": str(self._kubeconfig)})
        self._processes.append(process)
        self.replicas.append(Replica(f"{NAME}-lab-{next(self._numbers)}", process, port, health_port))
        return self.replicas[-1]

    def publish(self, replica: Replica) -> None:
        labels = {"kubernetes.io/service-name": NAME, "endpointslice.kubernetes.io/managed-by": "lab"}
        self._lab.api.apply(
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": replica.name, "namespace": NAMESPACE, "labels": labels},
                "addressType": "IPv4",
                "endpoints": [{"addresses": [HOST_ADDRESS], "conditions": {"ready": True}}],
                "ports": [{"name": "https", "port": replica.port}],
            }
        )

    def remove(self, replica: Replica) -> None:
        """Take it out of the Service and end it with SIGTERM, as deleting its pod would."""
        self._lab.api.delete("EndpointSlice", replica.name, NAMESPACE)
        replica.process.stop()
        self.replicas.remove(replica)

    def wait_until_reachable(self) -> None:
        """Sends dry runs of a GPU pod in the namespace `default`, which the replicas' metrics count."""
        before = self.answers()[POD_HOOK]

        def is_answered() -> bool:
            with suppress(ApiError):
                dry_run(self._lab, gpu_pod("default", f"{self._lab.registry.host}/lab/probe:none"))
            return self.answers()[POD_HOOK] > before

        wait_for("the API server to reach the webhook", is_answered)

    def answers(self) -> Counter[str]:
        """By hook, how many calls were answered since the API server started, by its own count."""
        metrics = self._api_server_metrics()
        return _by_hook(metrics, "request_total") - _failures(metrics)

    def failures(self) -> Counter[str]:
        """By hook, how many calls got no answer, whether the request was then admitted or not."""
        return _failures(self._api_server_metrics())

    def _api_server_metrics(self) -> list[str]:
        return str(self._lab.api.request("GET", "/metrics", accept="text/plain")["message"]).splitlines()


def _failures(metrics: list[str]) -> Counter[str]:
    refused = _by_hook(metrics, "rejection_count", error_type="calling_webhook_error")
    return refused + _by_hook(metrics, "fail_open_count")


def _by_hook(metrics: list[str], name: str, **labels: str) -> Counter[str]:
    lines = [line for line in metrics if line.startswith(f"apiserver_admission_webhook_{name}{{")]
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            if labels.items() <= sample.labels.items():
                counts[sample.labels["name"]] += int(sample.value)
    return counts
