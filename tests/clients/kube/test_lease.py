import asyncio
from contextlib import suppress

import pytest

from tests.clients.kube.mock import until
from vllm_fleet.clients.kube.errors import Conflict, Unreachable
from vllm_fleet.clients.kube.fence import Fence
from vllm_fleet.clients.kube.leader_election import Election, LeaseConfig, LeaseTiming, holder_of

# The leases run on the test's clock. Only the pauses between requests are real.
TIMING = LeaseTiming(renewal=0.002, poll=0.002, request=20)


class World:
    """One Lease under optimistic locking, and the time."""

    def __init__(self):
        self.now = 0.0
        self.lease = None

    def store(self, lease):
        version = self.lease["metadata"]["resourceVersion"] if self.lease else None
        if lease["metadata"].get("resourceVersion") != version:
            raise Conflict("changed")
        self.lease = lease | {"metadata": {"resourceVersion": str(int(version or 0) + 1)}}
        return self.lease


class Replica:
    def __init__(self, world):
        self.world, self.doing, self.terms, self.reads = world, None, 0, 0
        self.is_cut_off = False
        self.reply_takes = 0
        self.fence = Fence(clock=lambda: world.now)
        self.election = Election(self, LeaseConfig("ops", "lock"), self.fence, TIMING, lambda: world.now)

    async def get(self, *_):
        self.reads += 1
        if self.is_cut_off:
            raise Unreachable("no route")
        return self.world.lease

    async def replace(self, lease):
        stored = self.world.store(lease)
        self.world.now += self.reply_takes
        return stored

    create = replace

    async def lead(self):
        self.terms += 1
        await self.do("leading")

    async def do(self, what):
        self.doing = what
        try:
            await asyncio.Future()
        finally:
            self.doing = None

    async def looks_again(self):
        reads = self.reads
        await until(lambda: self.reads > reads + 1)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def start(world, background):
    async def start(doing):
        replica = Replica(world)
        replica.task = background(replica.election.run(replica.lead, lambda: replica.do("standing by")))
        await until(lambda: replica.doing == doing)
        return replica

    return start


async def test_a_leader_that_cannot_renew_stands_by_before_another_may_lead(world, start):
    first, second = await start("leading"), await start("standing by")
    first.is_cut_off = True
    await second.looks_again()

    world.now = TIMING.writing
    assert not first.election.is_leader
    await until(lambda: first.doing == "standing by")
    await second.looks_again()
    assert second.terms == 0

    world.now = TIMING.lease
    await until(lambda: second.doing == "leading")
    first.is_cut_off = False
    await first.looks_again()
    assert (first.terms, holder_of(world.lease)) == (1, second.election.identity)


async def test_after_an_outage_it_leads_again_with_new_work(world, start):
    only = await start("leading")
    only.is_cut_off, world.now = True, 120
    await until(lambda: only.doing == "standing by")
    only.is_cut_off = False
    await until(lambda: only.terms == 2)


async def test_the_time_to_write_counts_from_the_sending_of_a_renewal(world, start):
    only = await start("leading")
    only.reply_takes = 3
    await only.looks_again()
    assert only.fence.seconds_left == TIMING.writing - 3


async def test_a_renewal_that_hangs_ends_with_the_time_to_write(world, start):
    only = await start("leading")
    hanging = []
    only.get = lambda *_: hanging.append(asyncio.Future()) or hanging[-1]
    world.now = TIMING.writing - 0.01
    await until(lambda: hanging)
    world.now = TIMING.writing
    await until(lambda: only.doing == "standing by")
    del only.get


async def test_it_steps_down_when_the_lease_names_another(world, start):
    only = await start("leading")
    world.store(world.lease | {"spec": {"holderIdentity": "other"}})
    await until(lambda: only.doing == "standing by")
    assert not only.election.is_leader


async def test_on_a_stop_the_lease_is_released_after_the_last_write(world, start):
    first, second = await start("leading"), await start("standing by")
    with first.fence.writing():
        first.task.cancel()
        await until(lambda: not first.election.is_leader)
        await second.looks_again()
        await second.looks_again()
        assert (first.doing, second.terms) == ("leading", 0)
    await until(lambda: second.doing == "leading")
    assert first.doing is None


async def test_the_lease_is_left_to_expire_after_a_write_that_got_no_answer(world, start):
    only = await start("leading")
    with suppress(Unreachable), only.fence.writing():
        raise Unreachable("no answer")
    only.task.cancel()
    await until(only.task.done)
    assert holder_of(world.lease) == only.election.identity


async def test_a_fault_in_the_work_ends_the_process_and_frees_the_lease(world):
    async def fail():
        raise RuntimeError("a bug")

    only = Replica(world)
    with pytest.raises(RuntimeError, match="a bug"):
        await only.election.run(fail, lambda: only.do("standing by"))
    assert world.lease["spec"]["holderIdentity"] == ""
