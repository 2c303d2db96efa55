"""`inventory` for people: a row for each kind of node in a pool, and then what runs there."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from vllm_fleet.cli.reports.inventory import Inventory, NodeEntry, total
from vllm_fleet.cli.reports.page import ReportWriter
from vllm_fleet.util.text import some


def print_inventory(inventory: Inventory) -> None:
    page = ReportWriter()
    if not inventory.pools:
        page.text("No node has an NVIDIA GPU, going by its labels and resources.")
        return
    empty = [
        (pool.name, 0, pool.declared.product, pool.declared.driver, None, None, 0, 0)
        for pool in inventory.pools
        if pool.declared and not pool.nodes
    ]
    rows = [*_rows(inventory.nodes), *empty]
    page.table(("POOL", "NODES", "CARD", "DRIVER", "CUDA", "CC", "GPUS", "FREE"), rows)
    for remark in _remarks(inventory.nodes):
        page.gap()
        page.text(remark)
    workloads = [
        (pool.name, workload.namespace, f"{workload.kind}/{workload.name}", workload.pods, workload.gpus)
        for pool in inventory.pools
        for workload in pool.workloads or ()
    ]
    if workloads:
        page.gap()
        page.table(("POOL", "NAMESPACE", "WORKLOAD", "PODS", "GPUS"), workloads)


def _rows(nodes: Sequence[NodeEntry]) -> Iterator[Sequence[object]]:
    alike: dict[tuple[str | None, ...], list[NodeEntry]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.pool):
        card = re.sub("^NVIDIA[- ]", "", node.product) if node.product else node.card
        alike[node.pool, card, node.driver, node.cuda, node.compute_capability].append(node)
    for (pool, *facts), members in alike.items():
        gpus, free = total(node.gpus for node in members), total(node.free_gpus for node in members)
        yield pool, len(members), *facts, gpus, free


def _remarks(nodes: Sequence[NodeEntry]) -> Iterator[str]:
    if names := [f"{node.name} ({node.unavailable})" for node in nodes if node.unavailable]:
        yield f"Taking no pods, so none of their GPUs is free: {some(names)}."
    if names := [node.name for node in nodes if (node.allocatable_gpus or 0) > (node.gpus or 0)]:
        yield f"FREE counts shares or slices of a card on {some(names)}."
    if names := [node.name for node in nodes if not (node.cuda and node.compute_capability)]:
        yield f"GPU Feature Discovery's labels are missing or unreadable on {some(names)}."
    for message in dict.fromkeys(node.contradiction for node in nodes if node.contradiction):
        yield f"{some([node.name for node in nodes if node.contradiction == message])}: {message}"
