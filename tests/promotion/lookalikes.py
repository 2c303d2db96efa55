"""Rows in which whole replies hide a bad build, or a change in the world resembles one."""

import asyncio

from tests.cluster.clients import Client, chat
from tests.cluster.defects import (
    Defect,
    answers,
    by_chance,
    containing,
    delays,
    drags,
    ends_early,
    only_reasons,
)
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import HELD, PROMOTED, ROLLED_BACK, Build, Event, Evidence, Row

_TOOLS = [{"type": "function", "function": {"name": "find_order"}}]
_ESSAYS = Client(chat(stream=False, max_tokens=6000), rate=lambda seconds: seconds < 5, burst=5, patience=900)
_LONG_PROMPTS = Client(chat(words=1500, user="longdoc"), rate=0.015)


def _with_a_picture(draw):
    path, body = chat()(draw)
    picture = {"type": "image_url", "image_url": {"url": "https://pictures.example/1.png"}}
    body["messages"][1]["content"] = [{"type": "text", "text": body["messages"][1]["content"]}, picture]
    return path, body


def _ever_more(draw):
    is_late = asyncio.get_running_loop().time() > 2000
    return chat(stream=False, tokens=1500 if is_late and draw.random() < 0.15 else 8)(draw)


def _after_promotion(action):
    return [Event(e.promoted, action, after=60)]


def never_rolled_back(scene):
    assert not scene.status.get("rollbacks")
    assert not scene.status.get("learned")


def _good(name, evidence=None, afterwards=300, **more):
    return Row(name, PROMOTED, evidence or Evidence(), afterwards=afterwards, also=never_rolled_back, **more)


ROWS = [
    Row("ends every answer after one token", ROLLED_BACK, p.in_copies(says="or a word"),
        new=Build(defects=[Defect(ends_early)]), clients=[Client(chat(tokens=30))]),
    Row("takes every answer for reasoning", ROLLED_BACK, p.in_copies(says="only reasoning"),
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
        harmed=None, afterwards=180,
        events=[Event(e.promoted, e.stop_operator, after=1700), Event(e.then, e.begin(Defect(answers(500)))),
                Event(e.then, e.start_operator, after=130), Event(e.then, lambda scene: scene.run(10))]),
    _good("meets a batch of long unstreamed answers after the promotion",
          events=_after_promotion(e.add_client(_ESSAYS))),
    _good("has nothing but long unstreamed answers to give after the promotion",
          clients=[Client(rate=lambda seconds: 0.5 * (seconds < 1900))],
          events=_after_promotion(e.add_client(_ESSAYS))),
    _good("has a client that begins to ask for more than its timeout allows", harmed=None,
          clients=[Client(_ever_more, patience=10)], afterwards=500),
    _good("meets four long prompts a second after the promotion", afterwards=200,
          events=_after_promotion(e.add_client(Client(chat(words=2500), rate=4)))),
    *(_good(f"answers {status} when a host of pictures goes down after the promotion",
            Evidence(checks={"errorRate": "Warn"}, says="not tried on the old build"), harmed=None,
            clients=[p.CLIENT, Client(_with_a_picture, rate=0.1)],
            events=_after_promotion(e.begin(Defect(answers(status), containing("image_url")), old=True)))
      for status in (400, 500)),
    _good("shares an outage of many clients after the promotion", harmed=None, afterwards=120,
          clients=[Client(rate=lambda seconds: 0.02 if seconds < 1850 else 0.25)] * 20,
          events=_after_promotion(e.begin(Defect(answers(500)), old=True))),
    _good("shares random failures after the promotion", harmed=None,
          events=_after_promotion(e.begin(Defect(answers(500), by_chance(0.3)), old=True))),
    _good("turns slow together with the old build",
          events=[Event(e.at_50, e.begin(Defect(drags(0.04)), old=True), after=120)]),
]  # fmt: skip
