"""Logs kopf in with the same configuration as our own client."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import kopf

from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.identity import Identity
from vllm_fleet.clients.kube.network import api_proxy, tls_context

# kopf copies credentials once and asks again only at their expiration or after a 401. After a 401 it
# refuses credentials equal to the rejected ones and exits; the fresh expiration makes every login differ.
LIFETIME = timedelta(minutes=5)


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
        expiration=datetime.now(UTC) + LIFETIME,
        identity=identity,
        tls=tls_context(transport.profile, identity),
    )
