import pytest
import yaml

from tests.cli.cluster import NEW, OLD, finished, healthy, pod, rolled_back, rolling


def rows(result):
    return [" ".join(line.split()) for line in result.out.splitlines()]


async def test_the_view_shows_the_whole_rollout_and_reads_no_markup(cluster, fleet):
    cluster.pods = [
        pod("a", OLD, "h100-old"),
        pod("b", OLD, "h100-old", deletionTimestamp="2026-03-01T10:00:00Z"),
        pod("c", NEW, "h100-new"),
        pod("d", NEW, None, "standby"),
    ]
    result = await fleet("status chat")
    assert (result.code, result.err) == (0, "")
    assert set(rows(result)) >= {
        "Message: Comparing [/old] with new.",
        "Steps: verify > shadow for 5m > weight 10% > [analyze for 10m] > weight 50% > analyze for 10m"
        " > finish",
        "Weight: 10% requested, 12% achieved",
        f"target {NEW} 1/1 13.0 bbbbbbbbbbbb vllm/vllm-openai:v0.33.0",
        f"stable {OLD} 1/1 serving h100-r575",
        f"stable {OLD} 1/1 draining h100-r575",
        f"target {NEW} 1/1 serving h100-r580",
        f"target {NEW} 0/1 standby unscheduled",
        "TTFT Running 210ms [red]",
        "TTFT: 80 requests.",
    }


@pytest.mark.parametrize(
    ("status", "code", "states"),
    [
        (rolling("Paused", step=6), 0, "Done Done Done Done Done Done Current"),
        (rolling(skipSteps=True), 0, "Skipped Skipped Skipped Skipped Skipped Skipped Current"),
        (
            rolling("Blocked", step=0, startedAt=None),
            1,
            "Pending Pending Pending Pending Pending Pending Pending",
        ),
        (rolled_back(), 1, "Done Done Done Failed Pending Pending Pending"),
        (healthy(rollout=rolling()["rollout"]), 0, ""),
        (healthy(phase="Degraded"), 1, ""),
        ({}, 0, ""),
    ],
)
async def test_the_exit_code_and_the_steps_follow_the_phase(cluster, fleet, status, code, states):
    cluster.report(status)
    result = await fleet("status vllm/chat -o json")
    assert (result.code, [step["state"] for step in result.json["steps"]]) == (code, states.split())
    assert len(result.json["checks"]) == (2 if "rollout" in status else 0)
    assert (await fleet("status VLLMDeployment/chat")).code == code


async def test_a_stale_status_is_marked(cluster, fleet):
    cluster.edit(replicas=3)
    assert "Stale: The operator has yet to see the latest edit." in rows(await fleet("status chat"))


@pytest.mark.parametrize(("hidden", "pools"), [("pods", None), ("nodes", [None])])
async def test_a_missing_permission_leaves_the_rest(cluster, fleet, hidden, pools):
    cluster.pods, cluster.failures = [pod("a", OLD, "h100-old")], {hidden: 403}
    result = await fleet("status chat -o yaml")
    report = yaml.safe_load(result.out)
    assert (result.code, report["weight"]) == (0, 10)
    assert (report["pods"] and [each["pool"] for each in report["pods"]]) == pools
    assert hidden in result.err


async def test_no_name_lists_the_namespace(cluster, fleet):
    cluster.report(healthy(summary={"ready": "2/2", "cuda": "13.0", "pools": "h100", "weight": "100%"}))
    assert rows(await fleet("status"))[1:] == ["chat Healthy 2/2 13.0 100% h100"]
    cluster.delete()
    assert (await fleet("status -o json")).json == {"deployments": []}


async def test_history_says_why_a_rollout_failed(cluster, fleet):
    assert "No rollout" in (await fleet("history chat")).out
    cluster.report(healthy(OLD, history=[finished(OLD), finished(NEW, "RolledBack", message="It hung.")]))
    lines = rows(await fleet("history chat"))
    assert lines[1] == f"{OLD} Promoted 2026-03-01 10:25 vllm/vllm-openai:v0.33.0 h100-r580"
    assert f"{NEW}: It hung." in lines
    assert (await fleet("history chat -o json")).json["history"][1]["outcome"] == "RolledBack"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("status other", "no VLLMDeployment other in the namespace ml"),
        ("-n web pause chat", "in the namespace web"),
        ("status deploy/chat", "write NAME or vllm/NAME"),
        ("history vllm/", "write NAME or vllm/NAME"),
        ("status --watch", "needs the NAME"),
        ("status chat --timeout 5s", "needs --watch"),
        ("abort chat --timeout soon", "must be a duration"),
        ("undo chat --to-revision 3", "not a revision's hash"),
    ],
)
async def test_a_mistake_is_one_line(fleet, line, cause):
    assert cause in (await fleet(line)).failure
