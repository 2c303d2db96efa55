"""What verification and analysis found, old beside new."""

from enum import StrEnum

from vllm_fleet.api.base import Model


class Result(StrEnum):
    PASS = "Pass"
    FAIL = "Fail"
    INCONCLUSIVE = "Inconclusive"
    ERROR = "Error"
    WARN = "Warn"
    SKIPPED = "Skipped"
    RUNNING = "Running"


class Check(Model):
    name: str
    """What was checked."""
    result: Result
    """Fail rolls back, Inconclusive pauses, and Error holds until the check can be made."""
    stable: str | None = None
    """The old revision's figure."""
    target: str | None = None
    """The new revision's figure."""
    message: str = ""
    """How the result follows from the figures."""
    node: str | None = None
    """On a failure, the node that may be its cause instead of the build."""
    is_cure: bool | None = None
    """True if the builds differ because the old one computes garbage."""
