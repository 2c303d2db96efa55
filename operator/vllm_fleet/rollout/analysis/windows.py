"""Runs of failures. A window opens when the new build fails too often, and closes when that has died down.

This is Page's CUSUM test: a fault that begins late is judged from its beginning, and not against a good past.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_fleet.api.evidence import MAX_KINDS, Evidence, Side, Tally, Window
from vllm_fleet.rollout.analysis.confidence import FAR_APART, FEW_LOOKS, ONE_LOOK, SURE, Share

FAILED, REJECTED, TIMED_OUT, UNAUTHORIZED, SYNTHETIC = (
    "failed",
    "rejected",
    "timedOut",
    "unauthorized",
    "synthetic",
)
EMPTY, LATE = "empty", "late"
UNFINISHED = "unfinished"
"""Given up on with no queue to explain it. Metrics tell such requests from others by nothing else."""
DISPUTED = "disputed"
"""All rejections, with those that one client may be to blame for."""
WAYS = (FAILED, REJECTED, TIMED_OUT, UNAUTHORIZED, SYNTHETIC, EMPTY, DISPUTED, UNFINISHED, LATE)
REFUSALS = (REJECTED, UNAUTHORIZED, DISPUTED)
CLIENTS_TOO = (*REFUSALS, TIMED_OUT, UNFINISHED)
"""The ways that a client can bring about."""
_RARE_KIND = 0.05  # The rate that a kind of request must be surely above,
_MOSTLY = 0.5  # and the one that it must reach.
_NEARLY_ALL = 0.75
_FEW = 500  # So few requests are judged as a whole too, since a lull may have closed a window.
_PATIENCE = 12  # Reads. Under any real load, enough copies have been answered by then.
_SHARED_FAILURES, _FADING = 30, 0.8  # So few are remembered, and so briefly, that they hide no later fault.
_LOW_RATE = 0.2  # Below it, a dozen copies often show no failure even if both builds are alike.
_ANY_LOOK = 4  # Standard errors. Once both builds meet such a client, every read is another chance.
_NONE = Share(0, 0)


@dataclass(frozen=True)
class FailureRun:
    name: str
    new: Share
    old: Share
    limit: float
    odds: float
    """That the new build is over the limit, less what repeated tries gain by chance."""
    may_be_shared: bool = False
    """Too little is known of the old build in the same time to rule out trouble that began on both."""

    @property
    def is_sure(self) -> bool:
        if self.may_be_shared:
            return False
        if self.odds < SURE or not self.old.total:
            return self.odds >= SURE
        if self.name in (REJECTED, TIMED_OUT, UNFINISHED):
            # A careless client's requests may fall on the new pods for a while by chance.
            return self.new.likely_worse_than(self.old, _ANY_LOOK if self.old.bad > 1 else FAR_APART)
        return self.new.likely_worse_than(self.old)


def shares(side: Side) -> dict[str, Share]:
    clients, requests = side.clients, side.requests
    return {
        FAILED: Share(clients.failed, clients.requests),
        REJECTED: Share(clients.rejected, clients.requests),
        # One hang fails a stream and times out a request without one, so the two are judged together.
        TIMED_OUT: Share(clients.timed_out + clients.failed, clients.requests),
        UNAUTHORIZED: Share(clients.unauthorized, clients.requests),
        EMPTY: Share(clients.empty, clients.requests),
        LATE: Share(clients.late, clients.timed),
        UNFINISHED: Share(clients.unfinished, clients.unqueued),
        DISPUTED: Share(clients.rejected + clients.disputed, clients.requests + clients.disputed),
        SYNTHETIC: Share(requests.synthetic_failed, requests.synthetic),
    } | {kind.name: of_any_way(kind) for kind in side.kinds}


def of_any_way(tally: Tally) -> Share:
    return Share(tally.failed + tally.rejected + tally.timed_out, tally.requests)


def advance(
    before: Evidence, after: Evidence, under_way: Counter[str], max_error_rate: float
) -> list[Window]:
    """The windows, with what has been added between the two."""
    known = {window.name: window for window in before.windows}
    old_then, new_then, old_now, new_now = map(
        shares, (before.stable, before.target, after.stable, after.target)
    )
    windows = []
    for name, now in new_now.items():
        new = _since(new_then.get(name, _NONE), now)
        if not (new.bad or name in known):
            continue
        window = known.get(name) or Window(name=name)
        baseline = old_now.get(name, _NONE)
        # Once the build is to blame, what follows must not hide that again.
        if name in CLIENTS_TOO or not _run(window, after, baseline, now, max_error_rate).is_sure:
            old = _since(old_then.get(name, _NONE), baseline)
            window = Window(
                name=name,
                requests=window.requests + round(new.total),
                failed=window.failed + round(new.bad),
                under_way=0 if name == SYNTHETIC else under_way.total() if name in WAYS else under_way[name],
                reads=min(window.reads + 1, _PATIENCE),
                stable_requests=window.stable_requests + round(old.total),
                stable_failed=window.stable_failed + round(old.bad),
            )
        if _run(window.model_copy(update={"under_way": 0}), after, baseline, now, max_error_rate).odds:
            windows.append(window)
        elif (
            name not in CLIENTS_TOO
            and window.stable_failed > 1
            and window.failed > max_error_rate * window.requests
        ):
            windows += _faded(window, is_quiet=not new.bad)
    return windows


def _faded(window: Window, *, is_quiet: bool) -> list[Window]:
    """Of failures that both builds share. Once forgotten, each new run is a chance to blame one."""
    kept = min(1, _SHARED_FAILURES / window.failed) * (_FADING if is_quiet else 1)
    counts = ("requests", "failed", "stable_requests", "stable_failed")
    window = window.model_copy(update={name: int(kept * getattr(window, name)) for name in counts})
    return [window] if window.failed else []


def runs(evidence: Evidence, max_error_rate: float) -> Iterator[FailureRun]:
    old, new = shares(evidence.stable), shares(evidence.target)
    windows = {window.name: window for window in evidence.windows}
    # Hung requests are in no tally until they end, and may have been building up all along.
    old_hung, hung = evidence.stable.hung, evidence.target.hung
    if hung or (FAILED in windows and new[FAILED].total <= _FEW):
        so_far, baseline = new[FAILED] + Share(hung, hung), old[FAILED] + Share(old_hung, old_hung)
        may_be_shared = False
        if FAILED in windows:
            so_far += Share(0, windows[FAILED].under_way)
            latest = _run(windows[FAILED], evidence, baseline, so_far, 0)
            baseline = max(baseline, latest.old, key=lambda old: old.rate)
            may_be_shared = latest.may_be_shared and not hung
        yield replace(_judged(FAILED, so_far, baseline, max_error_rate, tries=1), may_be_shared=may_be_shared)
    # That the new build rejects what the old one was never asked says nothing.
    unheard_of = {kind.name for kind in evidence.target.kinds if not kind.failed and kind.name not in old}
    for name, window in windows.items():
        if name not in unheard_of and (name != TIMED_OUT or evidence.target.clients.timed_out):
            yield _run(window, evidence, old.get(name, _NONE), new.get(name, _NONE), max_error_rate)


def limit_beside(old: Share, max_error_rate: float) -> float:
    return max(max_error_rate, min(1.25 * old.rate, (1 + old.rate) / 2))


def _run(
    window: Window, evidence: Evidence, baseline: Share, so_far: Share, max_error_rate: float
) -> FailureRun:
    limit = max_error_rate
    new, meanwhile = (
        Share(window.failed, window.requests + window.under_way),
        Share(window.stable_failed, window.stable_requests),
    )
    # After the promotion the old build is sent only copies of the server's failures.
    are_copies = not evidence.stable.cursors
    if are_copies and window.name in REFUSALS:
        meanwhile = _NONE
    # What began to trouble the old pods at the same time is not the build's doing.
    old = meanwhile if meanwhile.likely_above(baseline.rate) and meanwhile.bad > 1 else baseline
    if window.name not in WAYS:
        limit = max(limit, _RARE_KIND if new.rate >= _MOSTLY and (old.total or new.rate == 1) else 1)
    if window.name not in (FAILED, SYNTHETIC, EMPTY, LATE) and meanwhile.total < min(new.total / 10, 20):
        # Clients cause these too, and with no old pod at work nothing shows whether they have changed.
        limit = max(limit, _NEARLY_ALL if window.name in WAYS or new.rate < 1 else 0)
    elif window.name in CLIENTS_TOO:
        old = Share(max(meanwhile.rate, baseline.rate) * meanwhile.total, meanwhile.total)
    is_careless = baseline.bad > 1 and baseline.rate > max_error_rate
    tries = 1 + max(0, so_far.bad - new.bad)
    if window.name not in WAYS and (old.rate > _RARE_KIND or is_careless):
        tries *= MAX_KINDS  # Equal builds stand close to such a limit, and every kind is one more chance.
    is_comparable = meanwhile.total >= (new.bad if are_copies else new.total) / 2
    may_wait = are_copies and window.reads < _PATIENCE
    errors = FEW_LOOKS if may_wait or meanwhile.bad else ONE_LOOK
    if are_copies and window.name == FAILED and new.rate < _LOW_RATE:
        is_comparable, errors = True, FAR_APART
    stands_out = new.likely_worse_than(meanwhile, errors)
    may_be_shared = meanwhile.total > 0 and is_comparable and not stands_out
    return replace(_judged(window.name, new, old, limit, tries), may_be_shared=may_be_shared)


def _judged(name: str, new: Share, old: Share, limit: float, tries: float) -> FailureRun:
    limit = limit_beside(old, limit)
    return FailureRun(name, new, old, limit, new.odds_above(limit) / tries)


def _since(then: Share, now: Share) -> Share:
    return Share(max(0, now.bad - then.bad), max(0, now.total - then.total))
