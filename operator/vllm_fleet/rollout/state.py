"""A rollout's memory during one decision: read from status, changed by transitions, and written back."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from vllm_fleet.api.base import seconds
from vllm_fleet.api.checks import Check
from vllm_fleet.api.codes import Code
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.rollout import DEFAULT_STEPS, Step, Verify
from vllm_fleet.api.status import HistoryEntry, Outcome, Promotion, RolloutStatus, StepClock
from vllm_fleet.api.steering import standing_promotions
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.rollout.allocation.gpus import ActiveRevisions, obstacle_to_return
from vllm_fleet.rollout.allocation.limits import Limits
from vllm_fleet.rollout.analysis import after_promotion, against_earlier, next_step, without_target
from vllm_fleet.rollout.compatibility import pools_in_use
from vllm_fleet.rollout.input import RevisionState, RolloutInput
from vllm_fleet.rollout.nodes.exclusions import learn
from vllm_fleet.rollout.traffic.target_port import proxy_bypass

HISTORY_LENGTH = 10
VERIFICATION_PAUSES = (Code.VERIFICATION_INCONCLUSIVE, Code.VERIFICATION_FAILED)
_WITHDRAWING_PAUSES = (Code.PROGRESS_DEADLINE_EXCEEDED, Code.VERIFICATION_FAILED)


class RolloutState:
    def __init__(self, observed: RolloutInput) -> None:
        status = observed.status
        self.observed = observed
        self.spec = observed.spec
        self.now = observed.now
        self.rollout: RolloutStatus | None = status.rollout
        self.promotion = status.promotion
        self.history = list(status.history)
        self.rollbacks = dict(status.rollbacks or {})
        self.learned = learn(observed)
        self.last_command = status.last_command
        self.returning_to = status.returning_to
        self.held_by = status.held_by
        self.moved = False
        """Whether the step has changed in this decision, which makes the observed check results stale."""
        self.check_error: str | None = None
        """Why the step cannot be judged at the moment."""
        self.stable, self.target = observed.stable, observed.target
        self.previous = observed.revisions.get(status.previous.revision) if status.previous else None
        if self.rollout and self.rollout.finished_at is None and self.target is None:
            self.rollout = None
        if self.stable is None and self.target is None:
            self.stable = self._whatever_serves()
            if self.stable and not self.history:  # `undo` finds its target by the promotions.
                self.history = [self._entry(self.stable, Outcome.PROMOTED)]
        is_overdue = self.previous and observed.now >= self.previous_expiry + self._time_for_last_look
        if is_overdue and not self.promotion_pause:
            self.previous = None
        if self.rollout and observed.spec.rollout.steps is None:
            self._upgrade_default_steps()

    def _upgrade_default_steps(self) -> None:
        """Release 42889e9 had no shadow step, so a rollout that it began counts its steps without one."""
        rollout, released = self.current, _RELEASED_STEP_HASHES
        is_released = rollout.steps == len(released) and rollout.step_hashes == released[: rollout.step + 1]
        if is_released and rollout.step > 0:
            step = rollout.step + 1
            self.update(step=step, steps=len(DEFAULT_STEPS), step_hashes=_hashes(DEFAULT_STEPS)[: step + 1])

    def _whatever_serves(self) -> RevisionState | None:
        """Status is lost in a restore from a backup, and comes after the pods of orphans."""
        serving = [revision for revision in self.observed.revisions.values() if revision.serving]
        return max(serving, key=lambda revision: len(revision.serving), default=None)

    @property
    def current(self) -> RolloutStatus:
        assert self.rollout
        return self.rollout

    @property
    def failure(self) -> Finding | None:
        return self.rollout.failure if self.rollout else None

    @property
    def steps(self) -> tuple[Step, ...]:
        """The first install has none."""
        return self.spec.rollout.plan if self.stable else ()

    @property
    def step(self) -> Step | None:
        """None during the final move to 100 %."""
        return self.steps[self.current.step] if self.current.step < len(self.steps) else None

    @property
    def past_verify(self) -> Verify | None:
        """The last such step before the current one."""
        return next((step.verify for step in self.steps[: self.current.step][::-1] if step.verify), None)

    @property
    def is_verify_step(self) -> bool:
        return bool(self.target and self.step and self.step.verify)

    @property
    def compared(self) -> tuple[RevisionState, RevisionState] | None:
        """The old and the new revision until keepPrevious ends, unless a person has skipped the checks."""
        old, new = (self.stable, self.target) if self.target else (self.previous, self.stable)
        is_judged = not self.current.skip_steps if self.target else self.promotion
        return (old, new) if old and new and is_judged else None

    @property
    def unverified(self) -> list[Replica]:
        """The new replicas on GPU models that the verify step did not meet, where other kernels run."""
        observed, rollout = self.observed, self.rollout
        if not (rollout and rollout.verified_gpu_models and self.compared) or self.is_verify_step:
            return []
        _, new = self.compared
        is_accepted = self.target is None and self.promotion and self.promotion.is_accepted
        if new.hash != rollout.revision or self.past_verify is None or is_accepted:
            return []
        placed = (each for each in new.replicas if each.is_scheduled and not observed.is_lost(each.leader))
        return [each for each in placed if observed.gpu_model(each.leader) not in rollout.verified_gpu_models]

    @property
    def withheld(self) -> frozenset[str]:
        """The replicas that may not start to serve. A doubt outlasts the next rollout's start."""
        doubted = self.promotion.doubted_gpu_model if self.promotion and self.promotion_pause else None
        stable = self.stable.replicas if self.stable else ()
        on_it = (each for each in stable if each.nodes and self.observed.gpu_model(each.leader) == doubted)
        return frozenset(each.name for each in (*self.unverified, *on_it) if not each.serves)

    @property
    def is_stable_whole(self) -> bool:
        """Whether no old replica has made way for a new one."""
        return self.stable is not None and (self.stable.scale or 0) >= self.spec.replicas

    @property
    def is_suspended(self) -> bool:
        """Whether the target's pods make way for the old ones, as in a rollback, though nothing blames it."""
        pause = self.current.pause
        withdraws = pause is not None and pause.code in _WITHDRAWING_PAUSES
        return self.current.suspect is not None or (withdraws and not self.replaces_broken_build)

    @property
    def previous_expiry(self) -> datetime:
        promotions = [entry.finished_at for entry in self.history if entry.outcome == Outcome.PROMOTED]
        since = promotions[-1] if promotions else self.now
        return since + timedelta(seconds=seconds(self.spec.rollout.keep_previous) if promotions else 0)

    @property
    def _time_for_last_look(self) -> timedelta:
        """An operator that was down at the expiry first reads what happened meanwhile, unless that is old."""
        is_judged = self.promotion is not None and self.target is None
        return timedelta(seconds=seconds(self.spec.rollout.keep_previous) if is_judged else 0)

    @property
    def promotion_pause(self) -> Finding | None:
        return self.promotion.pause if self.promotion and self.previous else None

    @property
    def promotion_pause_end(self) -> datetime | None:
        quiet_since = self.promotion.quiet_since if self.promotion else None
        return (
            quiet_since + timedelta(seconds=seconds(self.spec.rollout.keep_previous)) if quiet_since else None
        )

    def update_promotion(self, **changes: Any) -> None:
        assert self.promotion
        self.promotion = self.promotion.model_copy(update=changes)

    def release_previous(self) -> None:
        if self.now >= self.previous_expiry and not self.promotion_pause:
            self.previous = None

    @property
    def step_seconds(self) -> float:
        clock = self.current.step_clock
        return clock.seconds + (
            (self.now - clock.running_since).total_seconds() if clock.running_since else 0
        )

    @property
    def evidence(self) -> Evidence | None:
        """About the target or, with none, about the stable revision since its promotion."""
        if self.target:
            return self.current.evidence
        return self.promotion.evidence if self.promotion and self.previous else None

    @property
    def judged_since(self) -> datetime | None:
        if self.target:
            return self.current.step_started_at
        return self.promotion.since if self.promotion else None

    @property
    def judged_rollout_start(self) -> datetime:
        if self.target:
            return self.current.started_at or self.now
        promotions = [entry.started_at for entry in self.history if entry.outcome == Outcome.PROMOTED]
        return promotions[-1] if promotions else self.now

    @property
    def replaces_broken_build(self) -> bool:
        return bool(self.current.stable_is_failing) or any(check.is_cure for check in self.current.checks)

    @property
    def previous_is_broken(self) -> bool:
        return self.promotion is not None and bool(self.promotion.previous_is_broken)

    def obstacle_to_return(self, earlier: RevisionState, *, from_failure: bool = False) -> Finding | None:
        """A failed build gives way as in any rollback: to as many pods as it runs, and one may stop first."""
        leaving, spec = self.target if earlier is self.stable else self.stable, self.spec
        assert leaving
        if from_failure:
            unavailable = max(spec.replicas - Limits.of(spec).floor, 1)
            rollout = spec.rollout.model_copy(update={"max_unavailable": unavailable})
            running = sum(each.is_scheduled and not each.leader.crash_loops for each in leaving.replicas)
            replicas = min(spec.replicas, max(running, 1))
            spec = spec.model_copy(update={"replicas": replicas, "rollout": rollout})
        active = ActiveRevisions(self.observed.revisions.values(), leaving, earlier)
        bypass = proxy_bypass(self.observed, earlier)
        return bypass or obstacle_to_return(spec, active, self.observed.capacity())

    def update(self, **changes: Any) -> None:
        self.rollout = self.current.model_copy(update=changes)

    def record(self, checks: Iterable[Check]) -> None:
        if self.rollout is None or not (
            self.target or (self.stable and self.stable.hash == self.rollout.revision)
        ):
            return  # The spec has moved on since the promotion, and the rollout's record with it.
        latest = {check.name: check for check in (*self.current.checks, *checks)}
        self.update(checks=list(latest.values()))

    def mark_verified(self, pods: Iterable[PodInfo]) -> None:
        models = {*(self.current.verified_gpu_models or ()), *map(self.observed.gpu_model, pods)}
        self.update(verified_gpu_models=sorted(models) or None)

    def run_clock(self, running: bool) -> None:
        if running != (self.current.step_clock.running_since is not None):
            since = self.now if running else None
            self.update(step_clock=StepClock(seconds=self.step_seconds, running_since=since))

    def start(self, revision: RevisionState, *, skip_steps: bool) -> None:
        self.abandon()
        self.target, self.held_by = revision, None
        if revision is self.previous:
            self.previous = None
        self.rollout = RolloutStatus(revision=revision.hash, started_at=self.now, warmed_up=skip_steps)
        if skip_steps:
            self.skip_steps()
        else:
            self.go_to(0)

    def skip_steps(self) -> None:
        self.update(skip_steps=True)
        self.go_to(len(self.steps))

    def go_to(self, step: int) -> None:
        self.moved = True
        self.update(
            step=step,
            steps=len(self.steps),
            step_hashes=_hashes(self.steps)[: step + 1],
            step_started_at=self.now,
            step_clock=StepClock(),
            pause=None,
            suspect=None,
        )
        if evidence := self.current.evidence:
            self.update(evidence=next_step(evidence))

    def forget_new_pods(self) -> None:
        if evidence := self.current.evidence:
            self.update(evidence=without_target(evidence))

    def test_again(self, step: int | None = None) -> None:
        """What the new pods have done so far says nothing about the build."""
        if self.target:
            pause = self.current.pause
            self.forget_new_pods()
            self.go_to(self.current.step if step is None or self.current.skip_steps else step)
            self.update(pause=pause)
        elif self.promotion:
            self.update_promotion(evidence=without_target(self.promotion.evidence), since=self.now)

    def follow_edited_steps(self) -> None:
        """Goes back to the first edited step that it has reached. The final move is not undone."""
        rollout, hashes = self.current, _hashes(self.steps)
        if rollout.step >= rollout.steps:
            self.update(step=len(hashes), steps=len(hashes))
            return
        edited = (i for i, seen in enumerate(rollout.step_hashes) if hashes[i : i + 1] != [seen])
        if (first := next(edited, None)) is not None:
            self.go_to(first)
        self.update(steps=len(hashes))

    def abandon(self) -> None:
        """The spec has moved on."""
        if self.target:
            self._finish(self.target, Outcome.SUPERSEDED)
            if self.promotion and self.promotion.pause:  # If this was a return, the way back stays open.
                self.previous = self.previous or self.target
        self.target = self.rollout = None

    def promote(self) -> None:
        assert self.target
        evidence = None if self.current.skip_steps else self.current.evidence
        started_at = self.judged_rollout_start
        self._finish(self.target, Outcome.PROMOTED)
        previous_is_broken = self.replaces_broken_build
        if evidence and self.promotion and self.promotion_pause and not self.previous_is_broken:
            # The stable revision is in doubt, so being as good as it is proves nothing.
            evidence, previous_is_broken = against_earlier(self.promotion.evidence, evidence), False
        elif evidence or not (self.promotion and self.promotion.pause):
            self.previous = self.stable  # Not one in doubt, since a return to the previous one is not judged.
        self.stable, self.target, self.promotion = self.target, None, None
        self.release_previous()
        if evidence:
            port, rollout_seconds = self.observed.target_port, (self.now - started_at).total_seconds()
            self.promotion = Promotion(
                evidence=after_promotion(evidence, rollout_seconds if port.wanted != port.in_force else None),
                since=self.now,
                previous_is_broken=previous_is_broken or None,
            )

    def roll_back(self, cause: Finding) -> None:
        """From the target to the stable revision or, just after a promotion, to the previous one."""
        failed = self.target or self.stable
        assert failed
        if self.target is None:
            self._return_to(self.previous)
            self.rollout = self.rollout or RolloutStatus(revision=failed.hash)
        self.target = None
        self._finish(failed, Outcome.ROLLED_BACK, cause)

    def start_over(self, cause: Finding) -> None:
        """Just after a promotion: the warm pods serve again, and the build gets a new rollout."""
        promoted = self.stable
        assert promoted
        self._return_to(self.previous)
        self.history = _bounded([*self.history, self._entry(promoted, Outcome.SUPERSEDED, cause)])
        self.start(promoted, skip_steps=False)
        self.update(warmed_up=True)

    def fall_back(self, revision: RevisionState, failed: RevisionState, cause: Finding) -> None:
        """To any recorded revision. The one that served goes on serving until that one's pods are ready."""
        self.held_by = None
        if self.target is not failed:
            self.abandon()
        if not (self.rollout and self.rollout.revision == failed.hash):
            self.rollout = RolloutStatus(revision=failed.hash)
        if revision is not self.stable:
            self._return_to(revision)
        self.target = None
        self._finish(failed, Outcome.ROLLED_BACK, cause)

    def _return_to(self, earlier: RevisionState | None) -> None:
        self.stable, self.previous, self.promotion = earlier, None, None

    def _finish(self, revision: RevisionState, outcome: Outcome, cause: Finding | None = None) -> None:
        self.moved = True
        self.history = _bounded([*self.history, self._entry(revision, outcome, cause)])
        if cause:
            self.rollbacks[cause.code] = self.rollbacks.get(cause.code, 0) + 1
        self.update(finished_at=self.now, failure=cause, step_clock=StepClock())
        self.update(pause=None, suspect=None, evidence=None, achieved_weight=None)

    def _entry(self, revision: RevisionState, outcome: Outcome, cause: Finding | None = None) -> HistoryEntry:
        now, record = self.now, revision.resolved.revision
        return HistoryEntry(
            revision=revision.hash,
            image=record.inputs.image,
            digest=record.digest,
            pools=pools_in_use(revision, self.observed.fleet),
            outcome=outcome,
            message=cause.message if cause else None,
            started_at=(self.rollout.started_at if self.rollout else None) or now,
            finished_at=now,
        )


def _hashes(steps: Iterable[Step]) -> list[str]:
    return [fingerprint(step.model_dump(mode="json", exclude_defaults=True), 6) for step in steps]


_RELEASED_STEP_HASHES = _hashes(step for step in DEFAULT_STEPS if not step.shadow)


def _bounded(history: list[HistoryEntry]) -> list[HistoryEntry]:
    """A run of failures must not push out the last two promotions, which `undo` needs."""
    if len(history) <= HISTORY_LENGTH:
        return history
    needed = standing_promotions(history)[-2:]
    oldest = next(entry for entry in history if entry not in needed)
    return [entry for entry in history if entry is not oldest]
