"""Refuses what the API server would refuse of our kinds, without asking one."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest, Model, seconds
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.errors import describe
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.names import POLICY_NAME
from vllm_fleet.api.policy import CompatibilityPolicy, DeclaredFacts, PolicySpec
from vllm_fleet.api.rollout import ONE_ACTION
from vllm_fleet.compat.policy import unusable_parts

M = TypeVar("M", bound=Model)

_NOT_VALIDATED = ("apiVersion", "kind", "metadata", "status")
_FREE_FORM = ("podTemplate", "valueFrom")
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def valid_deployment(manifest: Manifest, name: str) -> VLLMDeployment:
    """Raises ValueError with the names of the wrong fields."""
    deployment = _strictly(VLLMDeployment, manifest, metadata={"name": name})
    if broken := list(_broken_rules(deployment)):
        raise ValueError("; ".join(broken))
    return deployment


def valid_policy(manifest: Manifest, name: str) -> PolicySpec:
    """Raises ValueError with the names of the wrong fields."""
    if name != POLICY_NAME:
        raise ValueError(f"metadata.name must be {POLICY_NAME}: a cluster has one policy")
    spec = _strictly(CompatibilityPolicy, manifest).spec
    for index, rule in enumerate(spec.images):
        for broken in _says_nothing(rule, f"spec.images[{index}]"):
            raise ValueError(broken)
    for fault in unusable_parts(spec):
        raise ValueError(str(fault))
    return spec


def valid_migration(manifest: Manifest, name: str) -> CUDAMigration:
    """Raises ValueError with the names of the wrong fields."""
    if problem := migration_name_problem(name):
        raise ValueError(f"metadata.name {problem}")
    migration = _strictly(CUDAMigration, manifest, metadata={"name": name})
    if broken := list(_broken_migration_rules(migration.spec)):
        raise ValueError("; ".join(broken))
    return migration


def migration_name_problem(name: str) -> str | None:
    if not name:
        return "is missing"
    if not _SUBDOMAIN.fullmatch(name):
        return "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end"
    return "must have at most 63 characters" if len(name) > 63 else None


def _strictly(model: type[M], manifest: Manifest, **known: Manifest) -> M:
    body = {key: value for key, value in manifest.items() if key not in _NOT_VALIDATED} | known
    try:
        # Strict about types too: to the API server, "4" is not a number.
        text = json.dumps(_without_nulls(body))
        return model.model_validate_json(text, strict=True, extra="forbid", by_name=False)
    except ValidationError as error:
        raise ValueError(describe(error)) from error


def _without_nulls(value: Any) -> Any:
    """The API server drops a field that is left empty, such as a bare `env:`."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: v if k in _FREE_FORM else _without_nulls(v) for k, v in value.items() if v is not None}


def _broken_rules(deployment: VLLMDeployment) -> Iterator[str]:
    """The rules that only the CRD states, in its words. A test holds the two together."""
    spec = deployment.spec
    if not re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", deployment.metadata.name):
        yield (
            "metadata.name must be a valid Service name: at most 63 lower-case letters, digits and '-',"
            " starting with a letter"
        )
    if (cache := spec.model.cache) and (cache.persistent_volume_claim is None) == (cache.host_path is None):
        yield "spec.model.cache: set exactly one of persistentVolumeClaim and hostPath"
    if "/" not in spec.gpus.resource_name:
        yield "spec.gpus.resourceName: must have a domain, as nvidia.com/gpu has"
    for index, variable in enumerate(spec.env):
        if variable.value is not None and variable.value_from is not None:
            yield f"spec.env[{index}]: set only one of value and valueFrom"
    if seconds(spec.startup_timeout) < 1:
        yield "spec.startupTimeout: must be 1s or more"
    if (spec.engine.tensor_parallel_size or 1) > spec.gpus.count:
        yield "spec.engine.tensorParallelSize: cannot exceed gpus.count"
    for index, step in enumerate(spec.rollout.plan):
        if len(step.manifest()) != 1:
            yield f"spec.rollout.steps[{index}]: {ONE_ACTION}"
    yield from _says_nothing(spec.compatibility.image_facts, "spec.compatibility.imageFacts")


def _broken_migration_rules(spec: MigrationSpec) -> Iterator[str]:
    if not (spec.images or spec.pools):
        yield "spec: set images, pools or both"
    for index, move in enumerate(spec.images):
        if (move.source is None) == (move.from_cuda is None):
            yield f"spec.images[{index}]: set exactly one of from and fromCUDA"
    for path, selection in [("spec", spec), *((f"spec.waves[{n}]", w) for n, w in enumerate(spec.waves))]:
        selectors = {"selector": selection.selector, "namespaceSelector": selection.namespace_selector}
        for field, selector in selectors.items():
            for index, each in enumerate(selector.match_expressions):
                if (each.operator in ("In", "NotIn")) != bool(each.values):
                    yield (
                        f"{path}.{field}.matchExpressions[{index}]:"
                        " In and NotIn need values, and Exists and DoesNotExist take none"
                    )


def _says_nothing(facts: DeclaredFacts | None, path: str) -> Iterator[str]:
    if facts and facts.cuda is None and facts.architectures is None:
        yield f"{path}: set cuda, architectures or both"
