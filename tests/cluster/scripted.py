"""A simulation in which a test scripts the images, the pods and the results of the checks."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tests.cluster.objects import DEPLOYMENT, GPU, TRAFFIC, name_of
from tests.cluster.registry import Registry
from tests.cluster.scripted_kubelet import ScriptedKubelet
from tests.cluster.simulation import Simulation
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.controllers.deployment.reconciler import Reconciler
from vllm_fleet.controllers.migration.reconciler import MigrationReconciler
from vllm_fleet.rollout.analysis import Observation, Stage

NOTICE_SECONDS = 3
"""The controller has reacted to any change within this."""
_VERIFY_SECONDS = 5
_CONTROLLER = "vllm_fleet.controllers.deployment"


class Monitor(NamedTuple):
    stage: Stage
    report: Callable


def _verdict_by_image(pod):
    is_bad = "garbage" in pod["spec"]["containers"][0]["image"]
    return Check(name="outputs", result=Result.FAIL if is_bad else Result.PASS, target="9.9")


class ScriptedSimulation(Simulation):
    """An image's name says how it behaves: crash, stuck, garbage (fails verify), missing, or else well."""

    # Changes that come during a write are then taken together, which saves a quarter of the reconciles.
    latency = 0.05

    def __init__(self, **options):
        super().__init__(namespace="default", **options)
        self.registry = Registry(self.oldest_drivers)
        self.hardware = {}
        """By pool, the options of `add_node`."""
        self.verify = _verdict_by_image
        self.monitors = []
        """Those that run. Each reports once that it has found nothing new."""
        self.on_change = []
        """Called whenever the promises are checked."""
        self._checked, self._stalled = None, {}

    def __enter__(self):
        super().__enter__()
        self.kubernetes.spreads_pods = True
        # As the operator's own process does. By default the collector takes a seventh of the time.
        self.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(20_000)
        return self

    def add_nodes(self, nodes):
        """`nodes` maps a name to its GPUs. The name's first letter is its pool."""
        for name, gpus in nodes.items():
            self.add_node(name, name[0], gpus=gpus, **self.hardware.get(name[0], {}))

    def set_gpus(self, node, gpus):
        resources = {GPU: str(gpus)}
        self.api.patch("Node", node, None, {"status": {"capacity": resources, "allocatable": resources}})

    def cordon(self, node, unschedulable=True):
        self.api.patch("Node", node, None, {"spec": {"unschedulable": unschedulable}})

    def reserve(self, node):
        """It takes no new pod. Unlike a cordon, this moves none."""
        self.api.patch(
            "Node", node, None, {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}
        )

    @property
    def cordoned(self):
        return [name_of(node) for node in self.api.list("Node") if node["spec"].get("unschedulable")]

    def delete_node(self, name):
        """Its pods stay Terminating, since no kubelet is there to confirm their end."""
        self.api.delete("Node", name)
        for pod in self.api.list("Pod"):
            if pod["spec"].get("nodeName") == name:
                self.delete_pod(pod)

    def delete_pod(self, pod):
        self.excuse_loss_of([pod], NOTICE_SECONDS)
        self.api.delete("Pod", name_of(pod), pod["metadata"]["namespace"])

    def add_namespace(self, name):
        metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def declare_pools(self, *pools):
        kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "CompatibilityPolicy"}
        self.api.apply(kind | {"metadata": {"name": "default"}, "spec": {"pools": list(pools)}})

    def add_foreign_pod(self, node, gpus, *, deployment=None, traffic=None, terminating=False):
        """In the namespace `other`. With no node it is left to the scheduler."""
        labels = {key: value for key, value in ((DEPLOYMENT, deployment), (TRAFFIC, traffic)) if value}
        metadata = {"name": f"stranger-{node or 'pending'}", "namespace": "other", "labels": labels}
        if terminating:
            metadata["deletionTimestamp"] = self.api.timestamp(after=3600)
        spec = {"containers": [{"name": "main", "image": "torch", "resources": {"limits": {GPU: str(gpus)}}}]}
        spec |= {"nodeName": node} if node else {}
        self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def remove_foreign_pods(self):
        for pod in self.api.list("Pod", "other"):
            self.api.delete("Pod", name_of(pod), "other", grace=0)

    def set_gateway(self, *, works):
        self.kubernetes.accepts_routes = works
        self.kubernetes.wake()

    @contextmanager
    def stalled(self, work):
        """Holds up a loop (`deployments` or `migrations`) or a check (`monitor` or `reference`)."""
        self._stalled[work] = asyncio.Event()
        yield
        self._stalled.pop(work).set()

    def wait_for(self, description, probe, timeout=4000):
        """Status comes before its effects, so this also lets the writes under way finish."""
        found, writes = super().wait_for(description, probe, timeout), None
        while writes != len(self.writes):
            writes = len(self.writes)
            self.run(3 * self.latency)
        return found

    def stop_operator_when(self, holds):
        """Runs until the first write after which `holds`. The operator stays down until it is started."""

        def is_fatal(_):
            if is_due := bool(holds()):
                self.stop_operator()
            return is_due

        usual, self.is_fatal, deaths = self.is_fatal, is_fatal, self.deaths
        self.wait_for("the operator to stop", lambda: self.deaths > deaths)
        self.is_fatal = usual

    def _start_pods(self):
        stand_ins = {"verify": self._verify, "monitor": self._monitor, "record_reference": self._reference}
        self.enter_context(patch.multiple(f"{_CONTROLLER}.checks", **stand_ins))
        for work, owner in (("deployments", Reconciler), ("migrations", MigrationReconciler)):
            self.enter_context(patch.object(owner, "reconcile", self._stallable(work, owner.reconcile)))
        # As a loop with a large plan rests. It saves a pass for each write of a rollout.
        self.enter_context(patch("vllm_fleet.controllers.migration.reconciler.SETTLING_SECONDS", 0.6))
        # This cache goes by the real clock.
        self.enter_context(patch(f"{_CONTROLLER}.images.SHARED_TAG_SECONDS", 0))
        self.kubelet = ScriptedKubelet(self.api, self.loop)
        return self.kubelet

    async def _verify(self, _, *, target, **__):
        [pod] = [pod for pod in self.api.list("Pod") if name_of(pod) == target.name]
        await asyncio.sleep(_VERIFY_SECONDS)
        return [self.verify(pod)]

    async def _monitor(self, session, sides, evidence, stage, report):
        self.monitors.append(monitor := Monitor(stage, report))
        try:
            await self._turn_of("monitor")
            report(Observation(evidence, None, None))
            await asyncio.Future()
        finally:
            self.monitors.remove(monitor)

    async def _reference(self, session, endpoint):
        await self._turn_of("reference")
        return "As simulated."

    def _stallable(self, work, reconcile):
        async def in_its_turn(*arguments):
            await self._turn_of(work)
            return await reconcile(*arguments)

        return in_its_turn

    async def _turn_of(self, work):
        if work in self._stalled:
            await self._stalled[work].wait()

    def _check(self):
        if self._checked == self.api.version:
            return
        self._checked = self.api.version
        super()._check()
        try:
            for listener in self.on_change:
                listener()
        except AssertionError as error:
            self._fail(error)
