from datetime import UTC, datetime

import pytest

from vllm_fleet.clients.kube.leader_election import LeaseTiming, claimed, may_take, observe, released

TIMING = LeaseTiming()
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def lease(version, holder="other", **spec):
    return {"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder, **spec}}


def may(now, *seen):
    record = None
    for at, each in seen:
        record = observe(record, each, at, TIMING)
    return may_take(record, "me", now)


@pytest.mark.parametrize("free", [None, lease("1", "me"), released(lease("1")), {**lease("1"), "spec": None}])
def test_a_lease_that_nobody_else_holds_is_taken_at_once(free):
    assert may(0, (0, free))


@pytest.mark.parametrize("year", [1999, 2999])
def test_expiry_counts_from_our_own_first_sight_whatever_the_holders_clock_says(year):
    held = lease("1", renewTime=f"{year}-01-01T00:00:00.000000Z")
    assert not may(114.9, (100, held), (114, held))
    assert may(115, (100, held), (114, held))


def test_each_renewal_starts_the_wait_again():
    assert not may(28, (0, lease("1")), (14, lease("2")))


def test_the_holders_duration_counts():
    assert not may(59, (0, lease("1", leaseDurationSeconds=60)))


def test_the_holder_of_a_deleted_lease_gets_time_to_notice():
    seen = (0, lease("1")), (1, None), (10, None)
    assert not may(15, *seen)
    assert may(16, *seen)


def test_only_a_new_holder_is_a_transition():
    taken = claimed(lease("7", leaseTransitions=3), "ops", "lock", "me", NOON, TIMING)
    renewed = claimed(taken, "ops", "lock", "me", NOON.replace(second=2), TIMING)
    assert renewed["metadata"] == {"resourceVersion": "7"}
    assert renewed["spec"] == {
        "holderIdentity": "me",
        "leaseDurationSeconds": 15,
        "leaseTransitions": 4,
        "acquireTime": "2026-01-01T12:00:00.000000Z",
        "renewTime": "2026-01-01T12:00:02.000000Z",
    }
