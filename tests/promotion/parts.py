"""What several rows have in common."""

import math

from tests.cluster.clients import TICKET, Client, chat, post
from tests.cluster.defects import Defect, answers, containing
from tests.cluster.simulation import OLD_IMAGE
from tests.promotion.row import PROMOTED, Build, Evidence, Row
from tests.promotion.scene import KEY_SECRET


def failing(kind, **conditions):
    """A build that fails requests, by default those of clients and no others."""
    switches = {"kind": kind, "trigger": TICKET} | conditions
    return {f"LAB_ERROR_{name.upper()}": str(value) for name, value in switches.items()}


def flags(*arguments):
    return {"engine": {"extraArgs": list(arguments)}}


def caught(reason, check, says=""):
    return Evidence(reason, {check: "Fail"}, says)


def by_verify(check, says=""):
    return caught("VerificationFailed", check, says)


def in_copies(check="errorRate", says=""):
    return caught("ShadowFailed", check, says)


def after_promotion(check="errorRate"):
    """Where all its pods share a node, the warm pods serve while it fails once more on another."""
    return caught("AnalysisFailed|ShadowFailed", check, "After its promotion")


def by_analysis(check="errorRate", says=""):
    return caught("AnalysisFailed", check, says)


def passed(*checks, says="", **others):
    return Evidence(checks=dict.fromkeys(checks, "Pass") | others, says=says)


def never_rolled_back(scene):
    assert not scene.status.get("rollbacks")
    assert not scene.status.get("learned")


def good(name, evidence=None, afterwards=300, **more):
    return Row(name, PROMOTED, evidence or Evidence(), afterwards=afterwards, also=never_rolled_back, **more)


def with_a_picture(draw):
    path, body = chat()(draw)
    picture = {"type": "image_url", "image_url": {"url": "https://pictures.example/1.png"}}
    body["messages"][1]["content"] = [{"type": "text", "text": body["messages"][1]["content"]}, picture]
    return path, body


def daily_cycle(seconds):
    return 0.6 + 0.55 * math.sin(seconds / 90)


ALL_PASSED = passed("smoke", "outputs", "errorRate", "ttft", "interTokenLatency")
UNPROVEN = passed("outputs", "ttft", errorRate="Warn", says="nothing shows that the old build would")
UNDECIDED = Evidence("AnalysisInconclusive", {"errorRate": "Inconclusive"}, "After its promotion")
LATENCY = "ttft|interTokenLatency|e2eLatency"
GARBAGE = {"LAB_FAULT": "garbage"}
NO_LOGPROBS = Defect(answers(400), containing('logprobs"'))

GATEWAY = {"traffic": {"gateway": {"parentRefs": [{"name": "public"}]}}}
IN_PLACE = {"rollout": {"allowDowntime": True, "maxUnavailable": 1}}
WITH_KEY = {"engine": {"apiKeySecretRef": {"name": KEY_SECRET, "key": "key"}}}
RESTART = {
    "image": OLD_IMAGE,
    "podTemplate": {"metadata": {"annotations": {"vllmfleet.io/restartedAt": "now"}}},
}
RUST = {"env": [{"name": "VLLM_USE_RUST_FRONTEND", "value": "1"}]}
ADAPTER = flags("--enable-lora", "--lora-modules", "sql=org/sql")
TOOLS = flags("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
SPECULATION = flags("--speculative-config", '{"method":"ngram","num_speculative_tokens":4}')
SMALL_BATCH = flags("--max-num-seqs", "2")
EMBEDDER = Build(spec={"model": {"name": "org/embed-small"}})

CLIENT = Client()
SELDOM = Client(rate=0.05)
BURSTS = Client(rate=0.05, burst=12)
LONG_ANSWERS = Client(chat(tokens=40), rate=0.25)
RARE_ADAPTER = Client(chat(model="sql"), rate=0.05)
RARE_TOOLS = Client(chat(tools=[{"type": "function", "function": {"name": "find_order"}}]), rate=0.05)
UNSTREAMED = Client(chat(stream=False))
EMBEDDINGS = Client(post("/v1/embeddings", "input"))
