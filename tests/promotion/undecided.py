"""Rows in which clients suffer, and nothing shows whose fault that is."""

from dataclasses import replace

from tests.cluster import backup
from tests.cluster import defects as d
from tests.cluster.clients import Client, chat
from tests.cluster.defects import Defect, containing
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import HELD, PROMOTED, ROLLED_BACK, Build, Event, Evidence, Node, Row

_NO_WARM_POD = {"gpus": [1, 1], "old": Build(spec={"rollout": {"maxUnavailable": 1}}), "harmed": None}
_REJECTS_A_THIRD = e.after_promotion(e.begin(Defect(d.answers(400), d.share(0.3))))
_SERVES = Evidence("Serving")
_TENANT = Client(chat(user="tenant"), rate=0.15)
_LATE_FOR_TENANT = Defect(d.delays(30), containing("tenant"))
_MALFORMED = chat(user="malformed")
_CARELESS_JOB = Client(_MALFORMED, lambda seconds: int(seconds < 300), is_at_fault=True)
_REFUSED_BY_BOTH = e.begin(Defect(d.answers(400), containing("malformed")), old=True)
_PROXY = {"name": "proxy", "image": "proxy", "ports": [{"name": "auth", "containerPort": 4180}]}
_WITH_PROXY = Build(
    spec={"podTemplate": {"spec": {"containers": [_PROXY]}}, "traffic": {"service": {"targetPort": "auth"}}}
)


def _break_proxy(scene):
    scene.stage.clients.is_proxy_broken = True


def _leads_to_the_proxy(scene):
    assert scene.status["targetPort"] == "auth"


def _restore(scene):
    stage = scene.stage
    saved = backup.back_up(stage.api, scene.chat.get())
    backup.orphan(stage.api, saved)
    backup.restore(stage.api, saved)


def _leads_to_vllm(scene):
    assert scene.status["targetPort"] == "http"


def _hang_a_node(scene):
    e.begin_on_node(scene.running(new=True)[0].node, Defect(d.hangs, d.always))(scene)


def _spoil_the_free_h200(scene):
    scene.stage.kubelet.traits["d"].gpu["fault"] = "garbage"


def _scale_onto_garbage(scene):
    for name in "bc":
        scene.stage.kubelet.traits[name].gpu["fault"] = "garbage"
    scene.chat.edit(replicas=2)


def _only_old_pods_serve(scene):
    assert scene.serving == [scene.old_revision] * 2


def _keeps_previous(scene):
    assert "previous" in scene.status


def _keeps_the_first_build(scene):
    assert scene.status["previous"]["revision"] == scene.old_revision


def _has_let_previous_go(scene):
    assert "previous" not in scene.status


def _careless_for_a_while(seconds):
    return 1 if 100 < seconds < 130 else 0


ROWS = [
    Row("rejects a third after the promotion, with no old pod to ask", PROMOTED, p.UNDECIDED, **_NO_WARM_POD,
        events=_REJECTS_A_THIRD, afterwards=3800, also=_keeps_previous),
    Row("rejects a third after the promotion, and a person aborts", ROLLED_BACK, Evidence("Aborted"),
        **_NO_WARM_POD, events=[*_REJECTS_A_THIRD, Event(e.paused, e.command("abort"))], afterwards=600),
    Row("rejects a third after the promotion, and a person accepts that", PROMOTED, _SERVES, **_NO_WARM_POD,
        events=[*_REJECTS_A_THIRD, Event(e.paused, e.command("promote"))], afterwards=1900,
        also=_has_let_previous_go),
    Row("rejects a third after the promotion, by the metrics", PROMOTED, p.UNDECIDED, harmed=None,
        old=Build(spec=p.RUST), events=_REJECTS_A_THIRD, afterwards=400),
    Row("rejects a third after the promotion, once a warm pod has crashed", PROMOTED, p.UNDECIDED,
        events=[*e.after_promotion(e.kill_container(new=False)), *_REJECTS_A_THIRD], harmed=None,
        afterwards=400),
    Row("rejects a third after the promotion, and is restarted", PROMOTED, p.UNDECIDED, **_NO_WARM_POD,
        events=[*_REJECTS_A_THIRD, Event(e.paused, e.edit(podTemplate=p.RESTART["podTemplate"])),
                Event(e.then, e.then, after=10), Event(e.at_50, e.then), Event(e.paused, e.then)],
        also=_keeps_the_first_build),
    Row("cures garbage, and turns slow where no other node has room", HELD,
        Evidence("AnalysisInconclusive", says="old build is broken"), gpus=[2, 2], old=Build(env=p.GARBAGE),
        events=[Event(e.at_50, e.begin(Defect(d.drags(0.05))))], harmed=None, held_for=1500),
    Row("gives up its weight in the last step, for a drain with no room", HELD,
        Evidence(says="being drained"), replicas=1, gpus=[1, 1], old=Build(spec=p.GATEWAY),
        clients=[Client(rate=0.7)], held_for=1500, events=[Event(e.at_50, e.cordon_new_node)]),
    Row("meets bad requests for a while after the promotion, with no old pod to ask", PROMOTED, _SERVES,
        **_NO_WARM_POD, clients=[Client(rate=1)], afterwards=3300, also=_has_let_previous_go,
        before=_REFUSED_BY_BOTH,
        events=[*e.after_promotion(e.add_client(Client(_MALFORMED, _careless_for_a_while, is_at_fault=True))),
                Event(e.paused, e.then)]),
    p.good("meets bad requests from its promotion on, while volumes are slow to update", _SERVES,
           before=e.delay_volumes(60),
           events=[Event(e.at_50, _REFUSED_BY_BOTH),
                   Event(e.promoted, e.add_client(Client(_MALFORMED, is_at_fault=True)))]),
    Row("is late for one client that comes after the shadow step", HELD,
        Evidence("AnalysisInconclusive", says="one client's"), new=Build(defects=[_LATE_FOR_TENANT]),
        events=[Event(e.at_10, e.add_client(_TENANT))], harmed=None, held_for=1500),
    Row("is late for one client that comes after the promotion", PROMOTED, p.UNDECIDED, afterwards=1200,
        new=Build(defects=[_LATE_FOR_TENANT]),
        events=e.after_promotion(e.add_client(replace(_TENANT, rate=0.035)))),
    p.good("is late for one client, as the old build is", _SERVES, clients=[p.CLIENT, _TENANT],
           before=e.begin(_LATE_FOR_TENANT, old=True), harmed=None),
    Row("adds a proxy that is ready and lets no client through", PROMOTED,
        replace(p.UNDECIDED, says="check the proxy"), new=_WITH_PROXY, before=_break_proxy, harmed=None,
        afterwards=300),
    p.good("adds a proxy that works", _SERVES, new=_WITH_PROXY, afterwards=400),
    p.good("is checked behind a proxy, with vLLM's port closed", _SERVES, old=_WITH_PROXY, afterwards=60),
    Row("fails its copies behind a proxy, with vLLM's port closed", ROLLED_BACK, Evidence("ShadowFailed"),
        old=_WITH_PROXY, new=Build(defects=[Defect(d.answers(500), containing("ticket"))])),
    p.good("removes a proxy, with vLLM's port closed", _SERVES, old=_WITH_PROXY, afterwards=60,
           new=Build(spec={"podTemplate": None, "traffic": None})),
    Row("adds a proxy and fails after the promotion, where going back would bypass the proxy", PROMOTED,
        Evidence("AnalysisFailed", says="without the proxy"), new=_WITH_PROXY, harmed=None, afterwards=300,
        events=e.after_promotion(e.begin(Defect(d.answers(500)))), also=_leads_to_the_proxy),
    Row("adds a proxy that lets no client through, loses its status, and a person aborts", ROLLED_BACK,
        Evidence("Aborted"), new=_WITH_PROXY, before=_break_proxy, harmed=None, also=_leads_to_vllm,
        events=[Event(e.paused, _restore, after=10), Event(lambda _: True, e.command("abort"), after=20)]),
    Row("has its node hang under clients that wait long", PROMOTED, Evidence(says="node c"), gpus=[1] * 6,
        clients=[Client(patience=600)], events=[Event(e.at_10, _hang_a_node, after=120)], harmed=None),
    Row("has one of four nodes hang after the promotion", PROMOTED, Evidence(says="node e"), replicas=4,
        gpus=[1] * 10, clients=[Client(patience=600)], events=e.after_promotion(_hang_a_node), harmed=None,
        afterwards=400),
    Row("computes garbage on the second of two GPU models", HELD,
        Evidence("VerificationFailed", says="on every .*H200"), held_for=2200, also=_only_old_pods_serve,
        gpus=[1] * 4, nodes={"b": Node(card="H200"), "d": Node(card="H200")}, before=_spoil_the_free_h200),
    Row("computes garbage on a GPU model that a scale-up brings after the promotion", ROLLED_BACK,
        Evidence("VerificationFailed", says="After its promotion"), replicas=1, gpus=[2, 1, 1],
        nodes={name: Node(card="H200") for name in "bc"}, harmed=None, afterwards=900,
        events=[Event(e.promoted, _scale_onto_garbage, after=30)]),
    Row("cannot be read after the promotion", PROMOTED,
        Evidence("CheckError", {"evidence": "Error"}),
        events=e.after_promotion(e.shut_out_operator), afterwards=1900),
    Row("meets bad requests after the promotion, then hardly any client", PROMOTED, _SERVES, **_NO_WARM_POD,
        clients=[Client(rate=lambda seconds: 0.5 if seconds < 2100 else 0.005)], before=_REFUSED_BY_BOTH,
        events=[*e.after_promotion(e.add_client(_CARELESS_JOB)), Event(e.paused, e.then)], afterwards=2600,
        also=_has_let_previous_go),
]  # fmt: skip
