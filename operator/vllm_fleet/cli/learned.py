"""Adds to `check`'s answers what the cluster's deployments have learned from their crashes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.lessons import Lesson
from vllm_fleet.cli import terminal
from vllm_fleet.cli.inputs.cluster import Cluster
from vllm_fleet.cli.judging import CheckResult
from vllm_fleet.clients.kube.errors import Forbidden, NotFound
from vllm_fleet.clients.kube.resources import VLLM_DEPLOYMENTS
from vllm_fleet.compat.affinity.exclusions import heeding, mentioning
from vllm_fleet.manifests.revision import Revision

# A lesson, and the namespace and name of the deployment that learned it.
_Learned = tuple[Lesson, str, str]


async def with_lessons(answers: Sequence[CheckResult], cluster: Cluster) -> list[CheckResult]:
    learned = await _read_lessons(answers, cluster)
    return [_informed(answer, learned) for answer in answers]


async def _read_lessons(answers: Sequence[CheckResult], cluster: Cluster) -> list[_Learned]:
    if (kube := cluster.kube) is None:
        return []
    try:
        deployments = await kube.list(VLLM_DEPLOYMENTS)
    except NotFound:
        return []
    except Forbidden:
        deployments = []
        for namespace in sorted({(a.workload and a.workload.namespace) or kube.namespace for a in answers}):
            try:
                deployments += await kube.list(VLLM_DEPLOYMENTS, namespace)
            except (Forbidden, NotFound):
                terminal.note(
                    f"you may not list VLLMDeployments in {namespace}, so their crashes are left out"
                )
    learned = []
    for deployment in deployments:
        metadata = deployment["metadata"]
        for entry in (deployment.get("status") or {}).get("learned") or ():
            with suppress(ValidationError):
                learned.append((Lesson.model_validate(entry), metadata["namespace"], metadata["name"]))
    return learned


def _informed(answer: CheckResult, learned: Sequence[_Learned]) -> CheckResult:
    """A deployment's own lessons refuse a node, as they do in the operator. Others' only warn."""
    workload, groups = answer.workload, answer.groups
    for lesson, namespace, name in learned:
        if all(image.pin.digest != lesson.digest for image in answer.images):
            continue
        if workload and workload.spec and (workload.namespace, workload.name) == (namespace, name):
            if lesson.revision in (None, *(Revision(workload.spec, mode=mode).hash for mode in Verdict)):
                groups = heeding(groups, [lesson], name)
        elif lesson.revision is None:
            groups = mentioning(groups, lesson, f"{namespace}/{name}")
    return replace(answer, groups=groups)
