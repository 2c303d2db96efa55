"""What `adopt` reads: a Deployment, and the objects beside it. It never asks a cluster for a Secret."""

import json
from collections.abc import Sequence

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli.cluster import list_if_allowed
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.files.manifests import manifests_in, metadata_text
from vllm_fleet.clients.kube import resources
from vllm_fleet.util.text import some

_KINDS = ("deploy", "deployment", "deployments")
_RELATED = (
    resources.SERVICES,
    resources.DEPLOYMENTS,
    resources.STATEFUL_SETS,
    resources.DISRUPTION_BUDGETS,
    resources.PERSISTENT_VOLUME_CLAIMS,
    resources.CONFIG_MAPS,
    resources.Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    resources.Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    resources.Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
    resources.Resource("monitoring.coreos.com/v1", "PodMonitor", "podmonitors"),
    resources.Resource("inference.networking.k8s.io/v1", "InferencePool", "inferencepools"),
    resources.Resource("inference.networking.x-k8s.io/v1alpha2", "InferencePool", "inferencepools"),
)


def from_files(
    paths: Sequence[str], name: str | None, namespace: str | None, *, recursive: bool
) -> tuple[Manifest, list[Manifest]]:
    objects = [each for _, each in manifests_in(paths, recursive=recursive) if metadata_text(each, "name")]
    found = [
        each
        for each in objects
        if each["kind"] == "Deployment"
        and (name is None or metadata_text(each, "name") == _bare(name))
        and (namespace is None or metadata_text(each, "namespace") in ("", namespace))
    ]
    if len(found) > 1:  # A chart may also hold a router.
        found = [
            each for each in found if "nvidia.com/" in json.dumps(each.get("spec"), default=str)
        ] or found
    if not found:
        where = f" in the namespace {namespace}" if namespace else ""
        raise CommandError(f"the manifests hold no Deployment {name or 'with a name'}{where}")
    if len(found) > 1:
        names = some([metadata_text(each, "name") for each in found])
        raise CommandError(f"the manifests hold several Deployments; name one of {names}")
    [deployment] = found
    if namespace := namespace or metadata_text(deployment, "namespace"):
        deployment["metadata"]["namespace"] = namespace
        objects = [each for each in objects if metadata_text(each, "namespace") in ("", namespace)]
    return deployment, objects


async def from_cluster(
    name: str, namespace: str | None, kubeconfig: str | None, context: str | None
) -> tuple[Manifest, list[Manifest]]:
    from vllm_fleet.clients.kube.client import Kube

    name = _bare(name)
    async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
        namespace = namespace or kube.namespace
        deployment = await kube.get(resources.DEPLOYMENTS, name, namespace)
        if deployment is None:
            raise CommandError(f"there is no Deployment {name} in the namespace {namespace}")
        loss = "they are not taken into account"
        return deployment, [
            each for kind in _RELATED for each in await list_if_allowed(kube, kind, loss, namespace)
        ]


def _bare(name: str) -> str:
    kind, slash, rest = name.partition("/")
    if slash and kind.lower().partition(".")[0] not in _KINDS:
        raise CommandError(f"adopt takes a Deployment, not a {kind}")
    return rest if slash else name
