"""The share of requests that fail."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.evidence import Evidence, Requests
from vllm_fleet.rollout.analysis.confidence import Share
from vllm_fleet.rollout.analysis.figures import percent

_MARGIN = 0.04  # A pass has to rule out a rate this far above the limit.


def error_rate(evidence: Evidence, limit: float, *, out_of_time: bool) -> Check:
    """Clients' requests are judged alone as well, or ours would dilute errors that only theirs trigger."""
    old, new = evidence.stable.requests, evidence.target.requests
    overall = _check(_of_all(old), _of_all(new), limit, "requests")
    if not new.synthetic or overall.result is Result.FAIL or _of_clients(new).rate <= limit:
        return overall
    clients = _check(_of_clients(old), _of_clients(new), limit, "clients' requests")
    # One failure among a few clients' requests is a reason to look for longer, but not to pause.
    is_chance = out_of_time and not _of_clients(new).likely_above(limit)
    return overall if clients.result is Result.PASS or is_chance else clients


def _of_all(requests: Requests) -> Share:
    # A generation that breaks is a 5xx too, unless it was streamed. Streams that did not end well tell which.
    broken_streams = min(requests.broken, max(0, requests.answered - requests.finished))
    failed = max(requests.refused + broken_streams, requests.broken)
    replies = (requests.answered + requests.refused) or (requests.finished + requests.broken)
    return Share(min(failed, replies), replies)


def _of_clients(requests: Requests) -> Share:
    everyone = _of_all(requests)
    total = max(0, everyone.total - requests.synthetic)
    return Share(min(max(0, everyone.bad - requests.synthetic_failed), total), total)


def _check(old: Share, new: Share, limit: float, what: str) -> Check:
    result, message = _verdict(old, new, limit, what)
    return Check(name="errorRate", result=result, stable=_figure(old), target=_figure(new), message=message)


def _verdict(old: Share, new: Share, limit: float, what: str) -> tuple[Result, str]:
    if not new.total:
        return Result.INCONCLUSIVE, "the new pods have answered no request"
    found = f"{new.bad:.0f} of {new.total:.0f} {what} failed ({percent(new.rate)})"
    bound = f"maxErrorRate of {percent(limit)}"
    if new.rate > limit and old.surely_above(limit):
        return Result.INCONCLUSIVE, f"{found}, but the old build is over {bound} too ({percent(old.rate)})"
    if new.surely_above(limit) and (not old.total or new.likely_worse_than(old)):
        beside = f"; the old build had {_figure(old)}" if old.total else ""
        return Result.FAIL, f"{found}, over {bound} with 99.5 % confidence{beside}"
    if new.likely_above(limit):
        return Result.INCONCLUSIVE, f"{found}: over {bound}, but too few to blame the new build"
    if not new.likely_below(limit + _MARGIN):
        return Result.INCONCLUSIVE, f"{found}: too few to rule out {percent(limit + _MARGIN)}"
    return Result.PASS, f"{found}, consistent with {bound}"


def _figure(share: Share) -> str | None:
    return f"{percent(share.rate)} of {share.total:.0f}" if share.total else None
