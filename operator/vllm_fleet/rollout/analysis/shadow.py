"""Whether a shadow step had requests to copy."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis.activity import METRICS
from vllm_fleet.rollout.analysis.request_log import NotCopied, ReplyOutcome
from vllm_fleet.rollout.analysis.stage import Stage, StepProgress, clients_in_step

_WORDS: dict[str, str] = {
    NotCopied.TOO_LARGE: "too large",
    NotCopied.SIDE_EFFECTS: "with side effects",
    ReplyOutcome.UNAUTHORIZED: "without the old pods' API key",
    NotCopied.BUSY: "beyond the sample",
    NotCopied.UNREACHABLE: "that did not reach the new pod",
}
_UNFIT = (NotCopied.TOO_LARGE, NotCopied.SIDE_EFFECTS, ReplyOutcome.UNAUTHORIZED)
_MANY = 20


def copies(evidence: Evidence, stage: Stage, progress: StepProgress) -> Check:
    result, message = _verdict(evidence, stage, progress)
    if left_out := [f"{each.requests} {_WORDS.get(each.name, each.name)}" for each in evidence.not_copied]:
        message += f"; left out: {', '.join(left_out)}"
    return Check(name="shadow", result=result, target=f"{evidence.copies} copies", message=message)


def _verdict(evidence: Evidence, stage: Stage, progress: StepProgress) -> tuple[Result, str]:
    if evidence.copies:
        return Result.PASS, f"{evidence.copies} requests were sent to both builds"
    left_out = {each.name: each.requests for each in evidence.not_copied}
    unfit = sum(left_out.get(why, 0) for why in _UNFIT)
    missed = clients_in_step(evidence.stable) - unfit
    if evidence.source == METRICS:
        why = "some pods run without the middleware, so no request can be copied"
    elif left_out.get(NotCopied.UNREACHABLE):
        result = Result.ERROR if progress.is_over else Result.RUNNING
        return (
            result,
            "no copy reached the new pod: a NetworkPolicy must let the deployment's pods reach each other",
        )
    elif missed > 0 and not progress.is_wait_over and (not unfit or not progress.is_over):
        return Result.RUNNING, "the old pods have not begun to copy"
    elif missed >= _MANY and not unfit:
        return Result.ERROR, f"the old pods served {missed} requests and copied none"
    else:
        why = "there was no traffic to copy"
    if not progress.is_over:
        return Result.RUNNING, why
    return (
        (Result.SKIPPED, why)
        if stage.verified
        else (Result.INCONCLUSIVE, f"{why}, and no verify step has passed")
    )
