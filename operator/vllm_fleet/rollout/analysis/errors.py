"""The share of requests that fail, beside the old build's."""

from vllm_fleet.api.checks import Check, Result, amounts
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.rollout.analysis import unexplained, windows
from vllm_fleet.rollout.analysis.activity import METRICS
from vllm_fleet.rollout.analysis.confidence import FAR_APART, ONE_LOOK, Share
from vllm_fleet.rollout.analysis.nodes import failing_node
from vllm_fleet.rollout.analysis.pairs import is_lateness_allowed, worse_replies
from vllm_fleet.rollout.analysis.stage import (
    WANTED_CLIENTS,
    AnalysisMode,
    Stage,
    StepProgress,
    clients_in_step,
)
from vllm_fleet.rollout.analysis.unpaired import missing_tool_calls, one_word_replies
from vllm_fleet.rollout.analysis.windows import (
    DISPUTED,
    EMPTY,
    FAILED,
    LATE,
    REJECTED,
    SYNTHETIC,
    TIMED_OUT,
    UNAUTHORIZED,
    UNFINISHED,
    WAYS,
    FailureRun,
)
from vllm_fleet.util.text import percent

_MARGIN = 0.04  # A pass has to rule out a rate this far above the limit.
_SUSPECT = 10  # Odds that do not fail a build, but keep it from passing.
_NEARLY_ALL = 0.9
_TOO_MANY_FOR_ONE = 0.4  # More of a pod's requests than one client's connection is likely to bring.
_WORDS = {
    FAILED: "clients' requests failed",
    REJECTED: "clients' requests were rejected",
    DISPUTED: "clients' requests were rejected",
    EMPTY: "clients' requests got an empty reply",
    TIMED_OUT: "clients' requests failed or were given up on",
    LATE: "clients' requests took several times as long as on the old build",
    UNFINISHED: "clients' requests were given up on with no queue",
    UNAUTHORIZED: "clients' requests were unauthorized",
    SYNTHETIC: "synthetic requests failed",
}


def error_rate(evidence: Evidence, stage: Stage, progress: StepProgress) -> Check:
    """Running means that more requests may yet decide it."""
    limit = stage.thresholds.max_error_rate
    runs = sorted(windows.runs(evidence, limit), key=lambda run: -run.odds)
    disputed = next((run for run in runs if run.name == DISPUTED and run.is_sure), None)
    may_be_late = is_lateness_allowed(evidence, stage) or not stage.judges_latency
    ignored = (DISPUTED, LATE) if may_be_late else (DISPUTED,)
    runs = [run for run in runs if run.name not in ignored]
    if sure := [run for run in runs if run.is_sure and _blames_the_build(run, evidence)]:
        return _failure(evidence, min(sure, key=lambda run: run.name not in WAYS), runs, limit, "99.5 %")
    if disputed and stage.mode is not AnalysisMode.PROMOTED and _were_never_copied(disputed, evidence):
        return _failure(evidence, disputed, runs, limit, "99.5 %")
    if progress.is_wait_over and (likely := next(filter(_fails_at_last, runs), None)):
        return _failure(evidence, likely, runs, limit, "95 %")
    old, new = (_of_all(windows.shares(side)) for side in (evidence.stable, evidence.target))
    late = None if may_be_late else unexplained.lateness(evidence, limit)
    tools = missing_tool_calls(evidence, stage) if limit < 1 else None
    brief = one_word_replies(evidence) if limit < 1 else None
    worse = worse_replies(evidence, stage)
    if tools and tools[0] is Result.FAIL:
        return _check(old, new, *tools)
    if worse and worse[0] is Result.FAIL:
        return _check(old, new, *worse)
    if stage.mode is AnalysisMode.PROMOTED:
        differs = worse[1] if worse and worse[0] is Result.INCONCLUSIVE else None
        if doubt := unexplained.doubt(evidence, late or differs):
            return _check(old, new, Result.INCONCLUSIVE, doubt)
        return _check(old, new, *_since_promotion(evidence, limit, new))
    verdict = _doubt(evidence, runs, limit, progress) or _futility(evidence, limit)
    if doubt := late or _cut_off(evidence, stage):
        verdict = verdict or (Result.INCONCLUSIVE, doubt)
    verdict = (
        verdict or _hidden_rejections(evidence, stage) or _sufficiency(evidence, stage, progress, old, new)
    )
    if verdict[0] in (Result.PASS, Result.WARN) or not stage.mode.is_timed:
        others = filter(None, (worse and worse[:2], tools, brief, _of_one_client(evidence, stage, disputed)))
        verdict = min(others, key=lambda other: other[0] is Result.WARN, default=verdict)
    return _check(old, new, *verdict)


def _were_never_copied(run: FailureRun, evidence: Evidence) -> bool:
    """Whether the old build served about as many requests that the shadow step could not try."""
    old = evidence.stable.clients
    return old.uncopied > 1 and Share(old.uncopied, old.uncopied + old.pairs).rate >= run.new.rate / 3


def _of_one_client(
    evidence: Evidence, stage: Stage, disputed: FailureRun | None
) -> tuple[Result, str] | None:
    clients = evidence.target.clients
    if disputed and clients.disputed:
        # A client whose connection leads to a new pod looks the same as one that only the new build rejects.
        is_open = not clients.pairs or disputed.new.surely_above(_TOO_MANY_FOR_ONE)
        # A Gateway picks a pod for each request, so a careless client would have met the old pods too.
        is_open |= stage.by_gateway
        result = Result.INCONCLUSIVE if is_open and stage.mode.is_timed else Result.WARN
        return result, f"{_found(disputed)}, mostly one client's, and the old build rejected fewer"
    return _unproven(clients.unproven)


def _since_promotion(evidence: Evidence, limit: float, failed: Share) -> tuple[Result, str]:
    old, new = (windows.shares(side)[REJECTED] for side in (evidence.stable, evidence.target))
    rejected = round(new.bad) * new.surely_above(windows.limit_beside(old, limit))
    return _unproven(evidence.target.clients.unproven + rejected) or (Result.PASS, _failed(failed))


def _unproven(count: int) -> tuple[Result, str] | None:
    """Failures that may be their clients' doing."""
    found = f"{count} requests failed, and nothing shows that the old build would serve them"
    return (Result.WARN, found) if count else None


def needs_more_requests(evidence: Evidence, stage: Stage) -> bool:
    """Whether there have been too few, of anyone's, to rule out a rate well over the limit."""
    old, new = (_of_all(windows.shares(side)) for side in (evidence.stable, evidence.target))
    return not new.likely_below(windows.limit_beside(old, stage.thresholds.max_error_rate) + _MARGIN)


def locks_clients_out(evidence: Evidence, stage: Stage) -> bool:
    runs = windows.runs(evidence, stage.thresholds.max_error_rate)
    return any(run.name == UNAUTHORIZED and run.is_sure for run in runs)


def _blames_the_build(run: FailureRun, evidence: Evidence) -> bool:
    if run.name == REJECTED and evidence.source == METRICS:
        # Fewer may be one client's, whose connection leads to a new pod.
        return run.new.surely_above(0.25 if run.new.rate >= 0.9 else 0.5)
    if run.name == EMPTY:  # Fewer may be one client's, or of a sort that the old pods' metrics miss.
        return run.new.surely_above(0.25)
    return run.name != UNAUTHORIZED


def _fails_at_last(run: FailureRun) -> bool:
    """When time is up there is one more look. It needs less confidence, since it is not repeated."""
    if run.name in (*windows.CLIENTS_TOO, EMPTY) or run.new.bad < 3:
        return False
    if run.odds >= _SUSPECT and run.new.likely_worse_than(run.old, ONE_LOOK):
        return True
    return run.new.likely_above(run.limit) and run.new.likely_worse_than(run.old, FAR_APART)


def _failure(
    evidence: Evidence, run: FailureRun, runs: list[FailureRun], limit: float, confidence: str
) -> Check:
    kinds = [each for each in runs if each.name not in WAYS and (each.odds >= _SUSPECT or each is run)]
    message = f"{_found(run)}, over maxErrorRate of {percent(limit)} with {confidence} confidence"
    message += f"; the old build had {_figure(run.old)}" if run.old.total else ""
    message += f"; {_found(kinds[0])}" if kinds and run.name in WAYS else ""
    if run.name not in (SYNTHETIC, LATE) and (
        ways := [f"{each.requests} {each.name}" for each in evidence.failures[:3]]
    ):
        message += f"; in this rollout {', '.join(ways)}"
    of_broken_kinds = sum(each.new.bad for each in kinds if each.new.rate >= _NEARLY_ALL)
    node = failing_node(evidence, run, is_tied_to_a_kind=of_broken_kinds >= 0.8 * run.new.bad)
    return _check(run.old, run.new, Result.FAIL, message, node)


def _doubt(
    evidence: Evidence, runs: list[FailureRun], limit: float, progress: StepProgress
) -> tuple[Result, str] | None:
    old, new = windows.shares(evidence.stable), windows.shares(evidence.target)
    bound = f"maxErrorRate of {percent(limit)}"
    for run in runs:
        if run.name == UNAUTHORIZED and run.is_sure:
            return Result.INCONCLUSIVE, f"{_found(run)}: they may still use the previous API key"
        if run.name == EMPTY and run.is_sure:
            return Result.INCONCLUSIVE, f"{_found(run)}: the metrics do not show which requests they were"
        if run.name == REJECTED and run.is_sure and old[REJECTED].rate <= limit:
            return (
                Result.INCONCLUSIVE,
                f"{_found(run)}: the metrics do not tell whether one client is to blame",
            )
    for way in (FAILED, SYNTHETIC):
        if new[way].surely_above(limit) and old[way].surely_above(limit):
            found = (
                f"{_counted(way, new[way])}, but the old build is over {bound} too ({percent(old[way].rate)})"
            )
            is_better = old[way].likely_worse_than(new[way]) and new[way].rate < old[way].rate / 2
            return Result.WARN if is_better else Result.INCONCLUSIVE, found
    for run in runs:
        if run.name in windows.CLIENTS_TOO and old[run.name].rate > limit and run.new.rate < 0.5:
            # The old build meets such clients too. Without copies, only more requests show what those hide.
            may_hide = evidence.source == METRICS and run.new.likely_worse_than(run.old, ONE_LOOK)
            if not may_hide or progress.is_wait_over:
                continue
        is_all_of_a_kind = (
            run.name not in WAYS and new.get(run.name) == run.new and run.new.bad == run.new.total > 1
        )
        is_suspect = is_all_of_a_kind or (run.odds >= _SUSPECT and run.new.bad >= 3)
        if (run.odds >= 1 and not progress.is_wait_over) or (is_suspect and run.new.rate > run.old.rate):
            result = Result.INCONCLUSIVE if progress.is_wait_over else Result.RUNNING
            return result, f"{_found(run)}: over {bound}, but too few to blame the new build"
    if new[FAILED].rate > windows.limit_beside(old[FAILED], limit) and not progress.is_wait_over:
        return Result.RUNNING, f"{_counted(FAILED, new[FAILED])}: over {bound}, but it may be chance"
    return None


def _futility(evidence: Evidence, limit: float) -> tuple[Result, str] | None:
    """Clients that are not served, in ways that do not show who is to blame."""
    old, new = evidence.stable, evidence.target
    in_step, broken = clients_in_step(new), new.requests.broken - new.requests.synthetic_failed
    is_alone_and_refusing = not old.pods and windows.of_any_way(new.clients).rate > _NEARLY_ALL
    if limit < 1 and in_step >= 5 and (broken > _NEARLY_ALL * in_step or is_alone_and_refusing):
        return Result.INCONCLUSIVE, "nearly all of clients' requests failed, and the old build does no better"
    return None


def _cut_off(evidence: Evidence, stage: Stage) -> str | None:
    if stage.through_sidecar and stage.mode is AnalysisMode.ANALYZE and _is_one_sided(evidence, 100):
        return "the old pods answered clients, and none reached vLLM in a new pod: check its sidecar"
    return None


def _is_one_sided(evidence: Evidence, requests: int) -> bool:
    return not clients_in_step(evidence.target) and clients_in_step(evidence.stable) > requests


def _hidden_rejections(evidence: Evidence, stage: Stage) -> tuple[Result, str] | None:
    """Clients' bad requests can hide a fault from the metrics. The next rollout will have logs to go by."""
    limit, new = stage.thresholds.max_error_rate, windows.shares(evidence.target)[REJECTED]
    gains_a_log = any(cursor.extra_log for cursor in evidence.target.cursors)
    is_due = gains_a_log and stage.is_last and stage.mode is AnalysisMode.ANALYZE
    if is_due and new.surely_above(limit) and not new.likely_below(limit + _MARGIN):
        why = "the old pods have only metrics, which do not show whether they reject the same ones"
        return Result.INCONCLUSIVE, f"{_counted(REJECTED, new)}: {why}"
    return None


def _sufficiency(
    evidence: Evidence, stage: Stage, progress: StepProgress, old: Share, new: Share
) -> tuple[Result, str]:
    limit, clients = stage.thresholds.max_error_rate, windows.shares(evidence.target)[FAILED]
    if not new.total:
        if stage.mode is AnalysisMode.SHADOW:
            return Result.SKIPPED, "no copy says anything about the build"
        return Result.INCONCLUSIVE, "the new pods have answered no request"
    found = _failed(new)
    ruled_out = windows.limit_beside(old, limit) + _MARGIN
    if stage.is_last and progress.has_clients and limit < 1:
        is_enough = clients.total >= WANTED_CLIENTS and clients.likely_below(ruled_out)
        if not (is_enough or progress.is_wait_over):
            return Result.RUNNING, f"{found}; waiting for more of clients' requests than {clients.total}"
        # Metrics do not show a request that never ends.
        if _is_one_sided(evidence, 50) and evidence.source == METRICS:
            return Result.INCONCLUSIVE, "the old pods answered clients, and the new ones answered none"
        if not is_enough and new.likely_below(ruled_out):
            return Result.WARN, f"{found}, but only {clients.total} were clients'"
    if not new.likely_below(ruled_out):
        at_last = Result.WARN if stage.mode is AnalysisMode.SHADOW and stage.verified else Result.INCONCLUSIVE
        result = at_last if progress.is_wait_over else Result.RUNNING
        return result, f"{found}: too few to rule out {percent(ruled_out)}"
    return Result.PASS, f"{found}, consistent with maxErrorRate of {percent(limit)}"


def _of_all(shares: dict[str, Share]) -> Share:
    return shares[FAILED] + shares[SYNTHETIC]


def _failed(share: Share) -> str:
    return f"{share.bad:.0f} of {share.total:.0f} requests failed ({percent(share.rate)})"


def _found(run: FailureRun) -> str:
    return _counted(run.name, run.new)


def _counted(name: str, share: Share) -> str:
    words = _WORDS.get(name, f"requests to {name} failed")
    return f"{share.bad:.0f} of {share.total:.0f} {words} ({percent(share.rate)})"


def _check(old: Share, new: Share, result: Result, message: str, node: str | None = None) -> Check:
    return Check(
        name="errorRate",
        result=result,
        stable=_figure(old),
        target=_figure(new),
        amounts=amounts(old.rate, new.rate) if old.total and new.total else None,
        message=message,
        node=node,
    )


def _figure(share: Share) -> str | None:
    return f"{percent(share.rate)} of {share.total:.0f}" if share.total else None
