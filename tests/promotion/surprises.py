"""Rows in which clients, nodes or hosts change once the build has passed, or little can be mirrored."""

from dataclasses import replace

from tests.cluster import defects as d
from tests.cluster.clients import Client, chat, text
from tests.cluster.defects import Defect, containing
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import PROMOTED, ROLLED_BACK, Build, Event, Evidence, Node, Row

_OWN_NODES = [1] * 6
_NO_SPARE_GPU = {"rollout": {"maxUnavailable": 1}}
_SENTENCES = Client(chat(tokens=30))
_OLD_POD_KILLED = Event(e.at_10, e.kill_container(new=False), after=30)
_POISONED = Build(defects=[Defect(d.answers(500), containing("poison"))])
_SHEDS = [Defect(d.sheds, d.queue_exceeds(3))]
_LATE = Defect(d.delays(30), d.share(0.05))
_REJECTS_HALF = e.after_promotion(e.begin(Defect(d.answers(400), d.share(0.5))))
_TERSE = Build(defects=[Defect(d.ends_early, d.by_chance(0.1)), Defect(d.stops_by_itself)])
_FIGURES = Build(defects=[Defect(d.has_tokens_of(2), containing("figures")), Defect(d.has_tokens_of(5))])
_ANY_STEP = "ShadowFailed|AnalysisFailed"


def _some_poison(draw):
    return chat(user="poison" if draw.random() < 0.1 else "anyone")(draw)


def _four_texts(draw):
    return "/v1/embeddings", {"input": [text(draw) for _ in range(4)]}


async def _attends(call):
    """Each token takes longer after a longer prompt."""
    return await d.drags(0.02 * (1 + len(call.body) / 10_000))(call)


def _good(name, evidence=None, **more):
    return p.good(name, evidence, **{"harmed": None, "gpus": _OWN_NODES} | more)


def _bad(name, evidence, **more):
    return Row(name, ROLLED_BACK, evidence, **{"harmed": None} | more)


_POISON_COMES = e.after_promotion(e.add_client(Client(_some_poison, rate=1)))

ROWS = [
    # With no old pod to ask.
    _good("gets requests that fail on any build after the promotion, with no spare GPU", p.UNDECIDED,
          gpus=[2], old=replace(_POISONED, spec=_NO_SPARE_GPU), new=_POISONED, events=_POISON_COMES),
    Row("has half of one client's requests rejected after the promotion, with no old pod to ask", PROMOTED,
        p.UNDECIDED, gpus=[1, 1], old=Build(spec=_NO_SPARE_GPU), events=_REJECTS_HALF, harmed=None,
        afterwards=300),
    _bad("fails a third of several clients' requests after the promotion, with no spare GPU",
         p.after_promotion(),
         gpus=[2], old=Build(spec=_NO_SPARE_GPU), clients=[Client(rate=0.2)] * 3, afterwards=400,
         events=e.after_promotion(e.begin(Defect(d.answers(500), d.by_chance(0.3))))),
    _good("gets requests that fail on any build after the promotion, and an old pod had restarted",
          old=_POISONED, new=_POISONED, events=[_OLD_POD_KILLED, *_POISON_COMES]),
    _bad("rejects half after the promotion, and an old pod had restarted", p.after_promotion(),
         afterwards=300,
         events=[_OLD_POD_KILLED, *_REJECTS_HALF]),
    _good("cures a crash that a sample then causes in a warm pod, and gets requests that fail on any build",
          p.UNDECIDED, new=_POISONED,
          old=Build(defects=[Defect(d.crashes, containing("cured")), *_POISONED.defects]),
          events=[*e.after_promotion(e.add_client(Client(chat(user="cured"), rate=0.2))),
                  Event(e.then, e.add_client(Client(_some_poison, rate=1)), after=200)]),
    # Other traffic, on an equal build.
    _good("gets a job with short tokens after the promotion", old=_FIGURES, new=_FIGURES,
          clients=[_SENTENCES],
          events=e.after_promotion(e.add_client(Client(chat(tokens=30, user="figures"), rate=1.5)))),
    _good("gets longer contexts after the promotion, which are slower on any build",
          clients=[Client(chat(words=1300, tokens=16), rate=0.3)],
          before=e.begin(Defect(_attends), old=True),
          events=e.after_promotion(e.add_client(Client(chat(words=2500, tokens=16),
              rate=0.6)))),
    _good("gives a tenth of its answers in one word, as the old build does, under bursts", afterwards=1700,
          old=_TERSE, new=_TERSE, clients=[Client(chat(tokens=30), rate=0.05, burst=12)]),
    _good("has a limit on its queue that the copies of four pods reach", replicas=4, gpus=[2] * 5,
          afterwards=60,
          old=Build(defects=_SHEDS, spec=p.SMALL_BATCH), new=Build(defects=_SHEDS),
          clients=[Client(rate=0.08, burst=7)]),
    _good("shares a fault in 4 % of requests that begins after the promotion", afterwards=900,
          events=e.after_promotion(e.begin(Defect(d.answers(500), d.by_chance(0.04)), old=True))),
    _good("meets a host that fails the first fetch of each picture, after the promotion", p.UNPROVEN,
          clients=[p.CLIENT, Client(p.with_a_picture, rate=0.2)],
          events=e.after_promotion(e.begin(Defect(d.answers(500), d.first_fetch()), old=True))),
    Row("has one of two nodes turn slow after the promotion", PROMOTED, Evidence(says="node d"),
        gpus=_OWN_NODES,
        nodes={"d": Node()}, afterwards=400,
        events=e.after_promotion(e.begin_on_node("d", Defect(d.drags(0.08), d.always)))),
    # Faults in a few requests.
    _bad("fails 5 % of requests after the promotion", p.after_promotion(), clients=[Client(rate=1)],
         afterwards=1200,
         events=e.after_promotion(e.begin(Defect(d.answers(500), d.share(0.05))))),
    _bad("fails half of pictures after the promotion", p.after_promotion(), afterwards=500, gpus=_OWN_NODES,
         clients=[Client(p.with_a_picture)],
         events=e.after_promotion(e.begin(Defect(d.answers(500), d.share(0.5))))),
    _bad("begins 5 % of replies 30 s late, with no metrics", p.in_copies(says="several times as long"),
         clients=[Client(rate=1.5)], old=Build(spec=p.flags("--disable-log-stats")),
         new=Build(defects=[_LATE])),
    _bad("begins 5 % of replies 30 s late after the promotion", p.after_promotion(), clients=[Client(rate=1)],
         afterwards=1200, events=e.after_promotion(e.begin(_LATE))),
    _bad("freezes 10 % of streams for 10 s, and has no clients in the shadow step",
         p.caught(_ANY_STEP, "errorRate", "several times as long"), clients=[],
         new=Build(defects=[Defect(d.freezes(10), d.share(0.1))]),
         events=[Event(e.at_10, e.add_client(_SENTENCES), after=10)]),
    _bad("gives one vector of each batch as NaN", p.in_copies(says="empty"), old=p.EMBEDDER,
         clients=[Client(_four_texts)], new=Build(defects=[Defect(d.spoils_a_vector)])),
]  # fmt: skip
