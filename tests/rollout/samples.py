"""The input of one decision, for tests that need no cluster."""

from dataclasses import replace
from datetime import UTC, datetime

from tests.cluster.objects import GPU
from tests.compat.samples import env
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.usage import GpuUsage
from vllm_fleet.manifests.metadata import TrafficState
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.machine import decide

NOW = datetime(2027, 1, 1, tzinfo=UTC)
_PIN = ImagePin(digest=DIGEST, env={"amd64": env()})


def usage_of(pods):
    usage = GpuUsage()
    for pod in pods:
        usage.replace(None, pod)
    return usage


def healthy(fleet, name="chat", image_pin=_PIN, **fields):
    """A deployment whose pods all serve, on the first node that they may use."""
    deployment = VLLMDeployment(metadata=Metadata(name=name, uid=name, generation=1), spec=spec(**fields))
    revision = resolved(name, Revision(deployment.spec, pin=image_pin), PolicySpec(), fleet)
    place = "default", next(iter(revision.allocatable)), ((GPU, deployment.spec.gpus.count),)
    facts = {
        "deployment": name,
        "revision": revision.revision.hash,
        "ready": True,
        "traffic": TrafficState.SERVING,
    }
    pods = [PodInfo(f"{name}-{index}", *place, **facts) for index in range(deployment.spec.replicas)]
    state = RevisionState.of(revision, pods, scale=len(pods))
    observed = RolloutInput(NOW, deployment, fleet, {state.hash: state}, state, usage=usage_of(pods))
    return replace(observed, deployment=deployment.model_copy(update={"status": decide(observed).status}))
