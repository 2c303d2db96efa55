"""Each deployment's line in a plan: its state, why, and the next action."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import date

from pydantic import Field

from vllm_fleet.api.base import Model
from vllm_fleet.api.codes import Code
from vllm_fleet.api.deployment import Pin
from vllm_fleet.api.findings import Finding, warning
from vllm_fleet.api.migration import ImageMove
from vllm_fleet.api.migration_status import Member, MemberRevision, State
from vllm_fleet.manifests.resolved_revision import facts_of
from vllm_fleet.migration.plan import ImageLookups, Item, plan, serving_revision
from vllm_fleet.migration.runbook.hardware import pin_command, proposed_pin
from vllm_fleet.migration.runbook.proposal import Proposal, is_there
from vllm_fleet.migration.runbook.routes import Targets
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.util.text import some


class PlanEntry(Model):
    namespace: str
    name: str
    state: State
    code: str | None = None
    message: str = ""
    next_action: str = ""
    command: str | None = None
    """What carries the next action out."""
    wave: int | None = None
    """None if the migration leaves it out."""
    before: MemberRevision
    after: MemberRevision | None = None
    proposed_pin: Pin | None = None
    warnings: list[Finding] = Field(default=[])


def started_entry(member: Member) -> PlanEntry:
    fields = {
        name: getattr(member, name) for name in PlanEntry.model_fields.keys() & Member.model_fields.keys()
    }
    return PlanEntry(**fields)


def member_entry(item: Item, proposal: Proposal, snapshot: ClusterSnapshot, today: date) -> PlanEntry:
    key, cause = item.view.key, item.assessment.cause
    warnings = [each for each in item.assessment.warnings if each.code != Code.NO_WAY_BACK]
    entry = started_entry(item.member).model_copy(
        update={"warnings": [*_downgrade(item, snapshot), *warnings]}
    )
    route, amendment = proposal.routes.get(key), proposal.amendments.get(key)
    causes = [cause] if cause else []
    if item.member.state is State.IMPOSSIBLE:
        return _impossible(_because(entry, causes), item.view, proposal, snapshot, today)
    if item.member.state is State.PINNED:
        return _because(entry, causes)
    if amendment:
        fix = f"Review its override, which {' and '.join(amendment.steps)}."
        causes.insert(0, Finding(code=Code.OVERRIDE_PROPOSED, message="", fix=fix))
    if route and route.copy:
        message = "Its mirror lacks the new image."
        causes.insert(0, Finding(code=Code.NOT_ON_MIRROR, message=message, fix="Copy it there."))
        entry = entry.model_copy(update={"command": route.copy})
    if amendment or entry.command:
        entry = entry.model_copy(update={"state": State.NEEDS_CHANGE})
    return _because(entry, causes)


def non_member_entry(
    view: DeploymentView, proposal: Proposal, targets: Targets, snapshot: ClusterSnapshot, today: date
) -> PlanEntry:
    """For one that `plan --to` selects, and that the proposed migration does not concern."""
    (namespace, name), route = view.key, proposal.routes.get(view.key)
    entry = PlanEntry(
        namespace=namespace, name=name, state=State.READY, before=serving_revision(view, snapshot)
    )
    if route and is_there(view, route):
        phase = view.deployment.status.phase
        remark = "" if view.stable else f" It does not serve yet ({phase or 'no status'})."
        return entry.model_copy(update={"code": "OnTarget", "message": f"Already on the new image.{remark}"})
    entry = entry.model_copy(update={"state": State.NEEDS_CHANGE})
    if route is None:
        return _because(
            entry, [Finding(code=Code.INVALID_IMAGE, message="spec.image is no image.", fix="Mend it.")]
        )
    context = _on_the_target(view, proposal, targets, snapshot)
    if context and context.member.state.is_skipped:
        return member_entry(context, proposal, snapshot, today).model_copy(
            update={"wave": None, "after": None}
        )
    custom = Finding(
        code=Code.CUSTOM_IMAGE,
        message=f"{route.source} is a custom image, and has no rebuilt one.",
        fix="Rebuild it on the new image, test that with `vllm-fleet check --deep NEW`,"
        f" and plan again with --image {shlex.quote(f'{route.source}=NEW')}.",
    )
    return _because(entry, [custom])


def _on_the_target(
    view: DeploymentView, proposal: Proposal, targets: Targets, snapshot: ClusterSnapshot
) -> Item | None:
    """A rebuilt image would run on no GPU that its base does not, so nobody should rebuild it in vain."""
    image = targets.main.image
    spec = proposal.spec.model_copy(update={"images": [ImageMove(source="*", to=image)]})
    lookups: ImageLookups = {view.key: {image: targets.main.lookup}}
    return next(plan(spec, snapshot, lookups, started=snapshot.deployments.keys() - {view.key}), None)


def _because(entry: PlanEntry, causes: Sequence[Finding]) -> PlanEntry:
    return entry.model_copy(
        update={
            "code": causes[0].code if causes else None,
            "message": " ".join(filter(None, (cause.message for cause in causes))),
            "next_action": " ".join(cause.fix for cause in causes),
        }
    )


def _impossible(
    entry: PlanEntry, view: DeploymentView, proposal: Proposal, snapshot: ClusterSnapshot, today: date
) -> PlanEntry:
    classes = filter(None, (snapshot.fleet.class_of(pod.node) for pod in view.pods))
    models = sorted({each.facts.gpu_model or each.facts.product or each.pool.name for each in classes})
    pin = proposed_pin(proposal.spec.owner, today, some(models or entry.before.pools) or "its nodes")
    mapping = shlex.quote(f"{next(iter(entry.before.pools), 'OLD')}=NEW")
    how = f"with --pool {mapping}" if proposal.routes else "under spec.pools"
    action = f"Pin it, or move it to other cards {how}."
    return entry.model_copy(
        update={"next_action": action, "proposed_pin": pin, "command": pin_command(view.key, pin)}
    )


def _downgrade(item: Item, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    stable, target = item.view.stable, item.assessment.target
    old = facts_of(stable, snapshot.policy).main.vllm if stable else None
    new = target.requirements.image.main.vllm if target else None
    if old and new and new < old:
        yield warning(
            Code.DOWNGRADE,
            f"It serves vLLM {old}, and the new image has {new}.",
            "If that is not meant, leave it out by its labels.",
        )
