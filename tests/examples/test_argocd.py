"""The health checks, run as Argo CD runs them: Lua 5.1, the global `obj`, and no string or math library."""

from pathlib import Path

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from vllm_fleet.api.crds import definitions
from vllm_fleet.api.migration_status import MigrationPhase
from vllm_fleet.api.status import Phase

ROOT = Path(__file__).parents[2]
SCRIPTS = yaml.safe_load((ROOT / "examples/argocd/health.yaml").read_text())["data"]
KINDS = ("VLLMDeployment", "CUDAMigration")
DEPLOYMENT = {"Healthy": "Healthy", "Progressing": "Progressing", "Paused": "Suspended"}
MIGRATION = {"Completed": "Healthy", "Progressing": "Progressing", "Paused": "Suspended"}


def health(kind, status, mode="Patch"):
    lua = LuaRuntime()
    lua.execute("getmetatable('').__index = nil; string, math, io, os = nil")
    manifest = {"metadata": {"generation": 2}, "spec": {"specChanges": mode}, "status": status}
    lua.globals().obj = lua.table_from(manifest, recursive=True)
    return dict(lua.execute(SCRIPTS[f"resource.customizations.health.vllmfleet.io_{kind}"]))


def status(phase, reason="Other", generation=2, **others):
    conditions = [{"type": kind, "status": str(holds), "message": kind} for kind, holds in others.items()]
    conditions.append({"type": "Ready", "reason": reason})
    return {
        "observedGeneration": generation,
        "phase": str(phase),
        "message": "Why.",
        "conditions": conditions,
    }


def test_the_keys_name_our_kinds():
    specs = [definition["spec"] for definition in definitions()]
    assert set(SCRIPTS) < {f"resource.customizations.health.{s['group']}_{s['names']['kind']}" for s in specs}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "stale", [None, {}, status("Healthy", generation=1), status("RolledBack", generation=1)]
)
def test_a_status_of_an_earlier_spec_counts_for_nothing(kind, stale):
    assert health(kind, stale, "External")["status"] == "Progressing"


@pytest.mark.parametrize("phase", Phase)
def test_each_phase_of_a_deployment(phase):
    expected = {"status": DEPLOYMENT.get(phase, "Degraded"), "message": "Why."}
    assert health("VLLMDeployment", status(phase)) == expected


@pytest.mark.parametrize("phase", MigrationPhase)
def test_each_phase_of_a_migration(phase):
    expected = {"status": MIGRATION.get(phase, "Degraded"), "message": f"{phase}: Why."}
    assert health("CUDAMigration", status(phase, ManifestsCurrent=True)) == expected


@pytest.mark.parametrize("reason", ["AwaitingMigration", "PausedByMigration"])
@pytest.mark.parametrize(("serves", "expected"), [(True, "Healthy"), (False, "Degraded")])
def test_a_held_deployment_holds_up_no_sync(reason, serves, expected):
    assert health("VLLMDeployment", status("Paused", reason, Available=serves))["status"] == expected


@pytest.mark.parametrize("phase", MigrationPhase)
def test_a_migration_never_stands_in_the_way_of_the_commit_that_it_needs(phase):
    assert health("CUDAMigration", status(phase), "External")["status"] == "Healthy"
    assert health("CUDAMigration", status(phase, ManifestsCurrent=False)) == {
        "status": "Healthy",
        "message": f"{phase}: Why. ManifestsCurrent",
    }


@pytest.mark.parametrize("reason", ["NothingToMove", "NeedsPool", "NeedsGPUs", "NeedsChange", "PausedInSpec"])
def test_nor_in_the_way_of_a_later_wave_that_brings_what_it_lacks(reason):
    assert health("CUDAMigration", status("Blocked", reason))["status"] == "Healthy"


@pytest.mark.parametrize("reason", ["Overlap", "TooManyDeployments"])
def test_a_migration_that_will_not_run_fails_the_sync(reason):
    assert health("CUDAMigration", status("Blocked", reason), "External")["status"] == "Degraded"


@pytest.mark.parametrize("kind", KINDS)
def test_a_phase_of_a_later_release_is_unknown(kind):
    assert health(kind, {"observedGeneration": 2, "phase": "Novel"})["status"] == "Unknown"
