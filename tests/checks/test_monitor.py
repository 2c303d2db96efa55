"""The monitor against scripted pods on loopback. Its clock moves only when it sleeps."""

import asyncio
import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from tests.rollout.analysis.traffic import Pod, reply, stage
from vllm_fleet.api.checks import Result
from vllm_fleet.api.evidence import Evidence
from vllm_fleet.api.names import POD_HEADER, REQUEST_LOG_PATH
from vllm_fleet.api.rollout import Analyze, Thresholds
from vllm_fleet.checks.monitor import Sides, monitor
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.rollout.analysis import AnalysisMode, Stage, evaluate

WATCH = stage(AnalysisMode.WATCH)
PAGE_LENGTH = 50


class Server:
    def __init__(self, name, **settings):
        self.pod = Pod(name, **settings)
        self.edit = lambda page: page
        self.metrics = "vllm:num_requests_running 0\n"
        self.has_request_log = True
        self.posts = 0

    @property
    def endpoint(self):
        name = self.pod.name
        return Endpoint(name, self.url, uid=name, serving=True, has_request_log=self.has_request_log)

    async def answer(self, request):
        if request.path == "/metrics":
            return web.Response(text=self.metrics)
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "chat"}]})
        if request.path != REQUEST_LOG_PATH:
            self.posts += 1
            return web.json_response({}, status=500)
        assert request.headers[POD_HEADER] == self.pod.name
        page = json.loads(self.pod.scrape(0, int(request.query["after"]), log=True).page.model_dump_json())
        return web.json_response(self.edit(page | {"requests": page["requests"][:PAGE_LENGTH]}))


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def started(name, **settings):
            server = Server(name, **settings)
            runner = web.ServerRunner(web.Server(server.answer))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            return server

        yield started


async def watch(old, new, at=WATCH, evidence=None, until=lambda _: True):
    """The reports up to the first that satisfies `until`."""
    reports, now = asyncio.Queue(), 0

    async def sides():
        return Sides(*([server.endpoint for server in side] for side in (old, new)))

    async def sleep(seconds):
        nonlocal now
        now += seconds
        for server in (*old, *new):
            server.pod.serve(seconds)

    async with aiohttp.ClientSession() as session, asyncio.timeout(120), asyncio.TaskGroup() as tasks:
        run = monitor(
            session, sides, evidence or Evidence(), at, reports.put_nowait, clock=lambda: now, sleep=sleep
        )
        task, seen = tasks.create_task(run), [await reports.get()]
        while not until(seen[-1]):
            seen.append(await reports.get())
        task.cancel()
    return seen


@pytest.mark.parametrize(("faults", "result"), [({}, Result.PASS), ({"slowdown": 2}, Result.FAIL)])
async def test_an_analysis_runs_to_its_verdict_in_few_reports(start, faults, result):
    at = Stage(AnalysisMode.ANALYZE, Analyze(duration="2m", synthetic_traffic=False), Thresholds())
    old, new = await start("old"), await start("new", **faults)
    reports = await watch(
        [old], [new], at, until=lambda seen: evaluate(seen.evidence, at).result != "Running"
    )
    assert evaluate(reports[-1].evidence, at).result is result
    assert len(reports) < 30
    assert old.posts == new.posts == 0


async def test_idle_pods_are_sent_synthetic_requests(start):
    old, new = await start("old", rate=0), await start("new", rate=0)
    at = stage(duration="1h")
    await watch([old], [new], at, until=lambda _: old.posts and new.posts)
    assert old.posts > 0


async def test_the_first_report_holds_the_old_pods_history_however_many_pages_it_takes(start):
    old = await start("old")
    old.pod.record(count=3 * PAGE_LENGTH + 1)
    (report,) = await watch([old], [])
    assert (report.evidence.stable.clients.requests, report.error) == (3 * PAGE_LENGTH + 1, None)


async def test_a_log_that_began_anew_is_read_from_its_start(start):
    new = await start("new", rate=0)
    new.pod.record(count=20)
    (report,) = await watch([], [new])
    new.pod = Pod("new", rate=0)
    new.pod.record(reply("error"), 5)
    new.edit = lambda page: page | {"log": "another"}
    (report,) = await watch([], [new], evidence=report.evidence)
    assert (report.evidence.target.clients.requests, report.evidence.target.clients.failed) == (25, 5)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 2}, "from another version"), ({"open": None}, "damaged"), ({"last": 1}, "out of order")],
)
async def test_a_damaged_or_foreign_page_is_an_error(start, change, words):
    new = await start("new")
    new.pod.record(count=2)
    new.edit = lambda page: page | change
    (report,) = await watch([], [new])
    assert report.error == f"new serves a request log that is {words}"
    assert evaluate(report.evidence, WATCH).result is Result.ERROR


async def test_damaged_evidence_is_reported_and_left_as_it_is(start):
    stored = Evidence(observed_seconds=-1)
    (report,) = await watch([], [await start("new")], evidence=stored)
    assert (report.evidence, report.error) == (stored, "the evidence in status is damaged")


async def test_one_pod_without_a_request_log_makes_the_metrics_necessary(start):
    old, new = await start("old"), await start("new")
    new.metrics = ""
    (report,) = await watch([old], [new], stage())
    assert (report.evidence.source, report.error) == ("RequestLog", None)
    old.has_request_log = False
    (report,) = await watch([old], [new], stage())
    assert report.evidence.source == "Metrics"
    assert report.error == "new exposes no vLLM metrics: remove --disable-log-stats"


async def test_a_step_says_that_it_has_no_new_pod(start):
    (report,) = await watch([await start("old")], [], stage())
    assert report.error == "no new pod is ready"
