"""Specs that the tests share, and the pods that they give."""

from tests.compat.samples import fleet
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.manifests.guards import check_inputs
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision

IMAGE = "vllm/vllm-openai:v0.33.0"
DIGEST = "sha256:" + "ab" * 32


def spec(**fields):
    return Spec.model_validate({"image": IMAGE, "model": {"name": "org/model"}, **fields})


def template(**fields):
    """The finished pod template, once the guards have passed the spec."""
    inputs = spec(**fields)
    check_inputs("chat", inputs)
    return resolved("chat", Revision(inputs, pin=ImagePin(digest=DIGEST)), PolicySpec(), fleet()).template


def in_container(**fields):
    return {"spec": {"containers": [{"name": "vllm", **fields}]}}


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}
