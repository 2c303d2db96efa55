"""The objects that point at a Deployment or its pods, and how the new pods keep clear of them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from vllm_fleet.api.base import Manifest, count_of
from vllm_fleet.api.names import API_VERSION, CONTAINER, DEPLOYMENT_LABEL, PORT, REVISION_LABEL
from vllm_fleet.compat.affinity.selectors import Term, parse_terms, selects, with_labels
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import child_name, common_labels, controller_reference
from vllm_fleet.manifests.service import declares, serving_selector, target_of
from vllm_fleet.workloads.adopt.notes import Notes

# Labels and annotations by which tools keep track of their own objects.
_BOOKKEEPING = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "deployment.kubernetes.io/",
    "app.kubernetes.io/managed-by",
    "meta.helm.sh/",
    "helm.sh/",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "cloud.google.com/neg-status",
    "vllmfleet.io/",
)
_SELECTORS = {"PodDisruptionBudget": "selector", "NetworkPolicy": "podSelector", "PodMonitor": "selector"}


def users_own(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not key.startswith(_BOOKKEEPING)}


def _term(selector: Manifest) -> Term:
    by_label = with_labels(selector.get("matchLabels", {}))
    expressions = selector.get("matchExpressions")
    return by_label + (parse_terms([{"matchExpressions": expressions}])[0] if expressions else ())


def _matches(selector: Manifest, labels: Mapping[str, str]) -> bool:
    return selects((_term(selector),), "", labels)


class RelatedObjects:
    def __init__(self, deployment: Manifest, objects: Sequence[Manifest], name: str, notes: Notes) -> None:
        self._deployment = deployment
        self._objects = objects
        self._name = name
        self._notes = notes
        self._labels = deployment["spec"]["template"].get("metadata", {}).get("labels", {})

    def pod_labels(self) -> dict[str, str]:
        """The old pods' labels, less those by which a Service, budget or controller would catch new ones."""
        selectors = [self._deployment["spec"].get("selector", {"matchLabels": self._labels})]
        selectors += (s for kind in ("Service", "PodDisruptionBudget") for _, s in self._selecting(kind))
        keys = {requirement.key for selector in selectors for requirement in _term(selector)}
        labels = {key: value for key, value in users_own(self._labels).items() if key not in keys}
        for selector in selectors:
            if _term(selector) and _matches(selector, common_labels(self._name) | labels):
                labels["app.kubernetes.io/name"] = "vllm-fleet"
        if dropped := sorted(keys & self._labels.keys()):
            self._notes.warnings.append(
                f"The new pods lack the labels {', '.join(dropped)}, so that old selectors do not catch them."
                f" Point routers, monitors and policies that use them at {DEPLOYMENT_LABEL}={self._name}."
            )
        for kind in ("NetworkPolicy", "PodMonitor"):
            for found, selector in self._selecting(kind):
                if not _matches(selector, common_labels(self._name) | labels):
                    self._warn(found, "selects the old pods and not the new ones. Widen it before you apply.")
        return labels

    def keep_apart(self, pod: Manifest) -> None:
        """Makes the rules that spread the old pods spread the new ones."""
        anti = pod.get("affinity", {}).get("podAntiAffinity", {})
        terms = [term.get("podAffinityTerm", term) for terms in anti.values() for term in terms]
        for rule in (*terms, *pod.get("topologySpreadConstraints", ())):
            if (selector := rule.get("labelSelector")) and _matches(selector, self._labels):
                rule["labelSelector"] = {"matchLabels": {DEPLOYMENT_LABEL: self._name}}
                if keys := rule.get("matchLabelKeys"):
                    rule["matchLabelKeys"] = [REVISION_LABEL if k == "pod-template-hash" else k for k in keys]
                self._notes.changes.append(f"The spreading over {rule['topologyKey']} counts the new pods.")

    def service(self, container: Manifest, old_port: int, pod: Manifest) -> Manifest:
        """spec.traffic.service. `container` is the old one, and `pod` the new podTemplate.spec."""
        own = (port.get("name") for port in container.get("ports", ()) if port["containerPort"] == old_port)
        to_vllm = {old_port, *own}

        def leads_to_vllm(port: Manifest) -> bool:
            return target_of(port) in to_vllm

        found = self._unshared("Service", "is not adopted: that would take their traffic away")
        free = [s for s in found if s["spec"].get("ports") and not controller_reference(s["metadata"])]
        free.sort(key=lambda s: (not any(map(leads_to_vllm, s["spec"]["ports"])), _is_headless(s)))
        for other in (service for service in found if service not in free[:1]):
            self._warn(other, f"is not adopted. After the cut-over, have it select {self._serving}.")
        if not free:
            is_taken = any(each["metadata"]["name"] == self._name for each in self._of_kind("Service"))
            name = child_name(self._name, "fleet") if is_taken else self._name
            self._notes.warnings.append(
                f"No Service to adopt was found, so the operator makes {name}, on port {PORT}. If there is"
                " one, set spec.traffic.service to its name and port, with adopt: true."
            )
            return {"name": name} if is_taken else {}
        metadata, spec = free[0]["metadata"], free[0]["spec"]
        main = next(filter(leads_to_vllm, spec["ports"]), spec["ports"][0])
        for target in map(target_of, spec["ports"]):
            if target not in to_vllm or target != target_of(main):
                self._declare(free[0], target, pod)
        options = {"name": metadata["name"], "port": main["port"], "adopt": True}
        options |= {"type": spec["type"]} if spec.get("type", "ClusterIP") != "ClusterIP" else {}
        annotations = users_own(metadata.get("annotations", {}))
        return options | ({"annotations": annotations} if annotations else {})

    def disruption(self, replicas: int) -> Manifest:
        for budget in self._unshared("PodDisruptionBudget", "is not carried over. Check its numbers"):
            self._warn(budget, "becomes spec.disruption. Delete it with the Deployment.")
            if "maxUnavailable" in (spec := budget["spec"]):
                return {"maxUnavailable": spec["maxUnavailable"]}
            least = count_of(spec.get("minAvailable", 0), replicas, math.ceil)
            return {"maxUnavailable": max(replicas - least, 0)}
        return {}

    def warn_of_the_rest(self, pod: Manifest) -> None:
        for scaler in (*self._of_kind("HorizontalPodAutoscaler"), *self._of_kind("ScaledObject")):
            target = scaler["spec"].get("scaleTargetRef", {})
            name = self._deployment["metadata"]["name"]
            if (target.get("kind", "Deployment"), target.get("name")) == ("Deployment", name):
                new = f"{{apiVersion: {API_VERSION}, kind: VLLMDeployment, name: {self._name}}}"
                self._warn(
                    scaler, f"scales the Deployment. After the cut-over, give it scaleTargetRef {new}."
                )
        claims = {
            volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod.get("volumes", ())
        }
        for claim in self._of_kind("PersistentVolumeClaim"):
            is_shared = {"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"].get("accessModes", ()))
            if claim["metadata"]["name"] in claims and not is_shared:
                self._warn(claim, "cannot be attached to two nodes, so new pods may wait for the old ones.")

    def _declare(self, service: Manifest, target: int | str, pod: Manifest) -> None:
        """A Service may lead to a port that no container lists, and the operator wants to see each."""
        if target == PORT or declares({"containers": [], **pod}, target):
            return
        if isinstance(target, str):
            self._warn(service, f"has the targetPort {target}, which the new pods lack. Make it a number.")
            return
        pod |= merge(pod, {"containers": [{"name": CONTAINER, "ports": [{"containerPort": target}]}]})
        self._warn(service, f"also leads to port {target}. See that something in the new pods listens there.")

    @property
    def _serving(self) -> str:
        return ",".join(f"{key}={value}" for key, value in serving_selector(self._name).items())

    def _unshared(self, kind: str, consequence: str) -> list[Manifest]:
        """Those that select the old pods alone. The rest are warned of."""
        itself = ("Deployment", self._deployment["metadata"]["name"])
        workloads = {
            f"{each['kind']} {each['metadata']['name']}": each["spec"].get("template", {}).get("metadata", {})
            for each in (*self._of_kind("Deployment"), *self._of_kind("StatefulSet"))
            if (each["kind"], each["metadata"]["name"]) != itself
        }
        unshared = []
        for found, selector in self._selecting(kind):
            if others := [
                name for name, pod in workloads.items() if _matches(selector, pod.get("labels", {}))
            ]:
                self._warn(found, f"also selects the pods of the {others[0]}, so it {consequence}.")
            else:
                unshared.append(found)
        return unshared

    def _selecting(self, kind: str) -> Iterator[tuple[Manifest, Manifest]]:
        for found in self._of_kind(kind):
            selector = found["spec"].get(_SELECTORS.get(kind, "selector"))
            if kind == "Service":
                selector = {"matchLabels": selector} if selector else None
            if selector is not None and _matches(selector, self._labels):
                yield found, selector

    def _of_kind(self, kind: str) -> list[Manifest]:
        return [found for found in self._objects if found.get("kind") == kind and "spec" in found]

    def _warn(self, found: Manifest, text: str) -> None:
        self._notes.warnings.append(f"The {found['kind']} {found['metadata']['name']} {text}")


def _is_headless(service: Manifest) -> bool:
    return bool(service["spec"].get("clusterIP") == "None")
