"""`plan` on the cluster in memory, whose operator then carries out what it printed."""

import shlex
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import yaml

from tests.cli.samples import migration
from tests.cluster.api import Transport
from tests.cluster.fleet import Fleet
from tests.cluster.scripted import ScriptedSimulation
from vllm_fleet.cli.plan.options import label_selector
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.registry.resolver import ImageResolver
from vllm_fleet.migration.runbook.gpu_stack import GpuStack
from vllm_fleet.workloads.audit.inventory import AuditedPod
from vllm_fleet.workloads.gpu_pod import GpuContainer, GpuPod
from vllm_fleet.workloads.owners import Owner

HUB, MIRROR, FLAT = "vllm/vllm-openai", "example.com/hub/vllm/vllm-openai", "example.com/ml/engine"
OLD_TAG, NEW_TAG = "v0.32.0-cu129", "v0.35.0"
OLD, NEW, CUSTOM = f"{HUB}:{OLD_TAG}", f"{HUB}:{NEW_TAG}", f"example.com/acme/vllm-openai:{OLD_TAG}"
OLD_DIGEST, NEW_DIGEST, CUSTOM_DIGEST, OTHER_DIGEST = (f"sha256:{digit * 64}" for digit in "1234")
TARGET = f"{NEW}@{NEW_DIGEST}"


class Site(Fleet):
    """With a registry that holds only what was pushed, and A100s in the pool x."""

    def __init__(self, cluster, nodes):
        self.workloads, self.stack, self.push = {}, GpuStack(), cluster.registry.push
        cluster.registry.has_any_image = False
        cluster.hardware["x"] = {"card": "A100"}
        for image in (OLD, f"{MIRROR}:{OLD_TAG}", f"{FLAT}:{OLD_TAG}"):
            self.push(image, OLD_DIGEST, is_old=True)
        self.push(CUSTOM, CUSTOM_DIGEST, is_old=True)
        self.push(NEW, NEW_DIGEST)
        super().__init__(cluster, nodes)

    def serve(self, name, pool="a", **fields):
        return self.add(name, **{"image": OLD, "replicas": 1, "placement": {"pools": [pool]}} | fields)

    def apply(self, text):
        spec = yaml.safe_load(text)["spec"]
        return self.migrate(mode=spec.pop("specChanges", "Patch"), **{"pools": []} | spec)


@pytest.fixture
def site(monkeypatch):
    def answer(name, value):
        monkeypatch.setattr(f"vllm_fleet.cli.{name}", AsyncMock(side_effect=value))

    with ScriptedSimulation() as cluster:
        site, kube = Site(cluster, {"a1": 8, "b1": 8, "v1": 2, "x1": 8}), Kube(Transport(cluster.api))
        images = ImageResolver(cluster.registry, AsyncMock())

        async def look_up_all(_kube, settings, pods):
            return {key: await images.resolve(key[1], settings) for key in pods}

        monkeypatch.setattr(Kube, "connect", lambda **_: nullcontext(kube))
        answer("plan.run.read_workloads", lambda *_: SimpleNamespace(workloads=lambda: site.workloads))
        answer("plan.run.read_gpu_stack", lambda *_: site.stack)
        answer("plan.run.look_up_all", look_up_all)
        yield site


@pytest.fixture
def plan(cli, site):
    return lambda *options, to=NEW: cli("plan", "--to", to, "--name", "cuda13", *options)


def states(result):
    return {each["name"]: each["state"] for each in result.json["deployments"]}


def proposed(plan, *options):
    return plan("-o", "json", *options).json["migration"]["spec"]


def rules(plan, *options):
    return {rule["from"]: rule["to"] for rule in proposed(plan, *options)["images"]}


def test_every_deployment_is_sorted_and_the_operator_agrees(site, plan):
    site.serve("chat").serve("done", "b", image=NEW).serve("custom", image=CUSTOM)
    site.serve("held", pin={"owner": "ana", "until": "2030-01-01"}).serve("volta", "v")
    site.serve("flagged", engine={"extraArgs": ["--mamba-cache-mode", "all", "--enforce-eager"]})
    result = plan("-o", "json")
    assert result.code == 1
    assert states(result) == {
        "chat": "Ready",
        "done": "Ready",
        "held": "Pinned",
        "volta": "Impossible",
        "custom": "NeedsChange",
        "flagged": "NeedsChange",
    }
    assert [(end["pool"], end["lastRelease"]) for end in result.json["deadEnds"]] == [("v", "v0.19.1")]

    printed = plan("-o", "yaml")
    assert printed.code == 0
    site.apply(printed.out).until_phase("Completed")
    assert site.states == {"chat": "Moved", "flagged": "Moved", "held": "Pinned", "volta": "Impossible"}
    assert site["flagged"].spec.engine.extra_args == ["--enforce-eager"]
    assert (site["chat"].spec.image, site["custom"].spec.image) == (TARGET, CUSTOM)


def test_a_full_quota_is_in_the_plan(site, plan):
    site.cluster.set_quota({"pods": 1})
    site.serve("chat")
    result = plan()
    assert (result.code, "raise the quota" in result.out) == (1, True)
    assert "pods in the ResourceQuota team from 1 to 2" in " ".join(result.out.split())
    site.cluster.api.forbidden.add("ResourceQuota")
    result = plan()
    assert (result.code, "may not list resourcequotas" in result.err) == (0, True)


def test_a_model_leaves_cards_without_kernels_only_when_its_pool_is_mapped(site, plan):
    for node in ("a1", "b1", "x1"):
        site.cluster.cordon(node)
    site.serve("anywhere", placement={}).serve("custom", image=CUSTOM, placement={})
    for node in site.cluster.cordoned:
        site.cluster.cordon(node, False)
    assert states(plan("-o", "json")) == {"anywhere": "Impossible", "custom": "Impossible"}
    assert states(plan("-o", "json", "--pool", "v=b")) == {"anywhere": "Ready", "custom": "NeedsChange"}
    site.apply(plan("-o", "yaml").out).run(90)
    assert (site.states, site["anywhere"].spec.image) == ({"anywhere": "Impossible"}, OLD)


def test_a_pool_moves_to_the_same_cards_or_to_a_new_name(site, plan):
    site.serve("chat")
    assert (plan().code, proposed(plan)["pools"]) == (0, [{"from": "a", "to": "b"}])
    assert proposed(plan, "--pool", "a=x")["pools"] == [{"from": "a", "to": "x"}]
    site.cluster.delete_node("b1")
    result = plan("-o", "json")
    [pool] = result.json["newPools"]
    assert (states(result), pool["driverFloor"]) == ({"chat": "NeedsPool"}, 580)
    assert result.json["migration"]["spec"]["pools"] == [{"from": "a", "to": pool["name"]}]
    assert pool["name"] not in ("a", "b", "x")


def test_a_full_pool_needs_gpus(site, plan):
    site.serve("chat").serve("hog", "b", image=NEW, gpus={"count": 8})
    assert states(plan("-o", "json"))["chat"] == "NeedsGPUs"


@pytest.mark.parametrize("mirror", [MIRROR, FLAT])
def test_a_mirror_is_kept_and_gets_the_image_first(site, plan, mirror):
    site.serve("chat", image=f"{mirror}@{OLD_DIGEST}")
    [entry] = plan("-o", "json").json["deployments"]
    assert (entry["state"], entry["command"]) == ("NeedsChange", f"crane copy {TARGET} {mirror}:{NEW_TAG}")
    assert entry["command"] in plan("-o", "yaml").err
    assert proposed(plan)["pools"] == [{"from": "a", "to": "b"}]
    for digest in (OTHER_DIGEST, NEW_DIGEST):  # A copy of one platform, and then of all.
        site.push(f"{mirror}:{NEW_TAG}", digest)
        assert rules(plan) == {f"{mirror}@{OLD_DIGEST}": f"{mirror}:{NEW_TAG}@{digest}"}
        assert plan().code == 0


@pytest.mark.parametrize("image", [CUSTOM, f"{MIRROR}:v0.32.0-patched", "lmcache/vllm-openai:v0.3.9"])
def test_a_custom_image_moves_only_to_its_rebuild(site, plan, image):
    site.push(image, CUSTOM_DIGEST, is_old=True)
    site.serve("chat", image=image)
    printed = plan("-o", "yaml")
    assert (printed.code, printed.out) == (1, "")
    assert "check --deep" in plan("-o", "json").json["deployments"][0]["nextAction"]
    site.push("example.com/acme:2", OTHER_DIGEST)
    assert rules(plan, "--image", f"{image}=example.com/acme:2") == {
        image: f"example.com/acme:2@{OTHER_DIGEST}"
    }


def test_a_rule_takes_no_other_build_of_its_tag(site, plan):
    site.push(f"{FLAT}:latest", OLD_DIGEST, is_old=True)
    site.serve("chat", image=FLAT)
    assert rules(plan).keys() == {f"{FLAT}:latest"}
    site.push(f"{FLAT}:latest", CUSTOM_DIGEST, is_old=True)
    site.serve("custom", image=f"{FLAT}:latest@{CUSTOM_DIGEST}")
    assert rules(plan).keys() == {f"{FLAT}@{OLD_DIGEST}"}


def test_stale_facts_hide_neither_an_old_driver_nor_an_old_card(site, plan):
    stale = {"imageFacts": {"cuda": "12.9", "architectures": ["7.0", "9.0"]}}
    site.serve("chat", compatibility=stale).serve("volta", "v", compatibility=stale)
    assert states(plan("-o", "json")) == {"chat": "NeedsChange", "volta": "Impossible"}
    site.apply(plan("-o", "yaml").out).until_phase("Completed")
    assert (site.states, site["chat"].spec.placement.pools) == (
        {"chat": "Moved", "volta": "Impossible"},
        ["b"],
    )


def test_the_way_back_is_checked_and_copied(site, plan):
    site.serve("chat").serve("mirrored", image=f"{MIRROR}:{OLD_TAG}")
    site.cluster.registry.delete(f"{MIRROR}@{OLD_DIGEST}")
    ways = plan("-o", "json", "--mirror", "example.com/keep/").json["wayBack"]
    assert [(way["digest"], way["pullable"], way["mirrorCommand"]) for way in ways] == [
        (OLD_DIGEST, False, None),
        (OLD_DIGEST, True, f"crane copy {HUB}@{OLD_DIGEST} example.com/keep/{OLD}"),
    ]


def test_the_table_has_commands_that_can_be_pasted(site, plan):
    site.serve("volta", "v")
    site.stack = GpuStack(gpu_operator="24.9.2")
    for name, image in (("legacy", OLD), ("trainer", "example.com/torch")):
        owner = Owner("ml", "Deployment", name)
        site.workloads[owner] = [AuditedPod(owner, GpuPod((GpuContainer(image),), ()))]
    out = plan("--owner", "o'neil;  $(id)").out
    [pin] = [shlex.split(line) for line in out.splitlines() if "kubectl patch" in line]
    assert yaml.safe_load(pin[-1])["spec"]["pin"]["owner"] == "o'neil;  $(id)"
    assert all(text in out for text in ("24.9.2", "25.3.1", "vllm-fleet adopt legacy -n ml"))
    assert "trainer" not in out


def test_a_selection_narrows_the_migration_or_says_that_it_is_empty(site, plan):
    site.serve("chat", labels={"tier": "prod"}).serve("test").serve("far", namespace="far")
    assert states(plan("-o", "json", "-n", "default", "-l", "tier notin (prod, x)")) == {"test": "Ready"}
    nothing = plan("-o", "yaml", "-l", "tier=none")
    assert (nothing.code, nothing.out, "select no VLLMDeployment" in nothing.err) == (1, "", True)


def test_a_selector_is_read_as_kubectl_reads_it():
    assert label_selector("a==1, b!=2,c in (3, 4),!d,example.com/e") == {
        "matchLabels": {"a": "1"},
        "matchExpressions": [
            {"key": "b", "operator": "NotIn", "values": ["2"]},
            {"key": "c", "operator": "In", "values": ["3", "4"]},
            {"key": "d", "operator": "DoesNotExist"},
            {"key": "example.com/e", "operator": "Exists"},
        ],
    }


def test_git_gets_the_patches_and_after_undo_the_reverts(site, plan, cli):
    def patches():
        return [each["spec"] for each in yaml.safe_load_all(cli("plan", "cuda13", "--patches").out)]

    site.serve("chat").apply(plan("-o", "yaml", "--spec-changes", "external").out).run()
    assert patches() == [{"image": TARGET, "placement": {"pools": ["b"]}}]
    site["chat"].edit(**patches()[0])
    site.until_phase("Completed")
    assert patches() == []
    [way] = cli("plan", "migration/cuda13", "-o", "json").json["wayBack"]
    assert (way["digest"], way["pullable"]) == (OLD_DIGEST, True)
    site.command("undo")
    site.until_phase("RolledBack")
    assert patches() == [{"image": OLD, "placement": {"pools": ["a"]}}]


def test_a_file_is_told_what_matches_nothing_and_who_came_first(site, plan, cli, save):
    site.serve("chat").apply(plan("-o", "yaml", "--spec-changes", "External").out).run()
    images = [{"from": "typo:*", "to": NEW}, {"from": OLD, "to": NEW}]
    overrides = [{"namespace": "default", "name": "chat", "spec": {"env": None}}]
    result = cli("plan", "-f", save(migration("second", images=images, overrides=overrides)), "-o", "json")
    assert [finding["code"] for finding in result.json["findings"]] == ["MatchesNothing", "Overlap"]
    assert "spec.overrides[0].spec.env is null" in result.err
    assert "it holds Migration" in cli("plan", "-f", save(migration() | {"kind": "Migration"})).failure
    assert "cannot be changed" in cli("plan", "-f", save(migration("cuda13"))).failure


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "one of --to"),
        (f"cuda13 --to {NEW}", "one of --to"),
        ("cuda13 -n ml", "--namespace goes with --to"),
        ("absent", "no CUDAMigration is named absent"),
        ("--to vllm/VLLM", "--to: 'vllm/VLLM' is not a valid image"),
        (f"--to {HUB}:v9.9.9", "does not exist"),
        (f"--to {NEW} --name Big", "--name must be lower-case"),
        (f"--to {NEW} --pool a", "--pool takes OLD=NEW"),
        (f"--to {NEW} --pool a=b --pool a=c", "maps a twice"),
        (f"--to {NEW} --pool a=b/c", "spec.pools[0].to"),
        (f"--to {NEW} -l a=(b", "--selector"),
        (f"--to {NEW} --spec-changes git", "specChanges"),
        (f"--to {NEW} --provider moon", "gke"),
        (f"--to {NEW} --mirror mine", "registry's host"),
    ],
)
def test_bad_input_is_named(site, cli, line, cause):
    assert cause in cli("plan", *line.split()).failure


@pytest.mark.parametrize(("mirror", "release"), [(MIRROR, "v0.33.0"), (FLAT, NEW_TAG)])
def test_a_mirror_needs_no_copy_for_a_deployment_to_be_skipped(site, plan, mirror, release):
    """The release table tells what the image is, or else the same digest in another repository."""
    site.push(f"{HUB}:{release}", NEW_DIGEST)
    site.serve("volta", "v", image=f"{mirror}:{OLD_TAG}")
    site.serve("chat", image=OLD if mirror == FLAT else f"{mirror}:{OLD_TAG}")
    site.apply(plan("-o", "yaml", to=f"{HUB}:{release}").out).run(60)
    assert site.states["volta"] == "Impossible"


def test_the_pool_to_create_is_the_one_that_the_migration_waits_for(site, plan):
    for node in ("b1", "v1", "x1"):
        site.cluster.delete_node(node)
    site.cluster.add_node("taken", "ar580", driver="575.57.08")
    report = site.serve("chat") and plan("-o", "json").json
    [move], [pool] = report["migration"]["spec"]["pools"], report["newPools"]
    assert move["to"] == pool["name"] != "ar580"


def test_an_override_names_only_what_it_changes_and_only_patches_shows_the_rest(site, plan, cli):
    variables = {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1", "WANDB_API_KEY": "hunter2hunter2"}
    site.serve("chat", env=[{"name": name, "value": value} for name, value in variables.items()])
    printed = plan("-o", "yaml", "--spec-changes", "External")
    assert yaml.safe_load(printed.out)["spec"]["overrides"] == [
        {"namespace": "default", "name": "chat", "edits": {"removeEnv": ["VLLM_ENABLE_CUDA_COMPATIBILITY"]}}
    ]
    site.apply(printed.out).run()
    table = cli("plan", "cuda13").out
    assert ("REDACTED" in table, "hunter2" in table) == (True, False)
    assert "hunter2" not in cli("plan", "cuda13", "-o", "json").out
    assert "hunter2" in cli("plan", "cuda13", "--patches").out


@pytest.mark.parametrize(
    "change",
    [{"spec": {"env": [{"name": "LOGIN", "value": "fake-1"}]}}, {"edits": {"setEnv": {"LOGIN": "fake-1"}}}],
)
def test_a_secret_in_a_users_override_is_warned_of(site, cli, save, change):
    site.serve("chat")
    overrides = [{"namespace": "default", "name": "chat", **change}]
    table = cli("plan", "-f", save(migration(images=[{"from": OLD, "to": NEW}], overrides=overrides))).out
    assert "default/chat has an override that spells out" in table
    assert "fake-1" not in table


def test_it_is_not_ready_with_more_deployments_than_the_operator_takes(site, plan, monkeypatch):
    monkeypatch.setattr("vllm_fleet.migration.state.MOST_DEPLOYMENTS", 1)
    result = site.serve("one").serve("two") and plan("-o", "json")
    assert (result.code, [each["code"] for each in result.json["findings"]]) == (1, ["TooManyDeployments"])


def test_of_two_that_were_applied_together_it_blocks_the_one_that_the_operator_does(site, plan, cli):
    spec = yaml.safe_load(site.serve("chat") and plan("-o", "yaml").out)["spec"] | {"paused": True}
    site.migrate("cuda13", **spec).migrate("later", **spec).run()
    assert site.migrations["later"].status.reason == "Overlap"
    for name, codes in (("cuda13", []), ("later", ["Overlap"])):
        assert [each["code"] for each in cli("plan", name, "-o", "json").json["findings"]] == codes
