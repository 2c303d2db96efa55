"""`plan` as JSON. Scripts rely on these keys, and null means unknown."""

from vllm_fleet.api.base import Manifest, Model
from vllm_fleet.api.findings import Finding
from vllm_fleet.cli.reports.inventory import Inventory
from vllm_fleet.migration.runbook.commits import Commit
from vllm_fleet.migration.runbook.entries import PlanEntry
from vllm_fleet.migration.runbook.hardware import DeadEnd
from vllm_fleet.migration.runbook.pool_request import Recipe
from vllm_fleet.migration.runbook.rollback import RollbackImage


class NewPool(Model):
    name: str
    old_pool: str
    exists: bool
    product: str | None
    driver_floor: int | None
    resource: str
    gpus_per_node: int
    peak_gpus: int
    nodes: int
    cards: int | None
    cards_at_peak: int | None
    summary: str
    recipe: Recipe | None


class StackVersions(Model):
    gpu_operator: str | None
    device_plugin: str | None
    container_toolkit: str | None
    findings: list[Finding]


class OtherWorkload(Model):
    namespace: str
    kind: str
    name: str
    images: list[str]


class Plan(Model):
    name: str
    target: str | None
    """What --to resolved to."""
    ready: bool
    deployments: list[PlanEntry]
    findings: list[Finding]
    inventory: Inventory
    gpu_stack: StackVersions
    way_back: list[RollbackImage]
    dead_ends: list[DeadEnd]
    new_pools: list[NewPool]
    copies: list[str]
    """The commands that put the new image on the mirrors that lack it."""
    other_workloads: list[OtherWorkload]
    commits: list[Commit]
    migration: Manifest | None
    """None if there is nothing that it could move."""
