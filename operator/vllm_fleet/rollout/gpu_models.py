"""Holds a promoted revision while it has yet to pass `verify` on a GPU model that a pod has landed on."""

from vllm_fleet.api.checks import Check, Result
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity
from vllm_fleet.api.status import Phase
from vllm_fleet.rollout.due_checks import Verification, awaiting_verification
from vllm_fleet.rollout.evaluation import first, summary
from vllm_fleet.rollout.health import Health
from vllm_fleet.rollout.input import RevisionState
from vllm_fleet.rollout.state import RolloutState
from vllm_fleet.util.text import as_sentence


def verification_wait(state: RolloutState) -> Health | None:
    """Why a ready pod of the promoted revision has no traffic."""
    if not (withheld := [each for each in awaiting_verification(state) if not each.serves]):
        return None
    if state.promotion_pause:
        return Health.because(Phase.PAUSED, state.promotion_pause)
    message = f"Pod {withheld[0].name} is on another GPU model, and gets traffic once it is verified."
    return Health(Phase.PROGRESSING, Code.VERIFYING, message)


def passes_on_gpu_model(state: RolloutState, due: Verification, checks: list[Check]) -> bool:
    state.record(checks)
    pause = state.promotion_pause
    if error := first(checks, Result.ERROR):
        if pause is None:
            _pause(state, Code.CHECK_ERROR, f"It cannot yet be judged on another GPU model. {summary(error)}")
    elif doubt := first(checks, Result.INCONCLUSIVE):
        _pause(state, Code.VERIFICATION_INCONCLUSIVE, f"On another GPU model, {summary(doubt)}")
    elif checks:
        state.mark_verified(due.target.pods)
        state.update_promotion(doubted_gpu_model=None)
        if pause and pause.code == Code.VERIFICATION_FAILED:
            state.update_promotion(pause=None)
        return True
    return False


def note_untried_gpu_model(state: RolloutState, stable: RevisionState) -> None:
    """A second try that landed on another GPU model has not shown that the first node was at fault."""
    assert state.promotion
    verified = state.rollout.verified_gpu_models if state.rollout else None
    if not verified or state.promotion.pause or state.promotion.is_accepted:
        return
    for node in sorted(stable.suspected_nodes):
        if (model := state.observed.gpu_model_on(node)) and model not in verified:
            found = f"It failed on node {node}, and has passed on no other {model}, so it may fail on all."
            _pause(state, Code.VERIFICATION_FAILED, found)
            state.update_promotion(doubted_gpu_model=model)


def awaits_second_node(state: RolloutState, due: Verification, failed: Check, failure: Finding) -> bool:
    """Pauses after a first node's failure. Its pod has no clients, so the second try can wait for room."""
    if not failed.node or due.target.revision.suspected_nodes or due.target.pods[0].serves:
        return False
    _pause(state, Code.VERIFICATION_FAILED, f"{failure.message} No other node has room for a second try.")
    return True


def _pause(state: RolloutState, code: Code, found: str) -> None:
    fix = "Keep the build off those GPUs with spec.placement, or decide with `promote` or `abort`."
    pause = Finding(code=code, severity=Severity.WARNING, message=as_sentence(found), fix=fix)
    state.update_promotion(pause=pause, quiet_since=None)
