"""How the gate treats GPU pods that are not a VLLMDeployment's."""

from enum import StrEnum
from typing import Literal

from vllm_fleet.api.base import Model
from vllm_fleet.api.names import GROUP

# On a namespace: the mode that overrides the policy's.
MODE_LABEL = f"{GROUP}/gate"
# On a pod or a pod template: why the gate is to leave it alone.
EXEMPT_ANNOTATION = f"{GROUP}/exempt"


class Mode(StrEnum):
    DISABLED = "Disabled"
    WARN = "Warn"
    ENFORCE = "Enforce"


class Gate(Model):
    mode: Mode = Mode.WARN
    """Warn changes nothing. Enforce keeps new pods off nodes known to fail. Default: Warn."""
    unknown: Literal["Allow", "Deny"] = "Allow"
    """Under Enforce, for a pod whose image lacks a fact, and for nodes that do. Default: Allow."""
    when_none_fit: Literal["Warn", "Deny"] = "Warn"
    """Under Enforce, for a pod that fails on every node it could use. Default: Warn, and it stays pending."""
    exemptions: Literal["Allow", "Forbid"] = "Allow"
    """Whether a pod may opt out with the annotation vllmfleet.io/exempt. Default: Allow."""
    forward_compat: Literal["Pod", "Runtime"] = "Pod"
    """Who switches on an image's cuda-compat libraries. Default: Pod, by its variables."""
