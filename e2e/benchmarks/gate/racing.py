"""The contenders take short turns, in shuffled order, so that the machine's drift hits all alike."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from e2e.benchmarks.gate.clients import connect, create_pods
from e2e.benchmarks.gate.contenders import Contender
from e2e.benchmarks.gate.figures import Label, Samples
from e2e.lab import Lab, LabError


@dataclass(frozen=True)
class Load:
    clients: int
    pods_per_turn: int
    rounds: int


async def race(lab: Lab, contenders: Sequence[Contender], load: Load) -> dict[Label, Samples]:
    samples = {contender.label: Samples() for contender in contenders}
    api_server, order = _api_server_pid(), random.Random(0)
    async with connect(lab.kubeconfig) as session:
        for contender in contenders:  # Opens the connections, and counts for nothing.
            await create_pods(session, contender.pod, max(20, 2 * load.clients), load.clients)
        for _ in range(load.rounds):
            for contender in order.sample(contenders, len(contenders)):
                before = _cpu_ticks(api_server, contender)
                seconds, pods = await create_pods(session, contender.pod, load.pods_per_turn, load.clients)
                own = samples[contender.label]
                own.cpu_ticks.update(_cpu_ticks(api_server, contender) - before)
                own.rounds.append(seconds)
                own.mutated += sum("affinity" in pod["spec"] for pod in pods)
    return samples


def _cpu_ticks(api_server: int, contender: Contender) -> Counter[str]:
    replicas = sum(_ticks(replica.pid) for replica in contender.replicas)
    return Counter({"API server": _ticks(api_server), "webhook": replicas})


def _ticks(pid: int) -> int:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return int(user) + int(system)


def _api_server_pid() -> int:
    """The lab has a PID namespace of its own, so there is only one."""
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if name.read_text() == "kube-apiserver\n":
                return int(name.parent.name)
    raise LabError("The API server is not running")
