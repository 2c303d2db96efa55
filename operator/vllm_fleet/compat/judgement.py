"""A verdict with its reasons, and the modes in which a revision's pods accept it."""

from collections.abc import Iterable
from dataclasses import dataclass

from vllm_fleet.api.findings import Finding, Severity, Verdict

EVERY_MODE = frozenset(Verdict) - {Verdict.INCOMPATIBLE}
NO_MODE: frozenset[Verdict] = frozenset()


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[Finding, ...] = ()
    only_in: frozenset[Verdict] | None = None
    """Default: every mode for Native, and the mode of the same name for any other verdict."""

    def suits(self, mode: Verdict) -> bool:
        """Whether a pod in this mode may go to the node."""
        if self.only_in is None:
            return mode in EVERY_MODE and self.verdict in (Verdict.NATIVE, mode)
        return mode in self.only_in


@dataclass(frozen=True)
class Wording:
    """The parts of a reason that depend on whose pod it is: only a VLLMDeployment has spec.compatibility."""

    forward_compat_switch: str
    to_use_libraries: str
    to_risk_minor_version: str
    to_allow_minor_version: str
    image_facts_field: str


OUR_PODS = Wording(
    forward_compat_switch="the ForwardCompat mode",
    to_use_libraries="add ForwardCompat to spec.compatibility.allow",
    to_risk_minor_version=" To take the risk, add MinorVersion to spec.compatibility.allow.",
    to_allow_minor_version=" and allow MinorVersion",
    image_facts_field="in spec.compatibility.imageFacts.{}, or ",
)
OTHER_PODS = Wording(
    forward_compat_switch="the CompatibilityPolicy's gate.forwardCompat",
    to_use_libraries="put them first in the pod's LD_LIBRARY_PATH",
    to_risk_minor_version="",
    to_allow_minor_version="",
    image_facts_field="",
)
FITS = Judgement(Verdict.NATIVE)


def worst_of(checks: Iterable[Judgement]) -> Judgement:
    """A mode must suit every check: allowing Unknown does not allow an old driver beside an unknown GPU."""
    checks = tuple(checks)
    return Judgement(
        max((check.verdict for check in checks), key=lambda verdict: verdict.rank),
        tuple(reason for check in checks for reason in check.reasons),
        frozenset(mode for mode in EVERY_MODE if all(check.suits(mode) for check in checks)),
    )


def because(
    verdict: Verdict, code: str, message: str, fix: str, only_in: frozenset[Verdict] | None = None
) -> Judgement:
    severity = Severity.ERROR if verdict is Verdict.INCOMPATIBLE else Severity.WARNING
    return Judgement(verdict, (Finding(code=code, severity=severity, message=message, fix=fix),), only_in)
