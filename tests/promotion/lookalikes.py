"""Rows in which whole replies hide a bad build, or a change in the world resembles one."""

import asyncio

from tests.cluster.clients import Client, chat
from tests.cluster.defects import (
    Defect,
    always,
    answers,
    by_chance,
    containing,
    delays,
    drags,
    ends_early,
    hangs,
    only_reasons,
    says_yes,
)
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import HELD, PROMOTED, ROLLED_BACK, Build, Event, Evidence, Node, Row

_TOOLS = [{"type": "function", "function": {"name": "find_order"}}]
_ESSAYS = Client(chat(stream=False, max_tokens=6000), rate=lambda seconds: seconds < 5, burst=5, patience=900)
_POISON = Client(chat(user="poison"), rate=0.05, is_at_fault=True)
_FAILS_ON_POISON = Build(defects=[Defect(answers(500), containing("poison"))])
_SENTENCES = Client(chat(tokens=30))
_LONG_PROMPTS = Client(chat(words=1500, user="longdoc"), rate=0.015)


def _ever_more(draw):
    is_late = asyncio.get_running_loop().time() > 2000
    return chat(stream=False, tokens=1500 if is_late and draw.random() < 0.15 else 8)(draw)


def _some_poison(draw):
    return chat(user="poison" if draw.random() < 0.1 else "anyone")(draw)


def _with_a_proxy(action):
    return [*e.after_promotion(e.add_client(Client(_some_poison, rate=2))), Event(e.then, action, after=60)]


def _slow_down_the_new_engines(scene):
    for sandbox in scene.running(new=True):
        object.__setattr__(sandbox.container.engine.config.knobs, "slowdown", 15)


def _unwatched_at_the_end(defect):
    """The operator is down from before the defect begins until after keepPrevious."""
    return [
        Event(e.promoted, e.stop_operator, after=1600),
        Event(e.then, e.begin(defect)),
        Event(e.then, e.start_operator, after=230),
        Event(e.then, lambda scene: scene.run(10)),
    ]


ROWS = [
    Row("ends every answer after one token", ROLLED_BACK, p.in_copies(says="after a word"),
        new=Build(defects=[Defect(ends_early)]), clients=[Client(chat(ignore_eos=False, tokens=400))]),
    Row("takes every answer for reasoning", ROLLED_BACK, p.in_copies(says="empty"),
        new=Build(defects=[Defect(only_reasons)]), clients=[Client(chat(ignore_eos=False, tokens=400))]),
    Row("takes every answer for reasoning, under a tight limit", HELD,
        Evidence("ShadowInconclusive", says="far shorter"), held_for=900,
        new=Build(defects=[Defect(only_reasons)])),
    Row("gives 70 % of tool calls as plain text", ROLLED_BACK, p.in_copies(says="called no tool"),
        old=Build(spec=p.TOOLS), new=Build(p.failing("no-tool-call", feature="tools", rate=0.7)),
        clients=[p.CLIENT, Client(chat(stream=False, tools=_TOOLS), rate=0.3)]),
    Row("keeps 5 % of clients waiting for 30 s", ROLLED_BACK, p.in_copies("errorRate|ttft"),
        new=Build(defects=[Defect(delays(30), by_chance(0.05))])),
    Row("takes 20 s more for the few prompts that are long", ROLLED_BACK, p.in_copies("errorRate|ttft"),
        new=Build(defects=[Defect(delays(20), containing("longdoc"))]), clients=[p.CLIENT, _LONG_PROMPTS]),
    Row("rejects a job that begins after the shadow step, by Gateway", HELD,
        Evidence("AnalysisInconclusive", says="one client"),
        old=Build(spec=p.GATEWAY), new=Build(defects=[Defect(answers(400), containing("batchjob"))]),
        harmed=None, held_for=1500,
        events=[Event(e.at_10, e.add_client(Client(chat(user="batchjob"), rate=0.2)), after=10)]),
    Row("fails while the operator is down at the end of keepPrevious", ROLLED_BACK, p.after_promotion(),
        harmed=None, afterwards=180, events=_unwatched_at_the_end(Defect(answers(500)))),
    Row("hangs without a stream while the operator is down at the end of keepPrevious", ROLLED_BACK,
        p.after_promotion("errorRate|stall"), clients=[p.UNSTREAMED], harmed=None, afterwards=300,
        events=_unwatched_at_the_end(Defect(hangs))),
    Row("takes every answer for reasoning, and has no clients in the shadow step", ROLLED_BACK,
        p.caught("AnalysisFailed|ShadowFailed", "errorRate", "empty"),
        new=Build(defects=[Defect(only_reasons)]), clients=[], harmed=10,
        events=[Event(e.at_10, e.add_client(Client(chat(ignore_eos=False, tokens=400))), after=10)]),
    Row("fails a fifth after the promotion, beside a client that fails on any build", ROLLED_BACK,
        p.after_promotion(), old=_FAILS_ON_POISON, new=_FAILS_ON_POISON, clients=[p.CLIENT, _POISON],
        events=e.after_promotion(e.begin(Defect(answers(500), by_chance(0.2)))), harmed=40, afterwards=600),
    Row("fails a tenth after the promotion, behind a proxy that also brings requests that fail on any build",
        ROLLED_BACK, p.after_promotion(), old=_FAILS_ON_POISON, new=_FAILS_ON_POISON, harmed=None,
        events=_with_a_proxy(e.begin(Defect(answers(500), by_chance(0.1)))), afterwards=600),
    Row("is slower, while one of the old pods' nodes turns slower still", ROLLED_BACK,
        p.caught("AnalysisFailed|ShadowFailed", "ttft|interTokenLatency"), gpus=[1, 1, 2, 2],
        new=Build(defects=[Defect(drags(0.026))]),
        events=[Event(e.in_shadow, e.begin_on_node("a", Defect(drags(0.06), always)))]),
    Row("is slower, while one of the old pods' nodes has always been slower still", ROLLED_BACK,
        p.caught("AnalysisFailed|ShadowFailed", "ttft|interTokenLatency"), gpus=[1, 1, 2, 2],
        new=Build(defects=[Defect(drags(0.026))]), nodes={"a": Node(defects=[Defect(drags(0.06), always)])}),
    Row("is slower, on the faster of the two models of GPU that the old pods have", ROLLED_BACK,
        p.caught("AnalysisFailed|ShadowFailed", "ttft|interTokenLatency"), gpus=[1, 1, 2, 2],
        new=Build(defects=[Defect(drags(0.02))]), nodes={"a": Node({"slowdown": 3}, card="H200")}),
    Row("crawls after the promotion, so that clients without a stream give up", ROLLED_BACK,
        Evidence(says="After its promotion"), clients=[Client(chat(stream=False, tokens=100), patience=10)],
        gpus=[4], harmed=40, afterwards=200, events=e.after_promotion(_slow_down_the_new_engines)),
    Row("turns slow after the promotion, and the old pods' node did just before it", ROLLED_BACK,
        Evidence(says="After its promotion"), harmed=None, afterwards=600,
        events=[Event(e.at_50, e.begin_on_node("a", Defect(drags(0.08), always)), after=560),
                Event(e.promoted, e.end_defects), *e.after_promotion(e.begin(Defect(drags(0.05))))]),
    Row("cures a build that stops after one token", HELD, Evidence("ShadowInconclusive", says="limit"),
        old=Build(defects=[Defect(ends_early)]), clients=[_SENTENCES], held_for=900),
    Row("lands on a node that stutters", PROMOTED, Evidence(says="node b"),
        nodes={"b": Node(defects=[Defect(delays(4), by_chance(0.15))])}),
    Row("lands on a slow node that has an old pod too", HELD, Evidence(says="kept off b"),
        gpus=[1, 2], nodes={"b": Node({"slowdown": 2})}, held_for=900),
    p.good("no longer reasons before its one word", clients=[_SENTENCES], afterwards=60,
          old=Build(defects=[Defect(says_yes(reasons=True))]),
          new=Build(defects=[Defect(says_yes(reasons=False))])),
    p.good("recovers from a slowdown together with the old build",
          events=[Event(e.at_50, e.begin(Defect(drags(0.06)), old=True), after=30),
                  Event(e.then, e.end_defects, after=300)]),
    p.good("meets a batch of long unstreamed answers after the promotion",
          events=e.after_promotion(e.add_client(_ESSAYS))),
    p.good("has nothing but long unstreamed answers to give after the promotion",
          clients=[Client(rate=lambda seconds: 0.5 * (seconds < 1900))],
          events=e.after_promotion(e.add_client(_ESSAYS))),
    p.good("has a client that begins to ask for more than its timeout allows", harmed=None,
          clients=[Client(_ever_more, patience=10)], afterwards=500),
    p.good("meets four long prompts a second after the promotion", afterwards=200,
          events=e.after_promotion(e.add_client(Client(chat(words=2500), rate=4)))),
    *(p.good(f"answers {status} when a host of pictures goes down after the promotion",
            p.ALL_PASSED, harmed=None,
            clients=[p.CLIENT, Client(p.with_a_picture, rate=0.1)],
            events=e.after_promotion(e.begin(Defect(answers(status), containing("image_url")), old=True)))
      for status in (400, 500)),
    p.good("shares an outage of many clients after the promotion", harmed=None, afterwards=120,
          clients=[Client(rate=lambda seconds: 0.02 if seconds < 1850 else 0.25)] * 20,
          events=e.after_promotion(e.begin(Defect(answers(500)), old=True))),
    p.good("shares random failures after the promotion", harmed=None,
          events=e.after_promotion(e.begin(Defect(answers(500), by_chance(0.3)), old=True))),
    p.good("shares random failures after the promotion, behind a proxy that brings bad requests too",
          old=_FAILS_ON_POISON, new=_FAILS_ON_POISON, harmed=None,
          events=_with_a_proxy(e.begin(Defect(answers(500), by_chance(0.3)), old=True))),
    p.good("meets many requests that fail on any build after the promotion, through a proxy", harmed=None,
          old=_FAILS_ON_POISON, new=_FAILS_ON_POISON, afterwards=200,
          events=e.after_promotion(e.add_client(Client(_some_poison, rate=20)))),
    p.good("lands on the slower of the two models of GPU that the old pods have", gpus=[1, 1, 2, 2],
          nodes={name: Node({"slowdown": 2.5}, card="H200") for name in "bcd"}),
    p.good("turns slow together with the old build",
          events=[Event(e.at_50, e.begin(Defect(drags(0.04)), old=True), after=120)]),
]  # fmt: skip
