"""A rollout as `vllm-fleet status --watch` shows it, under a count of the clients' requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from e2e.demo.narration import console, expect, say
from e2e.framework.deployment import Deployment, is_ready
from e2e.framework.load import Counts, Load
from e2e.lab import wait_for
from e2e.lab.nodes import POOL_LABEL
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.names import REVISION_LABEL, TRAFFIC_LABEL
from vllm_fleet.cli.status.rollout import ReplicaEntry, StatusReport, status_report
from vllm_fleet.cli.status.rollout_view import status_line, status_view

_TIMEOUT_SECONDS = 180


@dataclass(frozen=True)
class Frame:
    report: StatusReport
    counts: Counts

    @property
    def tally(self) -> str:
        return f"{self.counts.lost} lost of {self.counts.sent:,} requests"

    def __rich__(self) -> RenderableType:
        # The tally leads, because a short terminal crops the bottom.
        tally = Text(self.tally, "bold red" if self.counts.lost else "bold green")
        tally.append(f", {self.counts.in_flight} streaming now\n", "not bold default")
        return Padding(Group(tally, status_view(self.report)), (1, 0, 0, 2), expand=False)


def follow(chat: Deployment, load: Load, until: Callable[[StatusReport], object]) -> StatusReport:
    """Shows each change, and returns the first up-to-date report that satisfies `until`."""
    with _live_view() if console.is_interactive else _log() as draw:

        def last_frame() -> Frame | None:
            frame = Frame(_report(chat), load.counts)
            draw(frame)
            expect_no_loss(frame.counts)
            return frame if not frame.report.awaiting and until(frame.report) else None

        frame = wait_for("the rollout to get on", last_frame, _TIMEOUT_SECONDS)
    console.print(frame)
    console.print()
    return frame.report


def expect_no_loss(counts: Counts) -> None:
    expect(counts.lost == 0, f"no lost request, but there were {dict(counts.causes)}")


@contextmanager
def _live_view() -> Iterator[Callable[[Frame], None]]:
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda frame: live.update(frame, refresh=True)


@contextmanager
def _log() -> Iterator[Callable[[Frame], None]]:
    last = ""

    def draw(frame: Frame) -> None:
        nonlocal last
        if (line := status_line(frame.report)) != last:
            console.print(f"  {frame.tally} | {line}", soft_wrap=True)
        last = line

    say("")
    yield draw


def _report(chat: Deployment) -> StatusReport:
    deployment = VLLMDeployment.model_validate(chat.get())
    nodes = (node["metadata"] for node in chat.lab.api.list("Node"))
    pools = {node["name"]: node["labels"][POOL_LABEL] for node in nodes}
    replicas = []
    for pod in chat.children("Pod"):
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        replica = ReplicaEntry(
            name=metadata["name"],
            revision=metadata["labels"][REVISION_LABEL],
            node=node,
            pool=pools.get(node),
            traffic="draining" if "deletionTimestamp" in metadata else metadata["labels"][TRAFFIC_LABEL],
            ready=is_ready(pod),
        )
        replicas.append(replica)
    return status_report(deployment, replicas)
