"""The objects that point at a Deployment or its pods, and how the new pods keep clear of them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from vllm_fleet.api.base import Manifest, count_of
from vllm_fleet.api.names import API_VERSION, CONTAINER, DEPLOYMENT_LABEL, PORT, PORT_NAME, REVISION_LABEL
from vllm_fleet.compat.affinity.selectors import Term, parse_terms, selects, with_labels
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import child_name, common_labels, controller_reference
from vllm_fleet.manifests.ports import Target, find_port, protocol_of, target_of
from vllm_fleet.manifests.service import serving_selector
from vllm_fleet.manifests.service_adoption import before_adoption
from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes
from vllm_fleet.workloads.adopt.services import OldPod, Rank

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
# By these, llm-d and AIBrix send requests straight to pods.
_ROUTER_LABELS = ("llm-d.ai/", "model.aibrix.ai/")


def users_own(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not key.startswith(_BOOKKEEPING)}


def would_open(cause: str) -> NotAdoptable:
    return NotAdoptable(
        f"its --host lets only the pod itself reach vLLM, and the result would let any client: {cause}."
        " To accept that, save the Deployment to a file, remove --host, and use -f"
    )


def _term(selector: Manifest) -> Term:
    by_label = with_labels(selector.get("matchLabels", {}))
    expressions = selector.get("matchExpressions")
    return by_label + (parse_terms([{"matchExpressions": expressions}])[0] if expressions else ())


def _matches(selector: Manifest, labels: Mapping[str, str]) -> bool:
    return selects((_term(selector),), "", labels)


class RelatedObjects:
    def __init__(self, deployment: Manifest, objects: Sequence[Manifest], name: str, notes: Notes) -> None:
        self._deployment = deployment
        self._objects = [before_adoption(each, name) for each in objects]
        self._name = name
        self._notes = notes
        self._labels = deployment["spec"]["template"].get("metadata", {}).get("labels", {})

    def pod_labels(self) -> dict[str, str]:
        """The old pods' labels, less those by which a router, budget or controller would catch new ones."""
        selectors = [self._deployment["spec"].get("selector", {"matchLabels": self._labels})]
        kinds = ("Service", "InferencePool", "PodDisruptionBudget")
        selectors += (selector for kind in kinds for _, selector in self._selecting(kind))
        keys = {requirement.key for selector in selectors for requirement in _term(selector)}
        keys |= {key for key in self._labels if key.startswith(_ROUTER_LABELS)}
        labels = {key: value for key, value in users_own(self._labels).items() if key not in keys}
        for selector in selectors:
            if _term(selector) and _matches(selector, common_labels(self._name) | labels):
                labels["app.kubernetes.io/name"] = "vllm-fleet"
        if dropped := sorted(keys & self._labels.keys()):
            self._notes.warnings.append(
                f"The new pods lack the labels {', '.join(dropped)}, so that old selectors do not catch them."
                f" Point routers that use them at {self._serving}, which leaves out untested pods."
                f" Monitors and policies need all pods: {DEPLOYMENT_LABEL}={self._name}."
            )
        if kept := sorted(labels.keys() & self._labels.keys()):
            self._notes.changes.append(
                f"Every new pod has the labels {', '.join(kept)}, also while it is untested or rolled back."
                " Before you apply, remove any by which a router finds pods."
                f" Routers must select {self._serving}."
            )
        for pool, _ in self._selecting("InferencePool"):
            self._warn(pool, f"selects the old pods. At the cut-over, have it select {self._serving}.")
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

    def service(self, old: OldPod, pod: Manifest) -> Manifest:
        """spec.traffic.service. `pod` is the new podTemplate.spec."""

        def rank(service: Manifest) -> Rank:
            return old.rank(service, self._deployment["metadata"]["name"])

        ranked = sorted((s for s, _ in self._selecting("Service") if s["spec"].get("ports")), key=rank)
        found = self._unshared("Service", "is not adopted: that would take their traffic away")
        free = (s for s in ranked if s in found and not controller_reference(s["metadata"]))
        chosen = next((s for s in free if rank(s).purpose == rank(ranked[0]).purpose), None)
        for other in (service for service in found if service is not chosen):
            ports = (port for port in other["spec"].get("ports", ()) if not old.keeps_target(port))
            changes = "".join(
                f", and give its port {port['port']} the targetPort {target}"
                for port in ports
                if (target := old.new_target(port))
            )
            self._warn(other, f"is not adopted. After the cut-over, have it select {self._serving}{changes}.")
        stated = self._target_port(chosen or next(iter(ranked), None), old, pod)
        if old.is_closed:
            self._keep_closed(chosen, old, stated)
        elif stated.get("targetPort", PORT_NAME) != PORT_NAME:
            stated |= self._allow_direct(ranked, old)
        if chosen is None:
            is_taken = any(each["metadata"]["name"] == self._name for each in self._of_kind("Service"))
            name = child_name(self._name, "fleet") if is_taken else self._name
            self._notes.warnings.append(
                f"No Service to adopt was found, so the operator makes {name}, on port {PORT}. If there is"
                " one, set spec.traffic.service to its name and port, with adopt: true."
            )
            return ({"name": name} if is_taken else {}) | stated
        metadata, spec, main = chosen["metadata"], chosen["spec"], old.main_port(chosen)
        for port in spec["ports"]:
            if target_of(port) != target_of(main) or not (stated or old.leads_to_vllm(port)):
                self._carry_over(chosen, port, old, pod)
        options = {"name": metadata["name"], "port": main["port"], **stated, "adopt": True}
        options |= {"type": spec["type"]} if spec.get("type", "ClusterIP") != "ClusterIP" else {}
        annotations = users_own(metadata.get("annotations", {}))
        return options | ({"annotations": annotations} if annotations else {})

    def _target_port(self, service: Manifest | None, old: OldPod, pod: Manifest) -> Manifest:
        """Stated wherever a sidecar may stand in front of vLLM, so that it outlives the Service."""
        if not old.sidecars:
            return {}
        if service is None and old.is_closed and (target := old.only_way_in()):
            return {"targetPort": target}
        main = old.main_port(service) if service else None
        if service is None or main is None or (target := old.new_target(main)) is None:
            self._notes.warnings.append(
                f"No Service shows whether clients pass through {' or '.join(old.sidecars)}. If they do, set"
                " spec.traffic.service.targetPort to its port, or they will reach vLLM directly."
            )
            return {}
        name = service["metadata"]["name"]
        if target == PORT:
            raise NotAdoptable(
                f"the Service {name} leads to port {PORT}, which is not vLLM's and will be. Move what listens"
                " there to another port first, in the running Deployment and in its Service"
            )
        if target != PORT_NAME:
            self._declare(service, main, target, pod)
        where = "straight to vLLM" if target == PORT_NAME else f"to the port {target}"
        self._notes.changes.append(f"Like port {main['port']} of {name}, every Service leads {where}.")
        return {"targetPort": target}

    def _keep_closed(self, service: Manifest | None, old: OldPod, stated: Manifest) -> None:
        if service and old.lets_clients_skip_sidecars(service, self._deployment["metadata"]["name"]):
            raise would_open(f"the Service {service['metadata']['name']} has a port that leads to vLLM's")
        if stated.get("targetPort", PORT_NAME) == PORT_NAME:
            raise would_open("no Service that leads to a sidecar was found, in the cluster or with -f")
        self._notes.changes.append(
            f"--host is left out. The new pods refuse calls to port {PORT} from outside, except for"
            f" /health and /metrics, and clients come through the port {stated['targetPort']}."
        )

    def _allow_direct(self, services: Sequence[Manifest], old: OldPod) -> Manifest:
        """Closing vLLM's port would shut out those who call it today."""
        name = self._deployment["metadata"]["name"]
        users = [each for each in services if old.lets_clients_skip_sidecars(each, name)]
        for pool, _ in self._selecting("InferencePool"):
            spec = pool["spec"]
            if old.port in (
                spec.get("targetPortNumber"),
                *(p["number"] for p in spec.get("targetPorts", ())),
            ):
                users.append(pool)
        for each in users:
            self._warn(each, "leads past the sidecars to vLLM, so allowDirect leaves that port open.")
        return {"allowDirect": True} if users else {}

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

    def _carry_over(self, service: Manifest, port: Manifest, old: OldPod, pod: Manifest) -> None:
        """For a port of the adopted Service that the operator leaves as it is."""
        target = target_of(port)
        if old.keeps_target(port):
            if target not in (PORT, PORT_NAME):
                self._declare(service, port, target, pod)
        elif old.leads_to_vllm(port) and old.port != PORT:
            self._warn(
                service,
                f"also leads to vLLM's old port. Remove its port {port['port']} until the cut-over, and then"
                f" give it the targetPort {PORT_NAME}.",
            )
        else:
            self._warn(
                service,
                f"has the targetPort {target}, which is not the same in the new pods. Make it a number.",
            )

    def _declare(self, service: Manifest, port: Manifest, target: Target, pod: Manifest) -> None:
        """A Service may lead to a port that no container lists, and the operator wants to see each."""
        if find_port(pod, target, protocol := protocol_of(port)):
            return
        declared = {"containerPort": target} | ({"protocol": protocol} if protocol != "TCP" else {})
        pod |= merge(pod, {"containers": [{"name": CONTAINER, "ports": [declared]}]})
        self._warn(service, f"leads to port {target}. See that something in the new pods listens there.")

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
            # Before v1, an InferencePool's selector is a plain map too.
            if kind == "Service" or (kind == "InferencePool" and "matchLabels" not in (selector or {})):
                selector = {"matchLabels": selector} if selector else None
            if selector is not None and _matches(selector, self._labels):
                yield found, selector

    def _of_kind(self, kind: str) -> list[Manifest]:
        return [found for found in self._objects if found.get("kind") == kind and "spec" in found]

    def _warn(self, found: Manifest, text: str) -> None:
        self._notes.warnings.append(f"The {found['kind']} {found['metadata']['name']} {text}")
