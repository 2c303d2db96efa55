import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.compat.samples import fleet, labels, node
from tests.rollout.samples import healthy
from vllm_fleet.controllers.deployment import crash_diagnosis
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.diagnosis.crashes import crash_of

KEY = ("ml", "chat")


class Bench:
    """A pod, the API server that holds its log, and the operator's crash diagnosis."""

    def __init__(self):
        self.observed = healthy(fleet(node("a", labels())), replicas=1)
        self.log, self.reads, self.woken = None, 0, asyncio.Event()
        kube = SimpleNamespace(transport=self, list=self.events)
        cluster = SimpleNamespace(fleet=self.observed.fleet, pods={})
        self.diagnoser = crash_diagnosis.CrashDiagnoser(kube, cluster, Jobs(lambda key: self.woken.set()))

    async def download(self, path, query):
        self.reads += 1
        yield self.log or await asyncio.Future()

    async def events(self, *arguments, **options):
        return []

    def crash(self, run):
        ended = {"exitCode": 1, "containerID": run, "message": "NCCL error: invalid usage"}
        crash = crash_of({"name": "vllm", "lastState": {"terminated": ended}})
        [pod] = self.observed.pods
        crashed = replace(self.observed.wanted, pods=(replace(pod, ready=False, crash=crash),))
        self.observed = replace(self.observed, revisions={crashed.hash: crashed}, wanted=crashed)

    def look(self):
        return self.diagnoser.with_results(KEY, self.observed).wanted.pods[0]


@pytest.fixture
def bench():
    return Bench()


async def test_a_log_is_read_once_for_each_crash_and_never_when_idle(bench):
    bench.log = b"CUDA out of memory"
    assert bench.look().failure is None

    bench.crash("first")
    assert bench.look().awaits_log
    await bench.woken.wait()
    assert [bench.look().failure.code, bench.look().awaits_log, bench.reads] == ["OutOfGPUMemory", False, 1]

    bench.woken.clear()
    bench.crash("second")
    assert bench.look().failure.code == "OutOfGPUMemory"
    await bench.woken.wait()
    assert bench.reads == 2


async def test_the_termination_message_stands_in_for_a_log_that_never_comes(bench, monkeypatch):
    monkeypatch.setattr(crash_diagnosis, "TIMEOUT_SECONDS", 0)
    bench.crash("first")
    bench.look()

    await bench.woken.wait()

    assert (bench.look().failure.code, bench.look().awaits_log) == ("NCCLInitFailed", False)
