"""The timeline and the old-versus-new bars. Lengths are percentages, so text keeps its size on any screen."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.migration_status import Member, State
from vllm_fleet.cli.reports.page import ABSENT
from vllm_fleet.cli.reports.record.blocks import Badge, Figures, Timeline, lapse, moment
from vllm_fleet.cli.reports.record.markup import Html, tag, text, tone
from vllm_fleet.cli.reports.record.quantities import old_and_new
from vllm_fleet.cli.terminal import printable
from vllm_fleet.migration.snapshot import named
from vllm_fleet.rollout.comparisons.outputs import OUTPUTS
from vllm_fleet.util.text import change

_THINNEST = 0.6
_GRID = (0, 25, 50, 75, 100)


def timeline(plot: Timeline) -> Html:
    rows = []
    for wave, members in groupby(plot.members, key=lambda member: member.wave):
        rows += [tag("div.wave", f"Wave {wave}"), *(_lane(member, plot) for member in members)]
    form = "%H:%M:%S" if (plot.end - plot.start).days < 1 else "%b %d %H:%M"
    ticks = [plot.start + (plot.end - plot.start) * share for share in (0, 0.5, 1)]
    axis = tag("div.axis", *(tag("span", f"{tick.astimezone(UTC):{form}}") for tick in ticks))
    return tag("div.timeline", *rows, tag("div.lane", tag("span.note", "UTC"), axis))


def figures(plot: Figures) -> Html:
    """Passes with nothing to draw, such as no restart on either side, share one line."""
    quiet = [c for c in plot.checks if c.result is Result.PASS and not any(old_and_new(c) or ())]
    made = [check for check in plot.checks if check.result is not Result.SKIPPED]
    drawn = [_pair(check) for check in made if check not in quiet]
    remarks = [tag("p.remark", text(f"{c.name}: {c.message}")) for c in made if _needs_words(c)]
    remarks += [
        tag("p.remark", text(f"{c.name} was not checked. {c.message}")) for c in plot.checks if c not in made
    ]
    passed = "; ".join(f"{c.name} ({c.stable or ABSENT} → {c.target})" if c.target else c.name for c in quiet)
    also = [tag("p.note", text(f"{'Also passed' if drawn else 'Passed'}: {passed}."))] if quiet else []
    return tag("div", tag("div.figures", *drawn), *remarks, *also)


def _needs_words(check: Check) -> bool:
    return bool(check.message) and check.result is not Result.PASS


def _lane(member: Member, plot: Timeline) -> Html:
    grid = [tag("line", x1=f"{x}%", x2=f"{x}%", y1=0, y2="100%") for x in _GRID]
    end = member.finished_at or member.returned_at or plot.end
    took = lapse(member.started_at, end) if member.started_at else ""
    label = f"{member.state}, {took}" if took else member.state
    chart = tag("svg", *grid, *_marks(member, end, plot), role="img", aria_label=label)
    outcome = tag("span.outcome", text(Badge(member.state)), tag("span.note", took))
    return tag("div.lane", tag("span.who", printable(named(member.key))), chart, outcome)


def _marks(member: Member, end: datetime, plot: Timeline) -> Iterator[Html]:
    def position(time: datetime) -> float:
        return 100 * (time - plot.start).total_seconds() / ((plot.end - plot.start).total_seconds() or 1)

    if member.started_at:
        left = min(position(member.started_at), 100 - _THINNEST)
        width = max(position(end) - left, _THINNEST)
        hint = tag("title", f"{moment(member.started_at)} to {moment(end)}")
        style = tone(State.ROLLED_BACK if member.failure else member.state)
        yield tag(f"rect.{style}", hint, x=f"{left:.2f}%", width=f"{width:.2f}%", y=6, height=16, rx=4)
    if member.returned_at:
        hint = tag("title", f"Returned at {moment(member.returned_at)}")
        yield tag("circle.warn", hint, cx=f"{position(member.returned_at):.2f}%", cy=14, r=6)


def _bar(side: str, label: str, figure: str | None, share: float | None) -> Html:
    width = 0 if share is None else max(100 * share, _THINNEST)
    value = tag("div.value", tag("span.note", label), tag("span", printable(figure or ABSENT)))
    bar = tag(f"rect.{side}", width=f"{width:.1f}%", height=7, rx=3)
    return tag("div", value, tag("svg", bar, aria_hidden="true"))


def _pair(check: Check) -> Html:
    amounts = old_and_new(check)
    if check.result is not Result.PASS:
        verdict = text(Badge(check.result))
    else:
        verdict = tag("span.note", change(amounts[1] / amounts[0]) if amounts and amounts[0] else "")
    shares = [amount / max(amounts) for amount in amounts] if amounts and any(amounts) else [None, None]
    # That check's figures are distances: the old build from itself, and the new one from the old.
    labels = ("old to old", "old to new") if check.name == OUTPUTS else ("old", "new")
    bars = map(_bar, ("old", "new"), labels, (check.stable, check.target), shares)
    return tag("figure", tag("figcaption", tag("span", printable(check.name)), verdict), *bars)
