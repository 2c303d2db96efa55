"""Rows in which something else happens to the deployment meanwhile."""

import json
import random
from dataclasses import replace

from tests.cluster.clients import Client, chat
from tests.cluster.defects import Defect, always, answers, containing, crashes, drags
from tests.promotion import events as e
from tests.promotion import parts as p
from tests.promotion.row import PROMOTED, ROLLED_BACK, Build, Event, Evidence, Row

_POISON = Client(chat(user="poison"), rate=0.05, is_at_fault=True)
_DIES_OF_POISON = Build(spec=p.GATEWAY, defects=[Defect(crashes, containing("poison"))])
_REFUSES_POISON = Build(defects=[Defect(answers(400), containing("poison"))])


async def crashes_quoting_the_prompt(call):
    call.container.engine.crash(
        f"ValueError: cannot parse {json.loads(call.body)['messages'][-1]['content']}"
    )
    return await call.answer()


def status_quotes_no_prompt(scene):
    assert "cannot parse" not in json.dumps([scene.status, scene.api.list("Event")])


def poison_the_canary(scene):
    clients, name = scene.stage.clients, scene.running(new=True)[0].pod["metadata"]["name"]
    pod = scene.api.get("Pod", name, scene.stage.namespace)
    clients._processes[0].spawn(clients._ask(_POISON, pod, *_POISON.request(random.Random(1))))


def at_most_one_warm_pod_restarted(scene):
    assert sum(len(each.containers) - 1 for each in scene.stage.kubelet.sandboxes.values()) <= 1


def cut_off_the_first_old_pod(scene):
    address = scene.running(new=False)[0].address
    scene.stage.network.drops = lambda source, to: source == e.OPERATOR_ADDRESS and address in str(to)


def is_degraded(scene):
    assert scene.status["phase"] == "Degraded"


def retry(scene):
    scene.chat.command("retry", scene.rollout["revision"])
    scene.run(2)


ROWS = [
    Row("breaks tool calls, and is scaled to zero and back in the shadow step", ROLLED_BACK, p.in_copies(),
        old=Build(spec=p.TOOLS), new=Build(p.failing("no-tool-call", feature="tools")),
        clients=[p.CLIENT, replace(p.RARE_TOOLS, rate=0.15)], harmed=None,
        events=[Event(e.in_shadow, e.edit(replicas=0), after=10),
                Event(e.then, e.edit(replicas=2), after=120), Event(e.then, lambda scene: scene.run(10))]),
    Row("fails after its promotion and a typo that is taken back", ROLLED_BACK,
        Evidence("AnalysisFailed|ShadowFailed"), harmed=30, afterwards=180,
        events=[Event(e.promoted, e.edit(placement={"pools": ["typo"]}), after=30),
                Event(e.then, e.edit(placement=None), after=30),
                Event(e.then, e.begin(Defect(answers(500))), after=30)]),
    Row("crashes with a client's prompt in its last words", ROLLED_BACK, Evidence("ShadowFailed"),
        new=Build(defects=[Defect(crashes_quoting_the_prompt)]), also=status_quotes_no_prompt),
    Row("cures a broken build, and restarts once after its promotion", PROMOTED, Evidence(says="was broken"),
        old=Build(p.failing(500, trigger="")), old_fails=True, harmed=10, afterwards=200, also=is_degraded,
        events=[Event(e.promoted, e.kill_container(new=True), after=60)]),
    Row("refuses a request that would kill a serving old pod", PROMOTED, p.ALL_PASSED,
        old=_DIES_OF_POISON, new=_REFUSES_POISON, events=[Event(e.at_10, poison_the_canary, after=60)]),
    Row("refuses requests that kill the warm pods", PROMOTED, Evidence(),
        old=_DIES_OF_POISON, new=_REFUSES_POISON, afterwards=400, also=at_most_one_warm_pod_restarted,
        events=[Event(e.promoted, e.add_client(_POISON), after=30)]),
    Row("runs on a node that turns slow after the promotion", PROMOTED, Evidence(says="node b"),
        events=[Event(e.promoted, e.begin_on_node("b", Defect(drags(0.04), always)), after=30),
                Event(lambda scene: scene.outcome is None, lambda scene: None)]),
    Row("is retried while its failed pod still drains", PROMOTED, p.ALL_PASSED, harmed=None,
        events=[Event(e.at_10, e.begin(Defect(answers(400))), after=30),
                Event(lambda scene: scene.outcome == ROLLED_BACK, e.end_defects),
                Event(e.then, retry, after=5)]),
    Row("is equal, and the operator cannot reach one old pod", PROMOTED, p.passed("outputs"),
        before=cut_off_the_first_old_pod, clients=[p.SELDOM]),
    Row("serves a larger and slower model on purpose", PROMOTED, Evidence(says="model changed"),
        new=Build({"LAB_SLOWDOWN": "1.6"}, spec={"model": {"name": "Qwen/Qwen3-8B"}})),
]  # fmt: skip
