"""What a spec would run, and where. The operator, the webhook, `check` and migrations all ask here."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.exclusions import NodeExclusion
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.models.model import ModelFacts
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.placement import best_mode
from vllm_fleet.manifests.pod import env_sources, pod_template
from vllm_fleet.manifests.resolved_revision import ResolvedRevision, requirements_of, resolved
from vllm_fleet.manifests.revision import ImagePin, Revision


def evaluate(
    name: str,
    spec: Spec,
    pin: ImagePin,
    policy: PolicySpec,
    fleet: Fleet,
    *,
    model: ModelFacts | None = None,
    exclusions: Sequence[NodeExclusion] = (),
    like: Revision | None = None,
) -> ResolvedRevision:
    """What is known of the ConfigMaps and Secrets of `like` holds too, if the spec has the same ones."""
    revision = Revision(spec, pin=with_declared_facts(pin, spec), model=model)
    if like and like.sourced_env and env_sources(like) == env_sources(revision):
        revision = replace(revision, sourced_env=like.sourced_env)
    revision = in_best_mode(name, revision, spec.compatibility.allow, policy, fleet)
    return resolved(name, revision, policy, fleet, exclusions=exclusions)


def with_declared_facts(pin: ImagePin, spec: Spec) -> ImagePin:
    return pin.model_copy(update={"declared": spec.compatibility.image_facts})


def in_best_mode(
    name: str, revision: Revision, allowed: Collection[str], policy: PolicySpec, fleet: Fleet
) -> Revision:
    if not allowed:
        return revision
    requirements = requirements_of(revision, pod_template(name, revision), policy)
    return replace(revision, mode=best_mode(requirements, allowed, fleet))
