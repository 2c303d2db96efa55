"""Readings from outside the programs: /proc, the API server's audit log, and the operator's metrics."""

import os
import re
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from e2e.framework.installation import Operator
from e2e.lab import Lab, LabError

OPERATOR = "operator"
# By the name in /proc, which has 15 characters at most.
PROGRAMS = {
    "kube-apiserver": "API server",
    "etcd": "etcd",
    "kube-scheduler": "scheduler",
    "kube-controller": "controller manager",
    "vllm-fleet": OPERATOR,
}
QUIET_SECONDS = 2.0
_CALM_CORES = 0.2
_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 600


def _processes() -> dict[str, Path]:
    """The lab has a PID namespace of its own, so there is one of each."""
    found = {}
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError, KeyError):
            found[PROGRAMS[name.read_text().strip()]] = name.parent
    return found


def cpu_seconds() -> Counter[str]:
    """So far, by program."""
    ticks = {
        program: sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:13]))
        for program, folder in _processes().items()
    }
    return Counter({program: count / os.sysconf("SC_CLK_TCK") for program, count in ticks.items()})


def operator_peak_bytes() -> int:
    status = (_processes()[OPERATOR] / "status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0])


def wait_until_calm(patience: int = 30) -> None:
    """Lets the control plane digest what came before. One that stays busy is measured as it is."""
    for _ in range(patience):
        before = cpu_seconds()
        time.sleep(1)
        if (cpu_seconds() - before).total() < _CALM_CORES:
            return


def writes(lab: Lab) -> Counter[str]:
    """The operator's so far, by verb and resource. Dry runs and refused ones count."""

    def kind(event: dict[str, dict[str, str]]) -> str:
        target = "/".join(filter(None, map(event["objectRef"].get, ("resource", "subresource"))))
        return f"{'dry run of' if 'dryRun=' in event['requestURI'] else event['verb']} {target}"

    return Counter(map(kind, lab.writes_by(Operator.username)))


def progress(operator: Operator) -> tuple[int, int]:
    """Its reconciles so far, and how many deployments wait for one."""
    only = "name[]=vllmfleet_reconciles_total&name[]=vllmfleet_queue_depth"  # The rest would cost it CPU.
    with urllib.request.urlopen(f"http://127.0.0.1:{operator.port}/metrics?{only}", timeout=60) as reply:
        lines = reply.read().decode().splitlines(keepends=True)

    def total(name: str) -> int:
        families = text_string_to_metric_families("".join(line for line in lines if line.startswith(name)))
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        if not values:
            raise LabError(f"The operator has no metric {name}")
        return int(sum(values))

    return total("vllmfleet_reconciles_total"), total("vllmfleet_queue_depth")


def wait_until_reconciled(operator: Operator, deployments: int) -> float:
    """The moment at which it was first seen to have done its last reconcile, by `time.monotonic`."""
    last, since = None, time.monotonic()
    deadline = since + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        done, waiting = seen = progress(operator)
        if seen != last:
            last, since = seen, time.monotonic()
        elif done >= deployments and not waiting and time.monotonic() - since >= QUIET_SECONDS:
            return since
        time.sleep(_POLL_SECONDS)
    raise TimeoutError(f"The operator never came to rest: (reconciles, waiting) is {last}")
