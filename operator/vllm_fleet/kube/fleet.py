"""The GPU nodes and the CompatibilityPolicy, kept current: what every verdict starts from."""

from collections.abc import Callable
from typing import Any

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import POLICY_NAME
from vllm_fleet.api.policy import CompatibilityPolicy, PolicySpec
from vllm_fleet.compat.dra import DRIVER, Slice, read_slice
from vllm_fleet.compat.fleet import Fleet
from vllm_fleet.compat.nodes import Node, gpu_node
from vllm_fleet.kube import resources
from vllm_fleet.kube.cache import Cache
from vllm_fleet.kube.client import Kube


class FleetWatch:
    """Its owner runs the `caches`. A node's heartbeat is no change."""

    def __init__(self, kube: Kube, on_change: Callable[[], None]) -> None:
        self.policy = PolicySpec()
        self.fleet = Fleet.under(self.policy)
        self._on_change = on_change
        self._nodes = Cache(kube, resources.NODES, trim=gpu_node, on_change=self._node_changed)
        self._slices: Cache[Slice] = Cache(
            kube,
            resources.RESOURCE_SLICES,
            trim=read_slice,
            on_change=self._slice_changed,
            fields=f"spec.driver={DRIVER}",
            index=lambda each: each.node,
            optional=True,
        )
        # Not through kopf, which cannot say when a list is complete: we must not judge without the policy.
        policies = Cache(kube, resources.COMPATIBILITY_POLICIES, trim=_policy, on_change=self._policy_changed)
        self.caches: list[Cache[Any]] = [self._nodes, self._slices, policies]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self.fleet.put(self._with_slices(new))
        elif old:
            self.fleet.remove(old.name)
        self._on_change()

    def _slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        for each in (old, new):
            if each and (node := self._nodes.get(each.node)):
                self._node_changed(node, node)

    def _with_slices(self, node: Node) -> Node:
        return node.with_slices(self._slices.indexed(node.name))

    def _policy_changed(self, old: PolicySpec | None, new: PolicySpec | None) -> None:
        self.policy = new or PolicySpec()
        self.fleet = Fleet.under(self.policy, map(self._with_slices, self._nodes.values()))
        self._on_change()


def _policy(manifest: Manifest) -> PolicySpec | None:
    if manifest["metadata"]["name"] != POLICY_NAME:
        return None
    return CompatibilityPolicy.model_validate(manifest).spec
