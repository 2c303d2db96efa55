"""What of a migration's status must outlive it. Backup tools restore a resource without its status."""

import base64
import zlib
from contextlib import suppress

from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.migration_status import Member, MigrationStatus
from vllm_fleet.manifests.metadata import fingerprint
from vllm_fleet.manifests.revision import CHECKPOINT_ANNOTATION

# An object's annotations hold 256 KiB in all, and the object 1.5 MB.
_LONGEST = 128 * 1024
_LONGEST_STATUS = 2 * 1024 * 1024
_LASTING = {"course", "pause", "last_command", "kubernetes_version", "started_at", "finished_at"}
_OUTCOME = {"phase", "message", "conditions"}


def checkpoint_of(migration: CUDAMigration, status: MigrationStatus) -> str | None:
    """Those that have started, and the way back for each. Compressed, since there may be hundreds."""
    started, deleted = _ways_back(status.deployments), _ways_back(status.deleted)
    if not (started or deleted or status.last_command):
        return None
    pools = [pool.model_copy(update={"message": ""}) for pool in status.old_pools]
    lists = {"deployments": started, "deleted": deleted, "old_pools": pools}
    kept = status.model_copy(update=lists).model_dump_json(
        by_alias=True,
        exclude_defaults=True,
        include={*lists, *_LASTING, *(_OUTCOME if status.finished_at else ())},
    )
    text = f"{_stamp(migration)}:{base64.b64encode(zlib.compress(kept.encode())).decode()}"
    return text if len(text) <= _LONGEST else None


def with_restored_status(migration: CUDAMigration) -> CUDAMigration:
    stamp, _, text = migration.metadata.annotations.get(CHECKPOINT_ANNOTATION, "").partition(":")
    if migration.status.phase is None and stamp == _stamp(migration):
        with suppress(ValueError, zlib.error):
            kept = zlib.decompressobj().decompress(base64.b64decode(text), _LONGEST_STATUS)
            return migration.model_copy(update={"status": MigrationStatus.model_validate_json(kept)})
    return migration


def _ways_back(members: list[Member]) -> list[Member]:
    started = (member for member in members if member.state.has_started)
    return [member.model_copy(update={"uid": "", "message": "", "checks": []}) for member in started]


def _stamp(migration: CUDAMigration) -> str:
    """A manifest that was saved and made into another migration starts afresh."""
    return fingerprint(
        [migration.metadata.name, migration.spec.model_dump(mode="json", exclude_defaults=True)]
    )
