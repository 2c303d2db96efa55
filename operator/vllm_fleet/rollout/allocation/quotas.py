"""Shares a namespace's ResourceQuotas between a deployment's revisions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from vllm_fleet.cluster.capacity import Capacity
from vllm_fleet.cluster.quota_usage import Charge
from vllm_fleet.cluster.replicas import Replica
from vllm_fleet.rollout.input import RevisionState

Victim = tuple[RevisionState, Replica]


class QuotaShares:
    """A pod costs quota from its creation, with or without a node. `members` is the Allocation's."""

    def __init__(self, capacity: Capacity, members: Mapping[RevisionState, list[Replica]]) -> None:
        self.charge_of: Callable[[RevisionState], Charge] = cache(lambda r: capacity.charge_for(r.resolved))
        self.reserved: Counter[RevisionState] = Counter()
        """For how many replicas that do not exist yet."""
        self.overdraft: Charge | None = None
        """If set, nothing is refused, and this adds up by how much the quotas would have to be raised."""
        self._members = members
        self._held_by = capacity.quotas.held_by
        self._free, self._soon, self._others_warm = capacity.quota_room()

    def victims_for(
        self, charge: Charge, preemptible: Sequence[RevisionState], can_spare: Callable[[list[Victim]], bool]
    ) -> list[Victim] | None:
        """Who must go for one more replica. A ReplicaSet gives up its members in their order."""
        lacking, victims = self._lacking(charge), list[Victim]()
        for revision in preemptible if lacking else ():
            members, passed = self._members[revision], list[Victim]()
            unreserved = _uncreated(members) - self.reserved[revision]
            for index, replica in enumerate(members):
                passed.append((revision, replica))
                if not (lacking and can_spare(victims + passed)):
                    break
                if index >= unreserved and (freed := self._cost(revision, replica) & lacking):
                    victims, passed, lacking = victims + passed, [], lacking - freed
        if lacking and self.overdraft is None:
            return None
        if self.overdraft is not None:
            self.overdraft.update(lacking)
            self._soon.update(lacking)
        return victims

    def reserve(self, revision: RevisionState) -> bool:
        """Returns whether the replica can be created now."""
        charge = self.charge_of(revision)
        self.reserved[revision] += 1
        self._free.subtract(charge)
        self._soon.subtract(charge)
        return all(self._free[place] + self._others_warm[place] >= 0 for place in charge)

    def release(self, revision: RevisionState, replica: Replica) -> None:
        """Once it has left the members."""
        if replica.name:
            self._soon.update(self._held_by(replica.pods))
        elif self.reserved[revision] > _uncreated(self._members[revision]):
            self.reserved[revision] -= 1
            self._soon.update(self.charge_of(revision))

    def victims_for_foreign(
        self, charge: Charge, warm: Sequence[RevisionState], can_spare: Callable[[list[Victim]], bool]
    ) -> list[Victim] | None:
        """Reserves it too. If we counted on others' warm pods to give way first, they might count on ours."""
        if self.victims_for(charge, warm, can_spare) is None:
            return None
        others_warm, self._others_warm = self._others_warm, Charge()
        victims = self.victims_for(charge, warm, can_spare)
        if victims is None:  # It takes theirs as well as ours.
            ours = [(r, each) for r in warm for each in self._members[r] if self._cost(r, each) & charge]
            victims = ours if can_spare(ours) else []
        self._others_warm = others_warm
        self._soon.subtract(charge)
        return victims

    def _lacking(self, charge: Charge) -> Charge:
        return +Charge({at: charge[at] - self._soon[at] - self._others_warm[at] for at in charge})

    def _cost(self, revision: RevisionState, replica: Replica) -> Charge:
        return self._held_by(replica.pods) if replica.name else self.charge_of(revision)


def _uncreated(members: Sequence[Replica]) -> int:
    return sum(not replica.name for replica in members)
