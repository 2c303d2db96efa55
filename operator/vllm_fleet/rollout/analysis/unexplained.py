"""Clients that fare worse on the new build, where nothing shows whether the old one would serve them."""

from collections import Counter
from collections.abc import Sequence

from vllm_fleet.api.evidence import Evidence, RecentFailures, Tally
from vllm_fleet.rollout.analysis import pairs
from vllm_fleet.rollout.analysis.activity import METRICS, Activity
from vllm_fleet.rollout.analysis.confidence import FAR_APART, Share
from vllm_fleet.rollout.analysis.windows import limit_beside
from vllm_fleet.util.text import percent

_SETTLING_SECONDS = 90  # A kubelet can take over a minute to tell a pod where to mirror its failures.
_REMEMBERED = 500  # Requests.
_DOUBT_SECONDS = 300
_MISSED = 20  # Requests that would have come by now.
_SHORTEST_SILENCE_SECONDS = 60
_SIGNS = ("late_for_one", *pairs.DIFFERENCES)


def awaiting_clients(evidence: Evidence, rollout_seconds: float) -> Evidence:
    """A proxy that turns every client away leaves nothing in vLLM's log but silence."""
    if not (requests := evidence.target.clients.requests):
        return evidence
    silence = max(_SHORTEST_SILENCE_SECONDS, round(_MISSED * rollout_seconds / requests))
    return evidence.model_copy(update={"unexplained": RecentFailures(silence_left_seconds=silence)})


def follow(
    evidence: Evidence, activities: Sequence[Activity], elapsed: float, max_error_rate: float
) -> RecentFailures:
    """After the promotion. Older requests fade, so that the doubt ends when the failures do."""
    recent, clients = evidence.unexplained or RecentFailures(), evidence.stable.clients
    if recent.settled_seconds < _SETTLING_SECONDS:
        return recent.model_copy(update={"settled_seconds": round(recent.settled_seconds + elapsed, 2)})
    latest = sum((_share(each, from_metrics=evidence.source == METRICS) for each in activities), Share(0, 0))
    kept = min(1, max(0, _REMEMBERED - latest.total) / max(1, recent.requests))
    new = latest + Share(kept * recent.failed, kept * recent.requests)
    old = Share(_of_any_client(clients), clients.requests)
    # Less keeps a doubt up than raises it, or the phase would flap.
    persists = recent.are_too_many and new.rate > limit_beside(old, max_error_rate)
    silence = None if new.total else recent.silence_left_seconds
    has_new_sign = latest.bad or any(
        counts[name] for each in activities for counts in each.kinds.values() for name in _SIGNS
    )
    return RecentFailures(
        settled_seconds=recent.settled_seconds,
        requests=round(new.total, 2),
        failed=round(new.bad, 2),
        are_too_many=persists or _stands_out(new, old, max_error_rate),
        doubt_left_seconds=_DOUBT_SECONDS
        if has_new_sign
        else max(0, round(recent.doubt_left_seconds - elapsed, 2)),
        silence_left_seconds=silence and max(0, round(silence - elapsed, 2)),
    )


def doubt(evidence: Evidence, about_replies: str | None) -> str | None:
    """What speaks against a promoted build. It lapses soon after the last sign, also if no client follows."""
    recent = evidence.unexplained or RecentFailures()
    if recent.silence_left_seconds == 0:
        return "no client has reached vLLM since the Service took its new port: check the proxy"
    if not recent.doubt_left_seconds:
        return None
    if not recent.are_too_many:
        return about_replies
    return (
        f"{recent.failed:.0f} of clients' latest {recent.requests:.0f} requests failed,"
        " and nothing shows that the old build would serve them"
    )


def lateness(evidence: Evidence, max_error_rate: float) -> str | None:
    """A client that reads slowly looks the same as one that only the new build is slow for."""
    old, new = (
        Share(each.late + each.late_for_one, each.timed + each.late_for_one)
        for each in (evidence.stable.clients, evidence.target.clients)
    )
    if not (evidence.target.clients.late_for_one and _stands_out(new, old, max_error_rate)):
        return None
    found = f"{new.bad:.0f} of {new.total:.0f} replies took several times as long as on the old build"
    return f"{found} ({percent(new.rate)}), mostly one client's"


def _share(activity: Activity, *, from_metrics: bool) -> Share:
    tally = Tally.model_validate(sum(activity.kinds.values(), Counter[str]()))
    requests = tally.requests + tally.disputed + tally.unproven
    failed = _of_any_client(tally) if from_metrics else activity.unmirrored
    return Share(min(failed, requests), requests)


def _of_any_client(tally: Tally) -> int:
    """The failures that a client can bring about."""
    return tally.rejected + tally.timed_out + tally.empty


def _stands_out(new: Share, old: Share, max_error_rate: float) -> bool:
    is_worse = not old.bad or new.likely_worse_than(old, FAR_APART)
    return is_worse and new.surely_above(limit_beside(old, max_error_rate))
