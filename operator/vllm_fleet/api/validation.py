"""Refuses what the API server would refuse of our kinds, and names the wrong fields as users write them."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from vllm_fleet.api.base import Manifest, Model, seconds
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.migration import CUDAMigration, MigrationSpec
from vllm_fleet.api.names import POLICY_NAME
from vllm_fleet.api.policy import CompatibilityPolicy, DeclaredFacts, PolicySpec
from vllm_fleet.api.rollout import ONE_ACTION

M = TypeVar("M", bound=Model)

_NOT_VALIDATED = ("apiVersion", "kind", "metadata", "status")
_FREE_FORM = ("podTemplate", "valueFrom")
_LONGEST_FAULT = 300
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LONGEST_DOMAIN = 253

_SHOWN = 5


@dataclass(frozen=True)
class FieldProblem:
    path: tuple[str | int, ...]
    """Below spec."""
    cause: str

    def __str__(self) -> str:
        return f"{field_path(('spec', *self.path))[:_LONGEST_FAULT]}: {self.cause[:_LONGEST_FAULT]}"


def field_path(parts: Iterable[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).removeprefix(".")


def describe(error: ValidationError) -> str:
    """Names each wrong field once. Values are left out, since one may be a secret."""
    problems: dict[str, str] = {}
    for detail in error.errors():
        # A union reports each of its alternatives under a name of pydantic's own.
        path = field_path(detail["loc"]).split(".constrained-")[0]
        message = "unknown field" if detail["type"] == "extra_forbidden" else detail["msg"]
        problems[path] = message.removeprefix("Value error, ")
    return "; ".join(f"{path}: {message}" for path, message in list(problems.items())[:_SHOWN])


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


def unusable_parts(spec: PolicySpec) -> Iterator[FieldProblem]:
    """What passes the schema and fails later."""
    domain = (spec.pool_label or "").rpartition("/")[0]
    is_domain = len(domain) <= _LONGEST_DOMAIN and _SUBDOMAIN.fullmatch(domain)
    if domain and not is_domain:
        # The API server would refuse every pod whose affinity names it.
        yield FieldProblem(("poolLabel",), "the part before '/' must be a DNS name of at most 253 characters")
    for registry, mirror in spec.registries.mirrors.items():
        if not _is_address(mirror.partition("/")[0]):
            yield FieldProblem(
                ("registries", "mirrors", registry), "must start with a host and an optional port"
            )


def _is_address(text: str) -> bool:
    try:
        address = urlsplit(f"//{text}")
        return bool((address.hostname or "").encode("idna")) and address.port != 0
    except ValueError:
        return False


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
