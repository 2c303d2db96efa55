"""What the tests of migrations share: small fleets, parts of a spec, and the input of one decision."""

import asyncio

import pytest

from tests.cluster.api import Transport
from tests.cluster.fleet import MOVE, OLD, STEPS, Fleet
from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import DIGEST
from tests.rollout.samples import NOW, healthy, usage_of
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.cli.plan.cluster import read_snapshot
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.migration.plan import changes, image_request, plan
from vllm_fleet.migration.runbook.commits import commits
from vllm_fleet.migration.snapshot import ClusterSnapshot, DeploymentView
from vllm_fleet.migration.state import MigrationInput

MISSING = "example.com/missing:cu13"
PIN = {"owner": "search", "until": "2027-06-01"}
EAGER = {"extraArgs": ["--enforce-eager"]}
both_modes = pytest.mark.parametrize("mode", ["Patch", "External"])

_OLD_PIN = ImagePin(digest=DIGEST, env={"amd64": env("12.9.1", "7.0 8.0 9.0")})
_NEW_PIN = ImagePin(digest=f"sha256:{'cd' * 32}", env={"amd64": env()})


def single(cluster, **spec):
    return Fleet(cluster, {"a1": 4, "b1": 4}, "x", **spec)


def pair(cluster, **spec):
    """Two deployments, x and y, and room for both on either pool."""
    return Fleet(cluster, {"a1": 4, "b1": 4}, "x", "y", **spec)


def override(name, **patch):
    return {"namespace": "default", "name": name, "spec": patch}


def wave(**match):
    return {"selector": {"matchLabels": match}}


def due_commits(site):
    """As `plan --patches` finds them."""
    migration = CUDAMigration.model_validate(site.migration.get())
    snapshot = asyncio.run(read_snapshot(Kube(Transport(site.cluster.api)), None))
    return list(commits(migration, migration.status.deployments, snapshot))


def migration_input(names=("x",), deployment=None, **spec):
    """A new migration, over deployments that serve OLD. As in a Fleet, the pools a and v cannot run NEW."""
    nodes = fleet(
        node("a1", labels("12.9", "575.57.08", pool="a"), 4),
        node("b1", labels(pool="b"), 2),
        node("v1", labels(capability="7.0", pool="v"), 2),
    )
    usual = {"image": OLD, "replicas": 2, "placement": {"pools": ["a"]}, "rollout": {"steps": STEPS}}
    rollouts = [healthy(nodes, name, _OLD_PIN, **usual | (deployment or {})) for name in names]
    views = [
        DeploymentView(
            each.deployment, {}, {each.stable.hash: each.stable.resolved.revision}, each.stable.pods
        )
        for each in rollouts
    ]
    pods = [pod for view in views for pod in view.pods]
    snapshot = ClusterSnapshot(PolicySpec(), nodes, {view.key: view for view in views}, pods, usage_of(pods))
    metadata = {"name": "cuda13", "uid": "cuda13", "generation": 1}
    migration = CUDAMigration.model_validate({"metadata": metadata, "spec": MOVE | spec})
    lookups = {
        view.key: {image: _look_up(image) for image in image_request(view, change).images}
        for view, change in changes(migration.spec, snapshot)
    }
    return MigrationInput(NOW, migration, snapshot, list(plan(migration.spec, snapshot, lookups)))


def _look_up(image):
    if image == MISSING:
        return Finding(code="ImageNotFound", message=f"{image} does not exist.", fix="Push it.")
    return _OLD_PIN if "cu12" in image or DIGEST in image else _NEW_PIN
