import json

import pytest

from tests.cli.cluster import OLD, healthy, pod, rolled_back, rolling
from tests.clients.kube.mock import until

WATCH = "status chat --watch --timeout 1m"


@pytest.mark.parametrize(("end", "code"), [(healthy(), 0), (rolled_back(), 1)])
async def test_a_pipe_gets_a_line_for_each_change_until_the_end(cluster, fleet, end, code):
    watching = fleet(WATCH)
    await until(lambda: cluster.watches)
    for status in (rolling(), rolling("Blocked", step=4), end):
        cluster.report(status)
    result = await watching
    lines = result.out.splitlines()
    assert (result.code, [line.split()[1] for line in lines]) == (
        code,
        ["Progressing", "Blocked", end["phase"]],
    )
    assert "step 4/6 (analyze for 10m), weight 10%" in lines[0]


@pytest.mark.parametrize(
    ("stale", "end", "code"), [(healthy(), rolled_back(), 1), (rolled_back(), healthy(), 0)]
)
async def test_a_status_from_before_the_edit_ends_nothing(cluster, fleet, stale, end, code):
    cluster.report(stale)
    cluster.edit(image="other")
    watching = fleet(f"{WATCH} -o json")
    await until(lambda: cluster.watches)
    cluster.report(end)
    result = await watching
    assert result.code == code
    assert [json.loads(line)["awaiting"] for line in result.out.splitlines()] == ["the latest edit", None]


async def test_a_queued_retry_is_waited_for(cluster, fleet):
    cluster.report(rolled_back())
    cluster.accepts = None
    await fleet("retry chat --timeout 1ms")
    assert "the command retry" in (await fleet("status chat")).out
    watching = fleet(WATCH)
    await until(lambda: cluster.watches)
    cluster.report(healthy())
    cluster.answer()
    assert (await watching).code == 0


async def test_it_outlasts_an_outage(cluster, fleet):
    watching = fleet(WATCH)
    await until(lambda: cluster.watches)
    cluster.failures, cluster.requests = {"GET": 503}, []
    cluster.drop_watches()
    await until(lambda: len(cluster.requests) >= 2)
    cluster.report(healthy())
    cluster.failures = {}
    result = await watching
    assert (result.code, result.err.count("trying again")) == (0, 1)


async def test_it_polls_without_permission_to_watch(cluster, fleet):
    cluster.failures = {"WATCH": 403}
    watching = fleet(WATCH)
    await until(lambda: "WATCH" in cluster.requests)
    cluster.report(healthy())
    assert (await watching).code == 0


async def test_a_deletion_is_said(cluster, fleet):
    watching = fleet(WATCH)
    await until(lambda: cluster.watches)
    cluster.delete()
    result = await watching
    assert (result.code, result.err) == (2, "error: the VLLMDeployment chat was deleted\n")


async def test_a_timeout_is_no_answer(fleet):
    result = await fleet("status chat -w --timeout 1ms")
    assert (result.code, "did not end within" in result.err) == (2, True)


async def test_a_terminal_gets_the_whole_view(cluster, fleet, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    cluster.pods = [pod("a", OLD, "h100-old")]
    watching = fleet(WATCH)
    await until(lambda: cluster.watches)
    cluster.report(rolled_back())
    result = await watching
    assert result.code == 1
    assert all(text in result.out for text in ("h100-r575", "Progressing", "50 % slower."))
