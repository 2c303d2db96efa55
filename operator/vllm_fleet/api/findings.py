"""Verdicts and the findings that explain them, shared by status, Events and the CLI."""

from enum import StrEnum

from vllm_fleet.api.base import Model


class Verdict(StrEnum):
    """Whether an image can run on a node, best first."""

    NATIVE = "Native"
    MINOR_VERSION = "MinorVersion"
    FORWARD_COMPAT = "ForwardCompat"
    UNKNOWN = "Unknown"
    INCOMPATIBLE = "Incompatible"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Enforcement(StrEnum):
    """What the scheduler goes by: GPU Feature Discovery's labels alone, or pool labels as well."""

    NODE_LABELS = "NodeLabels"
    POOL_LABEL = "PoolLabel"


class Severity(StrEnum):
    ERROR = "Error"
    WARNING = "Warning"


class Finding(Model):
    code: str
    """A stable name for the cause, such as DriverTooOld."""
    severity: Severity = Severity.ERROR
    """Error or Warning."""
    message: str
    """What was found, what is needed, and where each fact came from."""
    fix: str
    """What to do about it."""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


class Refusal(Exception):
    """Input that cannot be used, with the finding that says why."""

    def __init__(self, code: str, message: str, fix: str) -> None:
        self.finding = Finding(code=code, message=message, fix=fix)
        super().__init__(str(self.finding))


def warning(code: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity=Severity.WARNING, message=message, fix=fix)
