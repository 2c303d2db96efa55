"""A bad build is rolled back by itself. Each is an image whose variables switch a fault on."""

import re
from contextlib import ExitStack

import pytest

from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.load import Load
from e2e.framework.rollouts import (
    ANY_SPEED,
    NEW,
    OLD,
    VERIFY,
    answers,
    checks,
    outcome,
    results,
    wait_for_only,
)
from e2e.lab import wait_for

# A failure ends it as soon as it is sure, so the length only leaves room for a busy machine.
UNTIL_SURE = {"analyze": {"duration": "1m", "warmup": "1s"}}
# Long enough that a busy machine's delays do not hide a slowdown.
SLOW_TOKENS = [{"name": "LAB_TOKEN_SECONDS", "value": "0.06"}]
PROMPT = "What do purple elephants eat?"


class Trial:
    """One bad build's attempt on a deployment of its own."""

    def __init__(self, chat, name, faults, **spec):
        self.deployment = Deployment(chat.lab, chat.namespace, name)
        self.image = chat.lab.registry.push(f"{chat.namespace}/bad:{name}", env=faults)
        self.spec = spec

    def assert_rolled_back(self, reason, *either):
        """Returns the check that condemned it: whichever of these was sure first."""
        status = outcome(self.deployment, "RolledBack", reason)
        print(f"{self.deployment.name}: {status['message']}")
        wait_for_only(self.deployment, status["stable"], 1)
        assert self.deployment.processes() == self.processes
        assert status["history"][-1]["outcome"] == "RolledBack"
        assert status["history"][-1]["digest"] == self.image.digest
        assert self.deployment.get()["spec"]["image"] == self.image.reference
        assert self.deployment.get()["metadata"]["generation"] == 2
        wait_for("an Event", lambda: any(event["reason"] == reason for event in self.deployment.events()))
        failed = [name for name in either if results(status).get(name) == "Fail"]
        assert failed, status["message"]
        return checks(status)[failed[0]]


@pytest.fixture
def roll_out(lab, chat, old_image):
    """Serves the old image under load, and then asks for each trial's build, side by side."""
    lab.add_node("node", "h100")

    def start(*trials, clients):
        for context in trials:
            context.deployment.apply(old_image.reference, **context.spec)
        for context in trials:
            context.deployment.wait_phase("Healthy")
            assert context.deployment.ask()
            context.processes = context.deployment.processes()
            context.load = Load(context.deployment.url, MODEL, clients=clients, prompt=PROMPT)
        for context in trials:
            loads.enter_context(context.load)
            context.deployment.edit(image=context.image.reference)
        return loads

    with ExitStack() as loads:
        yield start


def test_a_bad_build_is_rolled_back_by_itself_before_it_gets_a_request(chat, roll_out):
    def context(fault, timeout="2m"):
        steps = [{"verify": {"timeout": timeout}}, {"weight": 50}]
        return Trial(chat, fault, {"LAB_FAULT": fault}, rollout={"steps": steps})

    crash, hang, garbage = context("crash"), context("hang", timeout="5s"), context("garbage")

    with roll_out(crash, hang, garbage, clients=2):
        evidence = crash.assert_rolled_back("TorchABIMismatch", "startup")["message"]
        assert all(part in evidence for part in ("exited with code 1", "undefined symbol", "PyTorch version"))
        assert "did not finish" in hang.assert_rolled_back("VerificationFailed", "smoke")["message"]
        assert garbage.assert_rolled_back("VerificationFailed", "outputs", "generation")["message"]

    for counts in (crash.load.counts, hang.load.counts, garbage.load.counts):
        assert counts.lost == 0, counts
        assert answers(counts) == {OLD: counts.sent}


def test_a_bad_build_is_rolled_back_by_itself_on_the_numbers_of_real_traffic(chat, roll_out):
    errors = Trial(
        chat,
        "errors",
        {"LAB_ERROR_RATE": "0.2", "LAB_ERROR_TRIGGER": "purple elephants"},
        rollout={"steps": [VERIFY, {"weight": 50}, UNTIL_SURE], "thresholds": ANY_SPEED},
    )
    # With no verify step, whose benchmark would catch it first.
    slow = Trial(
        chat,
        "slow",
        {"LAB_SLOWDOWN": "1.5"},
        env=SLOW_TOKENS,
        rollout={"steps": [{"weight": 50}, UNTIL_SURE]},
    )

    with roll_out(errors, slow, clients=8):
        error_rate = errors.assert_rolled_back("AnalysisFailed", "errorRate")
        latency = slow.assert_rolled_back("AnalysisFailed", "interTokenLatency", "ttft")

    assert results(errors.deployment.status)["smoke"] == "Pass"
    assert re.match(r"0(\.0+)? ?% of \d+", error_rate["stable"])
    assert errors.load.counts.lost > 0
    assert "at matched load" in latency["message"]
    assert answers(slow.load.counts).keys() == {OLD, NEW}
    assert slow.load.counts.lost == 0, slow.load.counts


@pytest.mark.slow
def test_the_benchmark_catches_a_slowdown_before_it_gets_a_request(chat, roll_out):
    verify = {"verify": {"benchmark": {"requests": 32, "maxTokens": 16}}}
    slow = Trial(chat, "slow", {"LAB_SLOWDOWN": "1.5"}, env=SLOW_TOKENS, rollout={"steps": [verify]})

    with roll_out(slow, clients=1):
        throughput = slow.assert_rolled_back("VerificationFailed", "benchmarkThroughput")

    assert float(throughput["target"].split()[0]) < float(throughput["stable"].split()[0])
    assert answers(slow.load.counts) == {OLD: slow.load.counts.sent}
