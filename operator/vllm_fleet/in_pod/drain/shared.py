"""What the server's processes and the preStop hook tell each other.

They use POSIX locks, which end with their process: a crash or a restart leaves nothing stale.
"""

import fcntl
import json
import os
from contextlib import closing
from pathlib import Path

POD = Path(__file__).parents[2]  # The downward API volume.
RUN = POD.with_name("run")


class Flag:
    """Up while any process holds it up. Each locks a byte of its own, so none ever waits."""

    def __init__(self, name: str, directory: Path = RUN) -> None:
        self._file = os.open(directory / name, os.O_RDWR | os.O_CREAT)

    def close(self) -> None:
        os.close(self._file)

    def hold(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getpid())

    def release(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN)

    def is_held(self) -> bool:
        try:
            os.lockf(self._file, os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
        return False


# Touched when a response leaves its connection open for another request.
KEPT_ALIVE = RUN / "kept-alive"
# Touched by any other response. A proxy may keep its own client's connection all the same.
CLOSED = RUN / "closed"


def is_stopping(directory: Path) -> bool:
    with closing(Flag("stopping", directory)) as flag:
        return flag.is_held()


def is_serving() -> bool:
    return (POD / "traffic").read_text() == "serving"


def setting(name: str, default: float) -> float:
    try:
        return float(json.loads((POD / "settings").read_text())[name])
    except (OSError, ValueError, LookupError, TypeError):
        return default


def propagation() -> float:
    return setting("propagation", 15)
