"""How requests reach a VLLMDeployment's pods."""

from typing import Annotated, Literal

from pydantic import Field

from vllm_fleet.api.base import Duration, Model, ObjectName, PortNameOrNumber, ServiceName
from vllm_fleet.api.names import PORT

Hostname = Annotated[
    str,
    Field(
        pattern=r"^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$", max_length=253
    ),
]
PathPrefix = Annotated[str, Field(pattern=r"^/[-A-Za-z0-9/._~]*$", max_length=1024)]


class ServiceOptions(Model):
    name: ServiceName | None = None
    """Default: the VLLMDeployment's name."""
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """Default: ClusterIP."""
    port: int = Field(default=PORT, ge=1, le=65535)
    """Default: 8000."""
    target_port: PortNameOrNumber | None = None
    """The pod's port that every Service leads to, such as an authenticating sidecar's. A container must
    declare it. Default: where an adopted Service leads, or else vLLM's own port, http."""
    allow_direct: bool = False
    """Leave vLLM's own port open to clients in the cluster although the Services lead to another. Default:
    false."""
    annotations: dict[str, str] = Field(default={}, max_length=64)
    """Annotations for the Service, such as a load balancer's settings."""
    adopt: bool = False
    """Take over an existing Service of that name, once every replica is ready. It keeps its address, type,
    ports and annotations, and is not deleted with the VLLMDeployment. Default: false."""


class ParentRef(Model):
    name: ObjectName
    """A Gateway."""
    namespace: ObjectName | None = None
    """Default: the VLLMDeployment's."""
    section_name: ObjectName | None = None
    """One of its listeners. Default: all that allow the route."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Its listeners on this port. Default: any port."""


class GatewayOptions(Model):
    parent_refs: list[ParentRef] = Field(min_length=1, max_length=8)
    """The Gateways to attach an HTTPRoute to."""
    hostnames: list[Hostname] = Field(default=[], max_length=16)
    """Default: those of the listeners."""
    paths: list[PathPrefix] = Field(default=["/v1"], min_length=1, max_length=16)
    """The path prefixes to expose. Default: /v1 alone, since vLLM's API key guards little else."""
    timeout: Duration = "1h"
    """How long one request may take, a stream included. Default: 1h."""


class Traffic(Model):
    service: ServiceOptions = ServiceOptions()
    """The Service in front of the pods. It splits a rollout's traffic by the number of pods."""
    gateway: GatewayOptions | None = None
    """Adds a Gateway API HTTPRoute, which splits traffic by exact weights."""
