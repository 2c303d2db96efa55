"""The Kubernetes verbs, on plain dicts."""

import builtins
import random
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, Self

import aiohttp

from vllm_fleet.api.names import FIELD_MANAGER
from vllm_fleet.clients.kube.errors import Expired, NotFound, error_for
from vllm_fleet.clients.kube.kubeconfig import load_profile
from vllm_fleet.clients.kube.resources import Object, Resource, resource_of
from vllm_fleet.clients.kube.transport import KubeTransport, Query

PAGE_SIZE = 100  # Parsed, a page of model pods takes 10 MB, and several kinds are listed at once.
WATCH_SECONDS = (240, 360)  # A range, so that watches opened together do not reconnect together.
WATCH_SILENCE_SECONDS = 90.0  # A healthy server sends a bookmark every minute.


class Kube:
    """Without a namespace, calls on one object use the context's, and lists and watches span all of them."""

    def __init__(self, transport: KubeTransport, scope: str | None = None) -> None:
        self.transport = transport
        self.scope = scope
        """The one namespace that lists and watches span, in place of all."""
        self.namespace = transport.profile.namespace

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, *, kubeconfig: str | None = None, context: str | None = None, scope: str | None = None
    ) -> AsyncIterator[Self]:
        transport = KubeTransport(load_profile(kubeconfig, context))
        try:
            await transport.open()
            yield cls(transport, scope)
        finally:
            await transport.close()

    async def get(self, resource: Resource, name: str, namespace: str | None = None) -> Object | None:
        try:
            return await self.transport.request("GET", resource.path(name, namespace or self.namespace), {})
        except NotFound:
            return None

    async def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
    ) -> builtins.list[Object]:
        return [item async for item in self.items(resource, namespace, labels=labels, fields=fields)]

    async def items(
        self, resource: Resource, namespace: str | None = None, **selectors: str | None
    ) -> AsyncIterator[Object]:
        """Holds one page at a time, for a caller that keeps little of each object."""
        async for page, _ in self.pages(resource, namespace, **selectors):
            for item in page:
                yield item

    async def pages(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        as_kind: str | None = None,
    ) -> AsyncIterator[tuple[builtins.list[Object], str]]:
        """Each page of one consistent list, with the list's resourceVersion."""
        path = resource.path(namespace=namespace or self.scope)
        query: Query = {
            "limit": PAGE_SIZE,
            "labelSelector": labels,
            "fieldSelector": fields,
            "as": as_kind and f"{as_kind}List",
        }
        type_fields = {"apiVersion": resource.api_version, "kind": resource.kind}  # Lists omit them.
        while True:
            page = await self.transport.request("GET", path, query)
            metadata = page.get("metadata", {})
            yield (
                [type_fields | item for item in page.get("items") or []],
                metadata.get("resourceVersion", ""),
            )
            if not metadata.get("continue"):
                return
            query = {**query, "continue": metadata["continue"]}

    async def latest_version(self, resource: Resource) -> int:
        """A resourceVersion that no finished write to this kind is newer than."""
        page = await self.transport.request("GET", resource.path(namespace=self.scope), {"limit": 1})
        return int(page["metadata"]["resourceVersion"])

    async def watch(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        since: str,
        labels: str | None = None,
        fields: str | None = None,
        seconds: int | None = None,
        as_kind: str | None = None,
    ) -> AsyncGenerator[tuple[str, Object]]:
        """Event types and objects after the resourceVersion `since`, until the server ends the stream."""
        seconds = seconds or random.randint(*WATCH_SECONDS)
        query: Query = {
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
            "as": as_kind,
        }
        timeout = aiohttp.ClientTimeout(total=seconds + 30, sock_connect=10, sock_read=WATCH_SILENCE_SECONDS)
        async with aclosing(
            self.transport.stream(resource.path(namespace=namespace or self.scope), query, timeout)
        ) as events:
            async for event in events:
                obj = event["object"]
                if event["type"] != "ERROR":
                    yield event["type"], obj
                elif "Too large resource version" in obj.get("message", ""):  # etcd was restored.
                    raise Expired(obj["message"])
                else:
                    raise error_for(obj.get("code", 500), obj.get("message", "the watch failed"))

    async def version(self) -> str:
        return str((await self.transport.request("GET", "/version", {}))["gitVersion"])

    async def create(self, obj: Mapping[str, Any], *, dry_run: bool = False) -> Object:
        path = resource_of(obj).path(namespace=obj["metadata"].get("namespace") or self.namespace)
        return await self.transport.request("POST", path, _write_options(dry_run), dict(obj))

    async def apply(self, obj: Mapping[str, Any], *, dry_run: bool = False) -> Object:
        """Server-side apply, taking back any of our fields that someone else has changed."""
        # An apply refuses unknown fields anyway. To be strict, the server would parse it a second time.
        query = {**_write_options(dry_run), "force": "true", "fieldValidation": "Ignore"}
        content_type = "application/apply-patch+yaml"
        return await self.transport.request("PATCH", self._path_of(obj), query, dict(obj), content_type)

    async def replace(self, obj: Mapping[str, Any], *, subresource: str | None = None) -> Object:
        """Raises Conflict unless the resourceVersion in `obj` is still the current one."""
        return await self.transport.request(
            "PUT", self._path_of(obj, subresource), _write_options(), dict(obj)
        )

    async def patch(
        self,
        resource: Resource,
        name: str,
        namespace: str | None,
        patch: Object | builtins.list[Any],
        *,
        subresource: str | None = None,
        manager: str = FIELD_MANAGER,
    ) -> Object:
        """A dict is a merge patch, and a list is a JSON patch."""
        path = resource.path(name, namespace or self.namespace, subresource)
        content_type = f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        query = {**_write_options(), "fieldManager": manager}
        return await self.transport.request("PATCH", path, query, patch, content_type)

    async def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        grace_seconds: int | None = None,
    ) -> None:
        """With `uid`, raises Conflict rather than delete a newer object of the same name."""
        options: Object = {"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background"}
        if uid is not None:
            options["preconditions"] = {"uid": uid}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        with suppress(NotFound):
            await self.transport.request(
                "DELETE", resource.path(name, namespace or self.namespace), {}, options
            )

    def _path_of(self, obj: Mapping[str, Any], subresource: str | None = None) -> str:
        metadata = obj["metadata"]
        return resource_of(obj).path(
            metadata["name"], metadata.get("namespace") or self.namespace, subresource
        )


def _write_options(dry_run: bool = False) -> Query:
    return {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
