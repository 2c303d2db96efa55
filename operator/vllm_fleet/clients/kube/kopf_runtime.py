"""Our whole contact with kopf, which delivers the events of our own kinds."""

import asyncio
import ssl
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain, repeat
from typing import Any

import kopf

from vllm_fleet.clients.kube.client import PAGE_SIZE, Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.identity import Identity
from vllm_fleet.clients.kube.kopf_cache import KopfCache
from vllm_fleet.clients.kube.network import api_proxy, tls_context
from vllm_fleet.clients.kube.tasks import set_on_signals

# kopf copies credentials once and asks again only at their expiration or after a 401. After a 401 it
# refuses credentials equal to the rejected ones and exits; the fresh expiration makes every login differ.
LOGIN_LIFETIME = timedelta(minutes=5)
RELOGIN_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class _SharedConnection(kopf.ConnectionInfo):
    """The plain class needs a temporary directory for certificates, and shows its token in repr()."""

    identity: Identity = field(repr=False)
    tls: ssl.SSLContext = field(repr=False, compare=False)

    def as_http_headers(self) -> dict[str, str]:
        return dict(self.identity.headers)

    def as_ssl_context(self) -> ssl.SSLContext:
        return self.tls


async def connection_info(kube: Kube) -> kopf.ConnectionInfo:
    """The result for a `kopf.on.login` handler."""
    transport = kube.transport
    # kopf does not say whether a 401 made it ask. If so, this request meets one too and renews the token.
    with suppress(KubeError):
        await transport.request("GET", "/version", {})
    identity = await transport.authenticator.identity()
    return _SharedConnection(
        server=transport.profile.server,
        default_namespace=kube.namespace,
        proxy_url=api_proxy(transport.profile),
        expiration=datetime.now(UTC) + LOGIN_LIFETIME,
        identity=identity,
        tls=tls_context(transport.profile, identity),
    )


async def run_kopf(kube: Kube, caches: Collection[KopfCache[Any]], stop: asyncio.Event) -> None:
    """Feeds the caches until one stalls, or until kopf gives up, as it does at an error inside a watch."""
    registry = kopf_registry(kube)
    for cache in caches:
        cache.stalled.clear()
        _deliver_to(cache, registry)
    tasks = await kopf.spawn_tasks(
        registry=registry,
        settings=_settings(),
        clusterwide=kube.scope is None,
        namespaces=[kube.scope] if kube.scope else [],
        standalone=True,
    )
    set_on_signals(stop)  # kopf has just taken them.
    tasks = [*tasks, *(asyncio.create_task(cache.stalled.wait()) for cache in caches)]
    try:  # Not kopf.run_tasks, which would wait 5 s for our own tasks as well, and then cancel them.
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Stopped while it discovers resources, kopf would leave those tasks to fail with a traceback.
        discovery = list(filter(_is_discovery, asyncio.all_tasks()))
        for task in (*discovery, *tasks):
            task.cancel()
        await asyncio.wait(tasks)
        await asyncio.gather(*discovery, return_exceptions=True)
    for task in tasks:
        if not task.cancelled():
            task.result()


def _is_discovery(task: asyncio.Task[Any]) -> bool:
    frames = task.get_stack(limit=1)
    return bool(frames) and frames[0].f_globals.get("__name__") == "kopf._cogs.clients.scanning"


def _deliver_to(cache: KopfCache[Any], registry: kopf.OperatorRegistry) -> None:
    """Any other kind of handler would write to the objects, and so would one that returns a value."""
    resource = cache.resource

    @kopf.on.event(resource.api_version, resource.plural, id=resource.plural, registry=registry)
    async def changed(event: kopf.RawEvent, **_: Any) -> None:
        cache.deliver(dict(event["object"]), deleted=event["type"] == "DELETED")


def kopf_registry(kube: Kube) -> kopf.OperatorRegistry:
    """With no handler yet but the login."""
    registry = kopf.OperatorRegistry()
    # kopf logs in again at once after each 401, so one that lasts would have it spin.
    pauses = chain([0], repeat(RELOGIN_SECONDS))

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        await asyncio.sleep(next(pauses))
        return await connection_info(kube)

    return registry


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies and compares each event's object for the handlers of changes, of which we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    tuned = kopf.OperatorSettings()
    tuned.posting.enabled = False
    # Scanning needs the right to watch namespaces and CRDs.
    tuned.scanning.disabled = True
    tuned.watching.server_timeout = 300
    tuned.watching.client_timeout = 330
    tuned.watching.connect_timeout = 10
    tuned.watching.chunk_size = PAGE_SIZE
    tuned.persistence.diffbase_storage = _NoDiffs()
    # Each object's worker holds its last event in memory for this long.
    tuned.queueing.idle_timeout = 0.05
    # By default kopf ends the process after a minute without an API server. We wait for it.
    tuned.networking.error_backoffs = repeat(2)
    # Or it would send the process a SIGKILL, ten minutes after its own tasks have ended.
    tuned.process.ultimate_exiting_timeout = None
    return tuned
