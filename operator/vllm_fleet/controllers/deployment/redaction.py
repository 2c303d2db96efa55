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
from vllm_fleet.manifests.references import secret_references
from vllm_fleet.manifests.revision import canonical
from vllm_fleet.rollout.input import RolloutInput
from vllm_fleet.util.redaction import MASK, Strictness, secrets_in, traceable

REREAD_SECONDS = 60.0
_PROSE_FIELDS = ("message", "evidence", "fix")

Reference = tuple[str, str | None]


class StatusRedactor:
    """Of one deployment."""

    def __init__(self, kube: Kube, clock: Callable[[], float]) -> None:
        self._kube = kube
        self._clock = clock
        # Earlier values stay, because a running pod keeps the one that it started with.
        self._values: set[str] = set()
        self._fresh_until: dict[Reference, float] = {}

    async def applied_to(self, status: Status, observed: RolloutInput) -> Status:
        if status == observed.status:
            return status
        owner, spec = observed.deployment.metadata, observed.spec
        inputs = [
            canonical(spec),
            *(state.resolved.revision.content for state in observed.revisions.values()),
        ]
        for reference in set(secret_references(inputs)):
            await self._read(owner.namespace, reference)
        # A variable may repeat a name that messages cannot do without.
        digests = (each.digest or "" for each in (status.stable, status.target) if each)
        pools = (pool.name for pool in status.pools)
        public = " ".join((owner.namespace, owner.name, spec.image, spec.model.name, *digests, *pools, MASK))
        found = secrets_in(*inputs, strictness=Strictness.STATUS) | self._values
        secrets = {each for each in traceable(found, Strictness.STATUS) if each not in public}
        if not secrets:
            return status
        plain = status.manifest()
        shown = masked(plain, secrets)
        return status if shown == plain else Status.model_validate(shown)

    async def _read(self, namespace: str, reference: Reference) -> None:
        if self._clock() < self._fresh_until.get(reference, 0):
            return
        (name, wanted), secret = reference, None
        try:
            secret = await self._kube.get(SECRETS, name, namespace)
        except (Forbidden, Invalid):
            pass
        except KubeError:  # Secrets alone fail while a key service is down, and a rollback must not wait.
            if reference not in self._fresh_until:
                raise
        data = (secret or {}).get("data") or {}
        values = [base64.b64decode(text) for field, text in data.items() if wanted in (None, field)]
        if values:  # One that is missing may appear at any moment.
            self._values.update(each.decode(errors="replace") for each in values)
            self._fresh_until[reference] = self._clock() + REREAD_SECONDS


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
