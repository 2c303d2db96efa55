"""What one replica does next about its certificate. Every certificate has a new authority, so in order:

1. A new credential replaces the Secret's. Replicas go on serving the old one from memory.
2. Its authority joins the webhook configurations, beside the old one.
3. Each replica serves it, once it has seen it trusted for long enough that every API server knows.
4. After an overlap for replicas that lag, the old authority leaves the configurations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from vllm_fleet.webhook.certificates.issuing import BACKDATING, Bundle, ServingCertificate

# Bounds the bundle when something empties the Secret again and again.
MOST_EARLIER_AUTHORITIES = 8
# A replica with nothing to serve waits less: until it is ready, the gate may be open.
FIRST_SETTLING = timedelta(seconds=1)


@dataclass(frozen=True)
class RotationSchedule:
    """The stages shrink with a short validity, so that they always fit in its last third."""

    validity: timedelta = timedelta(days=90)

    @property
    def poll(self) -> timedelta:
        return min(timedelta(seconds=5), self.validity / 60)

    @property
    def settling(self) -> timedelta:
        return min(timedelta(seconds=10), self.validity / 20)

    @property
    def overlap(self) -> timedelta:
        return min(timedelta(hours=1), self.validity / 3)


@dataclass(frozen=True)
class RotationInput:
    stored: ServingCertificate | None
    served: ServingCertificate | None
    bundles: Sequence[Bundle]
    """One for each webhook of the configurations."""
    trusted_for: timedelta | None
    """How long this replica has seen the stored authority in all of them. None: it is not."""


@dataclass(frozen=True)
class RotationPlan:
    issue: bool
    bundle: Bundle
    """What every webhook should trust."""
    serve: ServingCertificate | None
    """What to change to."""


def plan(facts: RotationInput, schedule: RotationSchedule, now: datetime) -> RotationPlan:
    return RotationPlan(
        issue=facts.stored is None or _is_due(facts.stored, schedule, now),
        bundle=_bundle(facts, schedule, now),
        serve=facts.stored if _may_change(facts, schedule, now) else None,
    )


def _is_due(stored: ServingCertificate, schedule: RotationSchedule, now: datetime) -> bool:
    lifetime = min(stored.expires - stored.issued, schedule.validity)
    return not stored.issued - BACKDATING <= now < stored.issued + lifetime * 2 / 3


def _bundle(facts: RotationInput, schedule: RotationSchedule, now: datetime) -> Bundle:
    ours = frozenset(each.authority for each in (facts.stored, facts.served) if each)
    if facts.stored and now >= facts.stored.issued + schedule.overlap:
        return ours
    # Another replica may still serve under one of these.
    earlier = {each for bundle in facts.bundles for each in bundle if each.not_valid_after_utc > now} - ours
    by_age = sorted(earlier, key=lambda each: (each.not_valid_before_utc, each.serial_number))
    return ours.union(by_age[-MOST_EARLIER_AUTHORITIES:])


def _may_change(facts: RotationInput, schedule: RotationSchedule, now: datetime) -> bool:
    stored, served = facts.stored, facts.served
    if stored is None or stored == served or stored.expires <= now or facts.trusted_for is None:
        return False
    return facts.trusted_for >= (schedule.settling if served and served.expires > now else FIRST_SETTLING)
