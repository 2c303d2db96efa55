"""A VLLMDeployment in the lab, seen as its user sees it: through kubectl and the API."""

import json
import subprocess
from typing import Any

import aiohttp

from e2e.framework.load import LostRequestError, chat
from e2e.framework.watched import Watched, condition
from e2e.lab import Lab, wait_for
from e2e.lab.api import Object

MODEL = "Qwen/Qwen2.5-7B-Instruct"
QUICK_DRAIN = {"propagation": "1s", "timeout": "30s"}


class Deployment(Watched):
    def __init__(self, lab: Lab, namespace: str, name: str = "chat") -> None:
        self.lab = lab
        self.namespace = namespace
        self.name = name

    def apply(self, image: str, **spec: Any) -> "Deployment":
        manifest = {
            "apiVersion": "vllmfleet.io/v1alpha1",
            "kind": "VLLMDeployment",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "spec": {"image": image, "model": {"name": MODEL}, "drain": QUICK_DRAIN, **spec},
        }
        self.lab.kubectl("apply", "-f", "-", input=json.dumps(manifest))
        return self

    def edit(self, **spec: Any) -> None:
        self.lab.api.patch("VLLMDeployment", self.name, self.namespace, {"spec": spec})

    def cli(self, verb: str, *options: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.lab.run("vllm-fleet", verb, self.name, "-n", self.namespace, *options, check=check)

    def get(self) -> Object:
        return self.lab.api.get("VLLMDeployment", self.name, self.namespace) or {}

    def condition(self, kind: str) -> Object:
        return condition(self.status, kind)

    def children(self, kind: str) -> list[Object]:
        return self.lab.api.list(kind, self.namespace, f"vllmfleet.io/deployment={self.name}")

    def pods(self) -> list[Object]:
        """Those that are not terminating."""
        return [pod for pod in self.children("Pod") if "deletionTimestamp" not in pod["metadata"]]

    def ready_pods(self) -> list[Object]:
        return [pod for pod in self.pods() if is_ready(pod)]

    def processes(self) -> set[tuple[str, int]]:
        """Changes if any pod is replaced or restarted."""
        return {
            (pod["metadata"]["uid"], container["restartCount"])
            for pod in self.pods()
            for container in pod["status"].get("containerStatuses", ())
        }

    def wait_for_reference(self) -> None:
        """The operator's last write after an install: what the stable revision answers to fixed prompts."""

        def is_recorded() -> bool:
            records = self.children("ControllerRevision")
            return any("vllmfleet.io/reference" in each["metadata"]["annotations"] for each in records)

        wait_for(f"the reference of {self.name}", is_recorded)

    def events(self) -> list[Object]:
        return self.lab.api.list("Event", self.namespace, fields=f"involvedObject.name={self.name}")

    @property
    def url(self) -> str:
        return self.lab.service_url(self.namespace, self.name)

    def ask(self, text: str = "Hello", model: str = MODEL, api_key: str | None = None, url: str = "") -> str:
        """A chat completion through the Service, or through `url`, once that has caught up with the pods."""
        url = url or self.url

        def answer() -> str | None:
            try:
                return chat(url, model, text, api_key)
            except (aiohttp.ClientConnectionError, LostRequestError):
                return None

        return wait_for(f"{self.name} to answer", answer)


def is_ready(pod: Object) -> bool:
    return any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", ()))
