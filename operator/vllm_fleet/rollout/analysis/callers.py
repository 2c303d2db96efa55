"""Whether a pod's failures are confined to one client or one kind of request."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from vllm_fleet.rollout.analysis.activity import ANY_KIND
from vllm_fleet.rollout.analysis.confidence import MORE_OFTEN, Share

_MAX_CALLERS = 1000
_EXCUSES = 3  # For each control, since none is sent once every request fails.
_FAR_MORE = 3  # Among clients that fail alike, one always has the most failures.


class Controls:
    """Tells requests that fail on any build from a fault that strikes both builds at random.

    The old build is also sent some requests that the new one served. A random fault strikes those too.
    """

    def __init__(self) -> None:
        self._has_failed = False
        self._excuses = 0
        self.was_last_excused = False

    def note(self, *, is_served: bool) -> None:
        self._has_failed |= not is_served
        self._excuses = 0 if self._has_failed else _EXCUSES

    def excuses(self, *, old_fails: bool) -> bool:
        """Notes a failure that was copied."""
        self.was_last_excused = old_fails and self._excuses > 0
        self._excuses -= self.was_last_excused
        return self.was_last_excused


class RemoteRequests:
    """Tells a build's fault from a fault of what a request rests on, such as the host of a picture."""

    def __init__(self) -> None:
        self._unlike = Share(0, 0)

    def note(self, *, old_fails: bool, new_fails: bool) -> None:
        """Each build has tried a failed request again. An unreliable host fails either as often."""
        self._unlike += Share(new_fails and not old_fails, new_fails != old_fails)

    @property
    def blames_the_build(self) -> bool:
        return self._unlike.surely_above(MORE_OFTEN)


class Callers:
    """Who has been served by one pod, and who has not."""

    def __init__(self) -> None:
        self._clients: Counter[str] = Counter()
        """The requests that each was served, the latest client last."""
        self._served: defaultdict[str, set[str]] = defaultdict(set)
        """Up to two of them for each kind."""
        self._troubles: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._never_served: Counter[str] = Counter()
        self._blamed: str | None = None
        self.controls = Controls()
        self.remote = RemoteRequests()

    def serve(self, client: str, kind: str) -> None:
        self._clients[client] = self._clients.pop(client, 0) + 1
        if len(self._clients) > _MAX_CALLERS:
            del self._clients[next(iter(self._clients))]
        self._never_served.pop(client, None)
        for served in (self._served[kind], self._served[ANY_KIND]):
            if len(served) < 2:
                served.add(client)

    def has_served(self, kinds: Iterable[str]) -> bool:
        return any(self._served.get(kind) for kind in kinds)

    def is_at_fault(self, client: str, kind: str) -> bool:
        """Notes a rejection. The client with the most may be to blame, if others fare far better."""
        if self.stands_out(client, kind) and self._served[kind] - {client}:
            self._blamed = client
            return True
        return client == self._blamed and client not in self._clients

    def stands_out(self, client: str, trouble: str) -> bool:
        """Notes a trouble. True for the client that has most of it, if others are served with far less."""
        counts = self._troubles[trouble]
        count, served = _note(counts, client), self._clients[client]
        elsewhere = counts.total() - count
        others = Share(elsewhere, elsewhere + self._clients.total() - served)
        is_worst = count == max(counts.values()) and count / (count + served) > _FAR_MORE * others.rate
        return count > 1 and is_worst and others.total > elsewhere

    def fails_alone(self, client: str) -> bool:
        """Notes a failure. True for the one client that fails most and was never served, while others are."""
        if client in self._clients or not self._clients:
            return False
        _note(self._never_served, client)
        return self._never_served.most_common(1)[0][0] == client


def _note(counts: Counter[str], client: str) -> int:
    if len(counts) > _MAX_CALLERS:
        for name, _ in counts.most_common()[1:]:
            del counts[name]
    counts[client] += 1
    return counts[client]
