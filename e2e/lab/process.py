"""Background programs, each with a log in the run directory."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from e2e.lab.errors import LabError
from e2e.lab.waiting import wait_for

Argv = Sequence[str | Path]


class Process:
    def __init__(self, name: str, argv: Argv, env: Mapping[str, str], log: Path) -> None:
        self.name = name
        self.log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self.pid = self._child.pid

    @property
    def returncode(self) -> int | None:
        """The exit code, or None while it runs."""
        return self._child.poll()

    def wait_until(self, description: str, probe: Callable[[], object], timeout: float = 120) -> None:
        """Like `wait_for`, but fails at once, with the end of the log, if the process exits."""
        wait_for(f"{description} (see {self.log})", lambda: self.returncode is not None or probe(), timeout)
        if self.returncode is not None:
            tail = self.log.read_text(errors="replace")[-2000:]
            raise LabError(f"{self.name} exited with code {self.returncode}. The end of {self.log}:\n{tail}")

    def stop(self, timeout: float = 15) -> None:
        """Send SIGTERM and wait, then SIGKILL if it is still there after `timeout`."""
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        self.kill()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Stop it for the length of the block, as a paused machine would be."""
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        if self.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()


class Processes:
    """Starts programs and remembers them, so that they all end with the lab."""

    def __init__(self, log_directory: Path) -> None:
        log_directory.mkdir()
        self._log_directory = log_directory
        self._started: list[Process] = []

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] | None = None) -> Process:
        earlier = sum(process.name == name for process in self._started)
        log = self._log_directory / (f"{name}.{earlier + 1}.log" if earlier else f"{name}.log")
        self._started.append(Process(name, argv, {**os.environ, **(env or {})}, log))
        return self._started[-1]

    def kill_all(self) -> None:
        for process in reversed(self._started):
            process.kill()
