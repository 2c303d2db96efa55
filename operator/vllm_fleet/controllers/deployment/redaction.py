"""Masks a deployment's own secrets wherever its status quotes a pod or the API server.

Events, log lines and a migration's messages are all made from status, so they follow.
"""

import base64
from collections.abc import Callable, Collection
from typing import Any

from vllm_fleet.api.status import Status
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, Invalid, KubeError
from vllm_fleet.clients.kube.resources import SECRETS
from vllm_fleet.controllers.records import Key
from vllm_fleet.manifests.references import secret_references
from vllm_fleet.manifests.revision import canonical
from vllm_fleet.rollout.input import RolloutInput
from vllm_fleet.util.redaction import MASK, Redactor, traceable

REREAD_SECONDS = 60.0
_PROSE_FIELDS = ("message", "evidence", "fix")

Reference = tuple[str, str | None]


class StatusRedactor:
    def __init__(self, kube: Kube, clock: Callable[[], float]) -> None:
        self._kube = kube
        self._clock = clock
        # Earlier values stay, because a running pod keeps the one that it started with.
        self._values: dict[Key, set[str]] = {}
        self._fresh_until: dict[tuple[Key, Reference], float] = {}

    async def applied_to(self, status: Status, world: RolloutInput) -> Status:
        if status == world.status:
            return status
        owner, spec = world.deployment.metadata, world.spec
        key = (owner.namespace, owner.name)
        inputs = [canonical(spec), *(state.resolved.revision.content for state in world.revisions.values())]
        for reference in set(secret_references(inputs)):
            await self._read(key, reference)
        # A variable may repeat a name that messages cannot do without.
        digests = (each.digest or "" for each in (status.stable, status.target) if each)
        pools = (pool.name for pool in status.pools)
        public = " ".join((*key, spec.image, spec.model.name, *digests, *pools, MASK))
        found = Redactor(*inputs, strict=True).secrets | self._values.get(key, set())
        secrets = {each for each in traceable(found, strict=True) if each not in public}
        if not secrets:
            return status
        plain = status.manifest()
        shown = masked(plain, secrets)
        return status if shown == plain else Status.model_validate(shown)

    def forget(self, key: Key) -> None:
        if self._values.pop(key, None) is not None:
            self._fresh_until = {read: time for read, time in self._fresh_until.items() if read[0] != key}

    async def _read(self, key: Key, reference: Reference) -> None:
        if self._clock() < self._fresh_until.get((key, reference), 0):
            return
        (name, wanted), secret = reference, None
        try:
            secret = await self._kube.get(SECRETS, name, key[0])
        except (Forbidden, Invalid):
            pass
        except KubeError:  # Secrets alone fail while a key service is down, and a rollback must not wait.
            if (key, reference) not in self._fresh_until:
                raise
        data = (secret or {}).get("data") or {}
        values = [base64.b64decode(text) for field, text in data.items() if wanted in (None, field)]
        if values:  # One that is missing may appear at any moment.
            self._values.setdefault(key, set()).update(each.decode(errors="replace") for each in values)
            self._fresh_until[key, reference] = self._clock() + REREAD_SECONDS


def masked(status: Any, secrets: Collection[str], field: str = "") -> Any:
    """Only prose changes, since the operator reads the other fields back."""
    if isinstance(status, dict):
        return {key: masked(item, secrets, key) for key, item in status.items()}
    if isinstance(status, list):
        return [masked(item, secrets, field) for item in status]
    if isinstance(status, str) and field in _PROSE_FIELDS:
        for secret in sorted(secrets, key=lambda each: (-len(each), each)):
            status = status.replace(secret, MASK)
    return status
