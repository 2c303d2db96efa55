"""The parts of a pod template that we read ourselves. The API server judges the rest."""

from typing import Any, Literal

from pydantic import Field, StrictInt

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.api.pod import Resources


class _Named(Model):
    name: str


# We render these anew, so the API server would never see a misspelt key.
class _Requirement(Model, extra="forbid"):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = Field(default=[])


class _Term(Model, extra="forbid", populate_by_name=False):
    match_expressions: list[_Requirement] = Field(default=[])
    match_fields: list[_Requirement] = Field(default=[])


class _Required(Model, extra="forbid", populate_by_name=False):
    node_selector_terms: list[_Term]


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: _Required | None = None


class _Affinity(Model):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _Variable(_Named):
    value: str = ""
    value_from: dict[str, dict[str, Any]] = Field(default={})


class _Mount(_Named):
    mount_path: str = ""


class _Probe(Model):
    initial_delay_seconds: StrictInt = 0
    period_seconds: StrictInt = 0
    failure_threshold: StrictInt = 0


class _Container(_Named):
    resources: Resources = Resources()
    ports: list[Manifest] = Field(default=[])
    env: list[_Variable] = Field(default=[])
    env_from: list[dict[str, str | dict[str, Any]]] = Field(default=[])
    volume_mounts: list[_Mount] = Field(default=[])
    lifecycle: Manifest = Field(default={})
    startup_probe: _Probe = _Probe()
    liveness_probe: _Probe = _Probe()


class _Pod(Model):
    containers: list[_Container]
    init_containers: list[_Container] = Field(default=[])
    volumes: list[dict[str, str | dict[str, Any]]] = Field(default=[])
    node_selector: dict[str, str] = Field(default={})
    affinity: _Affinity = _Affinity()
    tolerations: list[Manifest] = Field(default=[])
    topology_spread_constraints: list[Manifest] = Field(default=[])
    image_pull_secrets: list[_Named] = Field(default=[])
    service_account_name: str = ""
    termination_grace_period_seconds: StrictInt = 0


class _Metadata(Model):
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})


class PodTemplateShape(Model):
    metadata: _Metadata
    spec: _Pod
