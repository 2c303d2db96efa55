"""Brings a deployment's children in line with a decision, in an order that keeps requests served."""

import json
from collections.abc import Awaitable

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.findings import Finding
from vllm_fleet.api.names import COPY_ANNOTATION, DRIVER_ANNOTATION
from vllm_fleet.clients.kube.errors import Conflict, KubeError
from vllm_fleet.controllers.api_errors import NotOurs, refusal
from vllm_fleet.controllers.cluster_cache import ClusterCache
from vllm_fleet.controllers.deployment.writer import Writer
from vllm_fleet.controllers.records import NODE_ANNOTATION, RECORD_ANNOTATION, Child
from vllm_fleet.manifests.children import disruption_budget, replica_set, service
from vllm_fleet.manifests.drain import DRAIN_ANNOTATION, drain_settings
from vllm_fleet.manifests.gateway import http_route, revision_service
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.revision import controller_revision
from vllm_fleet.manifests.service_adoption import ServiceAdoption
from vllm_fleet.manifests.traffic_state import TrafficState, role_metadata
from vllm_fleet.manifests.warmup import prefetch_job
from vllm_fleet.rollout.changes import driver_under
from vllm_fleet.rollout.input import RolloutInput
from vllm_fleet.rollout.machine import Decision


class Applier:
    """One pass. A child that is refused is noted in `refused`, and does not hold up the others."""

    def __init__(
        self, world: RolloutInput, decision: Decision, cluster: ClusterCache, writer: Writer
    ) -> None:
        self.refused: Finding | None = None
        self._world = world
        self._decision = decision
        self._cluster = cluster
        self._writer = writer
        self._deployment = world.deployment
        self._owner = world.deployment.metadata

    async def record_revisions(self) -> None:
        """Comes before the status that names them: a digest must never be known to status alone."""
        for state in self._world.revisions.values():
            reference = self._world.references.get(state.hash)
            outputs = reference.outputs if reference else None
            await self._ensure(controller_revision(self._owner, state.resolved.revision, outputs))

    async def run(self, *, with_service: bool, takeover: ServiceAdoption | None) -> None:
        """Traffic arrives before it leaves, and leaves before any pod does."""
        if not await self._attempt("Pod", "", self._assign_roles()):
            return
        await self._route()
        for revision, want in self._decision.wants.items():
            await self._ensure(self._replica_set(revision))
            keep_one_of = want.replicas if want.keeps_last_pod else None
            await self._ensure(disruption_budget(self._deployment, revision, keep_one_of))
            await self._replace_misplaced_pods(revision)
        await self._prefetch()
        has_service = with_service and bool(self._decision.wants) and await self._serve(takeover)
        children = self._cluster.children_of(self._owner, self._deployment.service_name)
        # A ReplicaSet goes last: after a crash, it is what shows that its budget and Service are left over.
        for child in sorted(children, key=lambda child: child.kind == "ReplicaSet"):
            if self._is_obsolete(child, has_service=has_service):
                await self._attempt(child.kind, child.name, self._writer.delete(self._owner, child))

    async def _serve(self, takeover: ServiceAdoption | None) -> bool:
        """Returns whether the Service now leads to our pods."""
        if takeover is None:
            return await self._ensure(service(self._deployment))
        if takeover.is_in_force:
            return True
        is_due = takeover.has_happened or self._world.can_carry_all_traffic
        name = self._deployment.service_name
        return is_due and await self._attempt("Service", name, self._writer.take_over(takeover))

    async def _assign_roles(self) -> None:
        drain = drain_settings(self._deployment.spec.drain)
        roles = [
            (pod, want.roles[pod.name])
            for revision, want in self._decision.wants.items()
            for pod in self._world.revisions[revision].pods
        ]
        for pod, role in sorted(roles, key=lambda entry: entry[1] is not TrafficState.SERVING):
            driver = pod.first_driver or driver_under(pod, self._world.fleet)
            copy = self._decision.copy_settings.get(pod.name)
            if (pod.role, pod.drain_settings, pod.first_driver, pod.copy_setting) != (
                role,
                drain,
                driver,
                copy,
            ):
                metadata = role_metadata(role)
                metadata["annotations"] |= {DRAIN_ANNOTATION: drain, COPY_ANNOTATION: copy}
                if driver:
                    metadata["annotations"][DRIVER_ANNOTATION] = driver
                live = await self._writer.patch_pod(pod, metadata)
                if (
                    pod.ready
                    and role is TrafficState.SERVING
                    and not (live and live.ready and not live.terminating)
                ):
                    raise Conflict(f"the decision counted on pod {pod.name}, which can no longer serve")

    async def _route(self) -> None:
        gateway, route = self._deployment.spec.traffic.gateway, self._decision.status.route
        if gateway and route:
            backends = [
                await self._ensure(revision_service(self._owner, name)) for name in self._decision.wants
            ]
            if all(backends):
                await self._ensure(http_route(self._owner, gateway, route.weights))

    def _replica_set(self, revision: str) -> Manifest:
        state, want = self._world.revisions[revision], self._decision.wants[revision]
        warm_nodes = [job.node for job in state.prefetches if job.node and not job.failed]
        manifest = replica_set(self._deployment, state.resolved, want.replicas, want.role, warm_nodes)
        record = controller_revision(self._owner, state.resolved.revision)
        copy = json.dumps(
            record | {"metadata": {"annotations": record["metadata"]["annotations"]}}, sort_keys=True
        )
        return merge(manifest, {"metadata": {"annotations": {RECORD_ANNOTATION: copy}}})

    async def _replace_misplaced_pods(self, revision: str) -> None:
        for pod in self._world.revisions[revision].pods:
            if pod.name in self._decision.misplaced:
                await self._attempt("Pod", pod.name, self._writer.delete_pod(pod))

    async def _prefetch(self) -> None:
        rollout = self._decision.status.rollout
        if rollout and self._decision.prefetch_nodes:
            target = self._world.revisions[rollout.revision]
            for node in set(self._decision.prefetch_nodes) - {job.node for job in target.prefetches}:
                job = prefetch_job(self._owner, target.resolved, node)
                await self._ensure(merge(job, {"metadata": {"annotations": {NODE_ANNOTATION: node}}}))

    def _is_obsolete(self, child: Child, *, has_service: bool) -> bool:
        world, status = self._world, self._decision.status
        match child.kind:
            case "HTTPRoute":
                return world.spec.traffic.gateway is None
            case "Service" if child.revision is None:  # A renamed one goes only once its successor exists.
                return child.name != self._deployment.service_name and has_service
            case "Service" if world.spec.traffic.gateway is None:
                return True
            case "Job":
                return not (
                    self._decision.prefetch_nodes
                    and status.rollout
                    and status.rollout.revision == child.revision
                )
            case "ControllerRevision":
                in_history = any(entry.revision == child.revision for entry in status.history)
                # While the spec cannot be read, its last revision may hold the digest that it will inherit.
                return world.wanted is not None and child.revision not in world.revisions and not in_history
        if child.revision not in world.revisions or not self._decision.wants:
            # Pods that we cannot account for may be all that serves. They go once something else does.
            return status.is_healthy
        return child.revision not in self._decision.wants

    async def _ensure(self, manifest: Manifest) -> bool:
        write = self._writer.ensure(self._owner, manifest)
        return await self._attempt(manifest["kind"], manifest["metadata"]["name"], write)

    async def _attempt(self, kind: str, name: str, write: Awaitable[None]) -> bool:
        try:
            await write
        except (NotOurs, KubeError) as error:
            finding = refusal(kind, name, error)
            self.refused = self.refused or finding
            return False
        return True
