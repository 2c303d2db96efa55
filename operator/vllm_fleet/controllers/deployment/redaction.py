"""Masks a deployment's own secrets wherever its status quotes a pod or the API server.

Events, log lines and a migration's messages are all made from status, so they follow.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from vllm_fleet.api.status import Status
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import Forbidden, Invalid, KubeError
from vllm_fleet.clients.kube.resources import SECRETS
from vllm_fleet.manifests.references import (
    NEVER,
    mounts_external_secrets,
    secret_references,
    secret_values,
    values_since,
)
from vllm_fleet.manifests.revision import canonical
from vllm_fleet.rollout.input import RolloutInput
from vllm_fleet.util.redaction import KnownSecrets, Strictness, secrets_in, traceable

REREAD_SECONDS = 60.0
_MESSAGES = 64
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
        self._known_since: dict[Reference, str] = {}
        self._crashes: set[tuple[str, str]] = set()
        self._known: tuple[set[str], tuple[str, ...]] = set(), ()
        self._hide: Callable[[str], str] = KnownSecrets(()).hidden_in

    async def applied_to(self, status: Status, observed: RolloutInput) -> Status:
        if status == observed.status:
            return status
        owner, spec = observed.deployment.metadata, observed.spec
        inputs = [
            canonical(spec),
            *(state.resolved.revision.content for state in observed.revisions.values()),
        ]
        crashes = {
            (pod.uid, pod.crash.run): (pod.created, pod.crash.own_words)
            for state in observed.revisions.values()
            for pod in state.pods
            if pod.crash
        }
        if crashes.keys() - self._crashes:  # It may have printed a value that is newer than our copy.
            self._fresh_until = dict.fromkeys(self._fresh_until, 0)
        references = set(secret_references(inputs))
        for reference in references:
            await self._read(owner.namespace, reference)
        self._crashes = set(crashes)

        found = traceable(secrets_in(*inputs, strictness=Strictness.STATUS), Strictness.STATUS) | self._values
        # A pod from before then may hold a value that we have never seen.
        since = max((self._known_since[each] for each in references), default="")
        since = NEVER if mounts_external_secrets(inputs) else since
        found |= {words for created, words in crashes.values() if words and created < since}
        digests = (each.digest or "" for each in (status.stable, status.target) if each)
        pools = (pool.name for pool in status.pools)
        public = (owner.namespace, owner.name, spec.image, spec.model.name, *digests, *pools)
        if not found:
            return status
        if (found, public) != self._known:
            # A search of a large mounted file is slow, and most of a status repeats the one before.
            self._known, self._hide = (
                (found, public),
                lru_cache(_MESSAGES)(KnownSecrets(found, public).hidden_in),
            )
        plain = status.manifest()
        shown = masked(plain, self._hide)
        return status if shown == plain else Status.model_validate(shown)

    async def _read(self, namespace: str, reference: Reference) -> None:
        if self._clock() < self._fresh_until.get(reference, 0):
            return
        name, key = reference
        try:
            secret = await self._kube.get(SECRETS, name, namespace)
        except KubeError as error:
            # Secrets alone fail while a key service is down, and a rollback must not wait.
            if reference not in self._fresh_until and not isinstance(error, Forbidden | Invalid):
                raise
            self._known_since[reference] = NEVER
            return
        self._known_since[reference] = values_since(secret or {}, key)
        if secret and (key is None or key in (secret.get("data") or {})):  # One that is missing may appear.
            self._values |= secret_values(secret, key)
            self._fresh_until[reference] = self._clock() + REREAD_SECONDS


def masked(status: Any, hide: Callable[[str], str], field: str = "") -> Any:
    """Only prose changes, since the operator reads the other fields back."""
    if isinstance(status, dict):
        return {key: masked(item, hide, key) for key, item in status.items()}
    if isinstance(status, list):
        return [masked(item, hide, field) for item in status]
    return hide(status) if isinstance(status, str) and field in _PROSE_FIELDS else status
