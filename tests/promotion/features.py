"""Rows about one feature of the server, such as tools, formats, reasoning or pictures."""

from dataclasses import replace

from tests.cluster import defects as d
from tests.cluster.clients import Client, chat, post
from tests.cluster.defects import Defect, containing
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import HELD, ROLLED_BACK, Build, Event, Evidence, Row

_THOUGHT = "The customer asks about a late parcel, so this is for the shipping desk."
_ORDER = '{"order": "12345", "desk": "shipping", "status": "late"}'
_TOOLS = [{"type": "function", "function": {"name": "find_order"}}]
_TOOL_USERS = [p.CLIENT, Client(chat(stream=False, tools=_TOOLS), rate=0.3)]
_JSON_USER = Client(chat(stream=False, tokens=30, response_format={"type": "json_object"}), rate=0.3)
_SENTENCES, _WHOLE = Client(chat(tokens=30)), [Client(chat(stream=False, tokens=30))]
_PICTURES = [p.CLIENT, Client(p.with_a_picture, rate=0.2)]
_SLOW_PICTURES = e.begin(Defect(d.delays(2), containing("image_url")), old=True)
_NO_CALLS = p.failing("no-tool-call", feature="tools")
_PINNED, _NEXT_MODEL = {"model": {"revision": "a" * 40}}, {"model": {"name": "Qwen/Qwen3-8B"}}
_SHEDS, _COMPILES = [Defect(d.sheds, d.queue_exceeds(3))], [Defect(d.delays(2), d.has_new_schema)]
_SURGE = Client(rate=lambda seconds: 0.2 * (seconds < 60), burst=24)
_TOKEN_COUNTERS = [p.CLIENT, Client(post("/tokenize", "prompt", user="count"), rate=0.3)]
_COUNTING = containing('"count"')
_UNSEEN_RUST = {"VLLM_USE_RUST_FRONTEND": "1"}
_OLD_POD_KILLED = Event(e.at_10, e.kill_container(new=False), after=30)


def _with_a_schema(draw):
    schema = {"name": f"schema-{draw.randrange(200)}", "schema": {}}
    return chat(response_format={"type": "json_schema", "json_schema": schema})(draw)


def _crash(index):
    return lambda scene: scene.running(new=True)[index].container.engine.crash("CUDA error: illegal address")


def _saying(finish="stop", **message):
    return Build(defects=[Defect(d.says(finish, **message))])


def _say_one_word(scene):
    scene.stage.traits_of(scene.stage.new_image).defects.insert(0, Defect(d.says(content="The")))


def _paused(name, says, step="Shadow", **more):
    return Row(name, HELD, Evidence(f"{step}Inconclusive", says=says), held_for=1500, **more)


ROWS = [
    *(_paused(f"{change}, and gives every tool call as plain text", "called a tool|called no tool",
              old=Build(spec=p.TOOLS), new=Build(_NO_CALLS, spec=spec), clients=_TOOL_USERS)
      for change, spec in (("pins the model's revision", _PINNED), ("moves to the next model", _NEXT_MODEL))),
    Row("pins the model's revision, and is twice as slow", ROLLED_BACK, p.in_copies(p.LATENCY),
        new=Build({"LAB_SLOWDOWN": "2"}, spec=_PINNED)),
    Row("calls tools with arguments that are not JSON", ROLLED_BACK, p.in_copies(says="no valid JSON"),
        old=Build(spec=p.TOOLS, defects=[Defect(d.calls(_ORDER), containing("find_order"))]),
        new=Build(defects=[Defect(d.calls(_ORDER[:-2]), containing("find_order"))]), clients=_TOOL_USERS),
    Row("ignores the format that a client asks for", ROLLED_BACK, p.in_copies(says="no valid JSON"),
        old=_saying(content=_ORDER), new=_saying(content=_THOUGHT), clients=[_JSON_USER]),
    Row("leaves out the logprobs of chats", ROLLED_BACK, p.in_copies(says="no logprobs"),
        clients=[p.CLIENT, Client(chat(stream=False, logprobs=True, top_logprobs=2), rate=0.3)],
        new=Build(defects=[Defect(d.edits({"logprobs": None}),
                                  lambda call: d.from_clients(call) and b"top_logprobs" in call.body)])),
    _paused("leaves its reasoning in the answer", "its reasoning in the answer", clients=_WHOLE,
            old=_saying(reasoning=_THOUGHT * 4, content=_THOUGHT),
            new=_saying(content=f"<think>{_THOUGHT * 4}</think>{_THOUGHT}")),
    _paused("never stops in 10 % of answers", "limit of tokens", clients=_WHOLE,
            old=_saying(content=_THOUGHT),
            new=Build(defects=[Defect(d.says("length", content="!" * 4000), d.share(0.1)),
                               Defect(d.says(content=_THOUGHT))])),
    _paused("cures a classifier that runs on past its label", "after a word", clients=_WHOLE,
            old=_saying("length", content="shipping" + "<|im_end|>" * 40), new=_saying(content="shipping")),
    _paused("ends every answer after one token, and has no clients in the shadow step", "after a word",
            "Analysis", new=Build(defects=[Defect(d.ends_early)]), clients=[],
            events=[Event(e.at_10, e.add_client(_SENTENCES), after=10)]),
    Row("freezes 5 % of streams for 10 s", ROLLED_BACK, p.in_copies(says="several times as long"),
        clients=[_SENTENCES], new=Build(defects=[Defect(d.freezes(10), d.share(0.05))])),
    Row("makes tokens four times as slowly for long prompts", ROLLED_BACK,
        p.caught("ShadowFailed|AnalysisFailed", "interTokenLatency", "with a long prompt"), harmed=None,
        clients=[p.CLIENT, Client(chat(words=1500, user="longdoc"), rate=0.06)],
        new=Build(defects=[Defect(d.drags(0.08), containing("longdoc"))])),
    Row("answers every request to tokenize with 500", ROLLED_BACK, p.in_copies(says="to /tokenize failed"),
        clients=_TOKEN_COUNTERS, harmed=None, new=Build(defects=[Defect(d.answers(500), _COUNTING)])),
    Row("rejects every request to tokenize", ROLLED_BACK, p.in_copies(says="to /tokenize failed"),
        clients=_TOKEN_COUNTERS, harmed=None, new=Build(defects=[Defect(d.answers(400), _COUNTING)])),
    Row("rejects every request to tokenize after the promotion", ROLLED_BACK, p.after_promotion(),
        clients=_TOKEN_COUNTERS, harmed=None, afterwards=300,
        events=e.after_promotion(e.begin(Defect(d.answers(400), _COUNTING)))),
    Row("ends every answer after one token, after the promotion", ROLLED_BACK, p.after_promotion(),
        old=_saying(content=_THOUGHT), new=_saying(content=_THOUGHT), clients=_WHOLE, harmed=None,
        afterwards=300, events=e.after_promotion(_say_one_word)),
    Row("stops calling tools after the promotion", ROLLED_BACK, p.after_promotion(),
        old=Build(spec=p.TOOLS), clients=_TOOL_USERS, harmed=None, afterwards=400,
        events=e.after_promotion(e.begin(Defect(d.says(content=_ORDER), containing("find_order"))))),
    *(Row(f"answers pictures with {status} after the promotion", ROLLED_BACK, p.after_promotion(),
          clients=_PICTURES, harmed=None, afterwards=400,
          events=e.after_promotion(e.begin(Defect(d.answers(status), containing("image_url")))))
      for status in (400, 500)),
    Row("answers 503 on a busy pod after the promotion, where the old build did not", ROLLED_BACK,
        p.after_promotion(), old=Build(spec=p.SMALL_BATCH), clients=[p.BURSTS], harmed=None, afterwards=900,
        events=e.after_promotion(e.begin(Defect(d.answers(503), d.queue_exceeds(1))))),
    Row("begins 5 % of replies 30 s late", ROLLED_BACK, p.in_copies(says="several times as long"),
        clients=[Client(rate=1.5)], new=Build(defects=[Defect(d.delays(30), d.share(0.05))])),
    Row("follows a document in the format with another", ROLLED_BACK, p.in_copies(says="no valid JSON"),
        old=_saying(content=_ORDER), new=_saying(content=_ORDER * 2), clients=[_JSON_USER]),
    p.good("gets the Rust front end from envFrom", replace(p.ALL_PASSED, says="metrics"),
           new=Build(_UNSEEN_RUST)),
    Row("has a middleware of its own, and gets the Rust front end from envFrom", ROLLED_BACK,
        Evidence("UnsupportedByRustFrontEnd"),
        new=Build(_UNSEEN_RUST, spec={"engine": {"extraArgs": ["--middleware", "auth.Check"]}})),
    p.good("gets a classifier as a client after the promotion", afterwards=400, clients=[_SENTENCES],
           events=e.after_promotion(e.add_client(Client(chat(user="classify"), rate=1))),
           before=e.begin(Defect(d.ends_early, containing("classify")), old=True)),
    *(p.good(f"meets a host of pictures that fails {name} after the promotion", afterwards=900, harmed=None,
             clients=[Client(p.with_a_picture)],
             events=e.after_promotion(e.begin(Defect(d.answers(400), d.by_chance(share)), old=True)))
      for name, share in (("at random", 0.3), ("always", 1))),
    Row("crashes on four pods in turn after the promotion, and one old pod was killed once", ROLLED_BACK,
        p.after_promotion("restarts"), replicas=4, gpus=[4, 4], afterwards=120, harmed=None,
        events=[_OLD_POD_KILLED, *(Event(e.promoted, _crash(index), after=120) for index in range(4))]),
    p.good("crashes once after the promotion, as an old pod did before", p.passed(restarts="Warn"),
           harmed=None, events=[_OLD_POD_KILLED, *e.after_promotion(_crash(0))]),
    p.good("gains a reasoning parser, for a classifier", clients=_WHOLE, afterwards=60,
           old=_saying(content=f"<think>{_THOUGHT}</think>shipping"),
           new=_saying(reasoning=_THOUGHT, content="shipping")),
    p.good("compiles each of 200 schemas once, which the old pods have long done", afterwards=60,
           old=Build(defects=_COMPILES), new=Build(defects=_COMPILES), clients=[Client(_with_a_schema)],
           before=lambda scene: scene.run(1500)),
    p.good("sheds a surge with 503 after the promotion, as the old build would", p.passed(errorRate="Warn"),
           old=Build(defects=_SHEDS, spec=p.SMALL_BATCH), new=Build(defects=_SHEDS), gpus=[1] * 5,
           harmed=None, events=e.after_promotion(e.add_client(_SURGE))),
    p.good("meets a slow host of pictures in the last step", clients=_PICTURES,
           events=[Event(e.at_50, _SLOW_PICTURES, after=60)]),
    p.good("meets a slow host of pictures after the promotion", clients=_PICTURES, afterwards=600,
           events=e.after_promotion(_SLOW_PICTURES)),
    p.good("shares a slowdown of one adapter that begins in the last step", old=Build(spec=p.ADAPTER),
           clients=[p.CLIENT, Client(chat(model="sql"), rate=0.1)],
           events=[Event(e.at_50, e.begin(Defect(d.drags(0.08), containing('"sql"')), old=True), after=60)]),
]  # fmt: skip
