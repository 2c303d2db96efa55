"""The log that a pod's API server processes share.

One file holds a header, a ring of all requests, a ring of failures, and hashes of the prompts' beginnings.
Each process also has a file of its open requests, which it locks for as long as it lives.
"""

import fcntl
import hashlib
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Callable

from . import slots
from .asgi import Json

RECENT, FAILURES, MOST_OPEN = 8192, 2048, 2048
PAGE, OPEN_ON_PAGE = 500, 256
_HEADER, _BLOCKS = 2048, 1 << 16
_FAILURES_AT = _HEADER + _BLOCKS * 8
_RECENT_AT = _FAILURES_AT + FAILURES * slots.SIZE
_LOCK_TRIES = 2000


class Log:
    def __init__(self, directory: Path, clock: Callable[[], float], random: Callable[[int], bytes]) -> None:
        self._directory, self._clock, self._random = directory, clock, random
        self._name = "open." + random(4).hex()
        self._files = ExitStack()
        self._file = self._table = -1
        self._free = list(range(MOST_OPEN))[::-1]
        self._is_stuck = self._has_gap = self._is_closed = False
        self.open = self.waiting = 0
        """This process's share of the load. The others see it after the next `locked`."""
        self.salt = b""

    def close(self) -> None:
        self._files.close()
        self._file = self._table = -1
        self._is_closed = True

    @contextmanager
    def locked(self) -> Iterator[Json]:
        """Yields the header, with the pod's `open` and `waiting` requests as they were before."""
        is_first = self._table < 0
        if self._file < 0:
            self._file = self._create("requests")
        self._lock()
        try:
            state = None if self._has_gap else slots.read(self._file, 0, _HEADER)
            state = state or self._begin_anew()
            self.salt = state["salt"].encode()
            if is_first:
                self._table = self._create(self._name)
                fcntl.flock(self._table, fcntl.LOCK_EX)
                self._collect(state)
            loads, now = state["loads"].values(), self._clock()
            state["open"], state["waiting"] = (sum(load[index] for load in loads) for index in (0, 1))
            # The integral of the batch's size. Its growth during a request gives the mean.
            state["area"] += (state["open"] - state["waiting"]) * (now - state["now"])
            state["recent"] *= math.exp(min(0, state["now"] - now))
            state["now"] = now
            yield state
            state["loads"][self._name] = self.open, self.waiting
            slots.write(self._file, 0, state, _HEADER)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def take_slot(self) -> int:
        """-1 if all are taken. Such a request is first seen when it ends."""
        if self._table < 0:
            with self.locked():
                pass
        return self._free.pop() if self._free else -1

    def show(self, slot: int, record: object) -> None:
        if slot >= 0:
            slots.write(self._table, slot * slots.SIZE, record)

    def add(self, slot: int, record: Json) -> None:
        try:
            with self.locked() as state:
                self._append(state, record)
                self.show(slot, None)
        except Exception:
            self._has_gap = True  # A missing record would read as one that went well.
            self.show(slot, None)
            raise
        finally:
            if slot >= 0:
                self._free.append(slot)

    def unseen(self, state: Json, prompt: bytes) -> int:
        """The bytes that follow the longest beginning seen before, to within 3 % of the prompt."""
        digest, blocks, end = hashlib.sha256(state["cache"].encode()), [], 0
        while (following := end + max(64, end // 32)) <= len(prompt):
            digest.update(prompt[end:following])
            blocks.append((end := following, digest.digest()))
        for end, block in reversed(blocks):
            offset = _HEADER + int.from_bytes(block[-4:], "big") % _BLOCKS * 8
            if os.pread(self._file, 8, offset) == block[:8]:
                return len(prompt) - end
            os.pwrite(self._file, block[:8], offset)
        return len(prompt)

    def page(self, after: int) -> Json:
        """Raises OSError once if records were lost. The log then begins anew, under another name."""
        had_gap = self._has_gap
        with self.locked() as state:
            unfinished = sorted(self._collect(state), key=lambda record: record["started_at"])[:OPEN_ON_PAGE]
            last = state["last"]
            # The oldest slot of a ring is left out: a process may have died while it wrote there.
            first = max(after, last - RECENT + 1) + 1
            found = []
            if first > after + 1:
                count = state["failures"]
                kept = self._ring(_FAILURES_AT, FAILURES, range(max(count - FAILURES + 1, 0) + 1, count + 1))
                found = [record for record in kept if after < record["number"] < first][:PAGE]
            found += self._ring(_RECENT_AT, RECENT, range(first, last + 1)[: PAGE - len(found)])
        if had_gap:
            raise OSError
        now = state["now"]
        for record in unfinished:
            if (reply := record["reply"])["outcome"] == "open":
                since = max(now - record["started_at"] - reply["seconds"], 0)
                reply.update(seconds=reply["seconds"] + since, silent=reply["silent"] + since)
        return {
            "format": 1,
            "log": state["log"],
            "now": now,
            "last": last,
            "requests": found,
            "open": unfinished,
        }

    def _create(self, name: str) -> int:
        if self._is_closed:
            raise OSError
        file = os.open(self._directory / name, os.O_RDWR | os.O_CREAT, 0o600)
        self._files.callback(os.close, file)
        return file

    def _lock(self) -> None:
        """Others hold it for microseconds. One that was stopped meanwhile is waited for only once."""
        for _ in range(1 if self._is_stuck else _LOCK_TRIES):
            if _can_lock(self._file):
                self._is_stuck = False
                return
            time.sleep(0.0002)
        self._is_stuck = True
        raise TimeoutError

    def _begin_anew(self) -> Json:
        os.ftruncate(self._file, 0)
        self._has_gap = False
        names = {name: self._random(8).hex() for name in ("log", "salt", "cache")}
        amounts = dict.fromkeys(("last", "failures", "area", "prefilled", "recent", "now"), 0)
        return {**names, **amounts, "loads": {}}

    def _append(self, state: Json, record: Json) -> None:
        state["last"] += 1
        values = slots.pack({**record, "number": state["last"]})
        slots.write(self._file, _RECENT_AT + state["last"] % RECENT * slots.SIZE, values)
        if any(reply and reply["outcome"] != "ok" for reply in (record["reply"], record.get("other"))):
            state["failures"] += 1
            slots.write(self._file, _FAILURES_AT + state["failures"] % FAILURES * slots.SIZE, values)

    def _ring(self, start: int, length: int, numbers: range) -> list[Json]:
        found = [slots.read(self._file, start + number % length * slots.SIZE) for number in numbers]
        if not all(found):
            self._begin_anew()
            raise OSError
        return list(map(slots.unpack, found))

    def _collect(self, state: Json) -> list[Json]:
        """Returns the open requests of the living processes, and logs those of the dead."""
        unfinished, living = _records(self._table), {self._name}
        for path in sorted(self._directory.glob("open.*")):
            if path.name == self._name:
                continue
            with path.open("rb") as table:
                records = _records(table.fileno())
                if not _can_lock(table.fileno()):
                    unfinished += records
                    living.add(path.name)
                    continue
            for record in records:
                if record["reply"]["outcome"] == "open":
                    record["reply"]["outcome"] = "crashed"
                self._append(state, record)
            state["cache"] = self._random(8).hex()  # The engine's prefix cache went with it.
            state["loads"].pop(path.name, None)
            slots.write(self._file, 0, state, _HEADER)
            path.unlink()
        state["loads"] = {name: load for name, load in state["loads"].items() if name in living}
        return unfinished


def _records(table: int) -> list[Json]:
    found = (slots.read(table, offset) for offset in range(0, os.fstat(table).st_size, slots.SIZE))
    return [slots.unpack(values) for values in found if values]


def _can_lock(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
