"""Deployments that are deleted, and those that a backup brings back. Their way back outlives them."""

from datetime import datetime, timedelta

from vllm_fleet.api.migration_status import Member, State
from vllm_fleet.migration.orders import has_had_an_order
from vllm_fleet.migration.redaction import concealed, restored
from vllm_fleet.migration.snapshot import DeploymentView
from vllm_fleet.migration.state import MOST_DEPLOYMENTS, MigrationState
from vllm_fleet.migration.tracking import changed, holds_the_change

# A backup tool may bring a migration back long before its deployments.
_RESTORE_TIME = timedelta(hours=1)


def recognize_the_restored(state: MigrationState) -> None:
    """A restored deployment has a new UID. A checkpoint's members have none."""
    for member in [each for each in state.members.values() if each.state.has_started]:
        view = state.view_of(member)
        if view is None or member.uid == view.deployment.metadata.uid:
            continue
        if not member.uid or _is_the_same(state, member, view):
            _take_back(state, member, view)
    for member in still_deleted(state):
        if (view := state.view_of(member)) and _is_the_same(state, member, view):
            _take_back(state, restored(member, view), view)


def set_aside_the_deleted(state: MigrationState) -> bool:
    """Returns whether one has a successor of the same name, which this plan has passed over as started."""
    uids = {key: view.deployment.metadata.uid for key, view in state.snapshot.deployments.items()}
    uids |= state.snapshot.unreadable
    gone = [member for member in state.members.values() if uids.get(member.key) != member.uid]
    if any(not member.uid for member in gone):
        created = datetime.fromisoformat(state.observed.migration.metadata.creation_timestamp)
        gone = [member for member in gone if member.uid or state.observed.now >= created + _RESTORE_TIME]
    for member in gone:
        del state.members[member.key]
    started = [member for member in gone if member.state.has_started]
    state.deleted += [concealed(member, state.snapshot) for member in started]
    return any(member.key in uids for member in started)


def still_deleted(state: MigrationState) -> list[Member]:
    """The latest that status has room for. A successor that has started has a way back of its own."""
    started = {key for key, member in state.members.items() if member.state.has_started}
    kept = [member for member in state.deleted if member.key not in started]
    return kept[max(len(kept) + len(state.members) - MOST_DEPLOYMENTS, 0) :]


def _is_the_same(state: MigrationState, member: Member, view: DeploymentView) -> bool:
    """Not a new one of that name. One that started out of turn got no order, but has both revisions."""
    has_both = {member.before.revision, member.after.revision} <= view.records.keys()
    return has_both or has_had_an_order(view.deployment, state.observed.migration)


def _take_back(state: MigrationState, member: Member, view: DeploymentView) -> None:
    was_sent_back = member.state in (State.RETURNING, State.RETURNED) and member.order is None
    if was_sent_back and state.spec.spec_changes == "Patch" and holds_the_change(view.deployment, member):
        member = changed(member, state=State.MOVED, message="", returned_at=None)  # The backup is older.
    state.put(changed(member, uid=view.deployment.metadata.uid))
    state.sort()
