"""The TLS and proxy settings of a profile, shared by our client and kopf's."""

import os
import ssl
import tempfile
from contextlib import suppress
from typing import Any

from yarl import URL

from vllm_fleet.clients.http import proxy_for
from vllm_fleet.clients.kube.errors import NoKubeConfig
from vllm_fleet.clients.kube.identity import Identity
from vllm_fleet.clients.kube.kubeconfig import Profile, read_pem


class _Context(ssl.SSLContext):
    """Applies `tls-server-name` inside the context, because kopf has no setting for it."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if self.server_name:
            kwargs["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **kwargs)


def tls_context(profile: Profile, identity: Identity) -> ssl.SSLContext:
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = profile.cluster.get("tls-server-name")
    try:
        if profile.cluster.get("insecure-skip-tls-verify") is True:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif authority := read_pem(profile.cluster, "certificate-authority"):
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate CA too.
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        else:
            context.load_default_certs()
        if identity.certificate:
            load_key_pair(context, identity.certificate, identity.key or b"")
    except (ssl.SSLError, ValueError) as error:
        raise NoKubeConfig(f"the kubeconfig has an unusable certificate or key: {error}") from None
    return context


def load_key_pair(context: ssl.SSLContext, chain: bytes, key: bytes, password: str | None = None) -> None:
    """`ssl` reads keys only from files. One in memory stays off the disk, and suits a read-only root."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(chain + b"\n" + key)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password=password)
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(chain + b"\n" + key)
            context.load_cert_chain(file.name, password=password)


def api_proxy(profile: Profile) -> str | None:
    """As kubectl chooses, except that a pod reaches its own cluster directly."""
    if explicit := profile.cluster.get("proxy-url"):
        return str(explicit)
    with suppress(ValueError):  # The request reports a malformed address.
        return None if profile.in_cluster else proxy_for(URL(profile.server))
    return None
