import pytest
import yaml

from tests.cli.migrations import OLD_IMAGE, MigrationCluster, member, progress
from tests.clients.kube.mock import until


@pytest.fixture
def operated():
    return MigrationCluster()


@pytest.mark.parametrize("verb", ["pause", "promote", "abort", "retry", "undo"])
async def test_a_verb_names_the_uid_and_prints_the_answer(cluster, fleet, verb):
    result = await fleet(f"{verb} migration/cuda-13")
    assert (result.code, result.out.splitlines()[0]) == (0, "Done.")
    assert (cluster.command["action"], cluster.command["revision"]) == (verb, "the-uid")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("promote migration/cuda-13 --full", "takes no --full"),
        ("undo migration/cuda-13 --to-revision aaaaaaaaaa", "takes no --to-revision"),
        ("-n ml abort cudamigration/cuda-13", "takes no --namespace"),
        ("restart migration/cuda-13", "names no VLLMDeployment"),
        ("pause migration/", "write migration/NAME"),
        ("status CUDAMigration.vllmfleet.io/other", "there is no CUDAMigration other\n"),
    ],
)
async def test_what_makes_no_sense_writes_nothing(cluster, fleet, line, complaint):
    assert complaint in (await fleet(line)).failure
    assert cluster.writes == 0


async def test_a_migration_that_is_replaced_meanwhile_is_left_alone(cluster, fleet):
    cluster.before_write = [lambda: cluster.chat["metadata"].update(uid="another", resourceVersion="9")]
    assert ((await fleet("abort migration/cuda-13")).code, cluster.writes) == (1, 0)


async def test_undo_prints_the_reverts_of_what_git_has_unless_it_is_refused(cluster, fleet):
    cluster.chat["spec"]["specChanges"] = "External"
    keyed = member("keyed", revert={"engine": {"extraArgs": ["--api-key", "hunter2"]}})
    untouched = [member("uncommitted", "Ready", commit="Patch"), member("pinned", "Pinned")]
    cluster.report(progress(member(), member("held", "Ready"), keyed, *untouched))
    result = await fleet("undo migration/cuda-13")
    reverts = yaml.safe_load_all(result.out[result.out.index("---") :])
    assert {each["metadata"]["name"]: each["spec"] for each in reverts} == {
        "chat": {"image": OLD_IMAGE},
        "held": {"image": OLD_IMAGE},
        "keyed": {"engine": {"extraArgs": ["--api-key", "REDACTED"]}},
    }
    cluster.accepts = False
    result = await fleet("undo migration/cuda-13")
    assert (result.code, result.out) == (1, "Not now.\n")


async def test_status_shows_waves_reasons_pools_findings_and_manifests(cluster, fleet):
    waiting = member("rank", "NeedsPool", wave=2, message="Add [/a] pool.\x1b", patch={"env": ["hunter2"]})
    pools = [{"name": "h100-r575", "state": "InUse", "message": "Still used."}]
    findings = [{"code": "Odd", "severity": "Warning", "message": "It is odd.", "fix": "Look."}]
    cluster.report(
        progress(member(commit="Patch"), waiting, phase="Blocked", oldPools=pools, findings=findings)
    )
    table, data = [await fleet(f"status migration/cuda-13 -o {form}") for form in ("table", "json")]
    assert {" ".join(line.split()) for line in table.out.splitlines()} >= {
        "Wave 2: 1 NeedsPool",
        "Warning: It is odd. Look.",
        "Manifests: Out of date: ml/chat. `vllm-fleet plan cuda-13` prints what to commit.",
        "1 ml chat Moved 12.9 > 13.0 h100-r575 > h100-r580 patch",
        r"ml/rank: Add [/a] pool.\x1b",
        "Old pool h100-r575: InUse. Still used.",
    }
    assert [each["state"] for each in data.json["deployments"]] == ["Moved", "NeedsPool"]
    assert (table.code, data.code, "hunter2" in data.out) == (1, 1, False)


@pytest.mark.parametrize(("phase", "code"), [("Completed", 0), ("RolledBack", 1)])
async def test_a_watch_ends_on_no_stale_status(cluster, fleet, phase, code):
    cluster.report(progress(phase="Completed"))
    cluster.edit(owner="ml")
    watching = fleet("status migration/cuda-13 --watch")
    await until(lambda: cluster.watches)
    for each in ("Blocked", "Paused", phase):
        cluster.report(progress(phase=each))
    result = await watching
    words = [line.split()[1] for line in result.out.splitlines()]
    assert (result.code, words) == (code, ["Waiting", "Blocked", "Paused", phase])


async def test_report_takes_the_only_migration_and_does_without_the_deployments(cluster, fleet):
    cluster.failures["vllmdeployments"] = 403
    result = await fleet("report")
    assert (result.code, result.out.splitlines()[0]) == (0, "# CUDA migration cuda-13: Progressing")
    assert "thresholds are left out" in result.err
