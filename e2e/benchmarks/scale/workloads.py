"""The same model server as a VLLMDeployment, and as a Deployment with a Service and a budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2e.framework import plain
from e2e.framework.sample_cluster import H100_R580
from e2e.lab.api import Object
from e2e.lab.nodes import POOL_LABEL


@dataclass(frozen=True)
class Workloads:
    """They take the namespaces and images in turn. Each has a model of its own, and one pod with one GPU."""

    namespaces: Sequence[str]
    images: Sequence[str]

    def ours(self, number: int) -> list[Object]:
        metadata, image = self._place(f"ours-{number}", number)
        spec = {"image": image, "model": {"name": f"lab/model-{number}"}}
        kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "VLLMDeployment"}
        return [kind | {"metadata": metadata, "spec": spec}]

    def plain(self, number: int) -> list[Object]:
        metadata, image = self._place(f"plain-{number}", number)
        labels = {"app": metadata["name"]}
        # It is kept to the same nodes as ours, in the cheapest way that there is.
        deployment = plain.deployment("", image, 1, nodeSelector={POOL_LABEL: H100_R580.name})
        deployment["spec"]["selector"] = {"matchLabels": labels}
        deployment["spec"]["template"]["metadata"] = {"labels": labels}
        service = plain.service("")
        service["spec"]["selector"] = labels
        budget = {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels}},
        }
        return [each | {"metadata": metadata} for each in (deployment, service, budget)]

    def _place(self, name: str, number: int) -> tuple[Object, str]:
        namespace = self.namespaces[number % len(self.namespaces)]
        return {"name": name, "namespace": namespace}, self.images[number % len(self.images)]
