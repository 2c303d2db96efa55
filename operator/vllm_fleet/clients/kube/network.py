"""The TLS and proxy settings of a profile, shared by our client and kopf's."""

import os
import ssl
import tempfile
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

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
            _load_client_certificate(context, identity.certificate + b"\n" + (identity.key or b""))
    except (ssl.SSLError, ValueError) as error:
        raise NoKubeConfig(f"the kubeconfig has an unusable certificate or key: {error}") from None
    return context


def _load_client_certificate(context: ssl.SSLContext, pem: bytes) -> None:
    # `ssl` reads keys only from files. One in memory keeps the key off the disk and suits a read-only root.
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("client-certificate"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(file.name)


def proxy_for(profile: Profile) -> str | None:
    """As kubectl chooses, except that a pod reaches its own cluster directly."""
    if explicit := profile.cluster.get("proxy-url"):
        return str(explicit)
    server = urlsplit(profile.server)
    proxies = urllib.request.getproxies()
    if profile.in_cluster or _is_local(server.hostname or "", proxies.get("no", "")):
        return None
    proxy = proxies.get(server.scheme)
    if not proxy or urllib.request.proxy_bypass(server.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_local(host: str, no_proxy: str) -> bool:
    """urllib knows neither Go's exemption of loopback nor address ranges in NO_PROXY."""
    for network in ("127.0.0.0/8", "::1", *no_proxy.split(",")):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return host == "localhost"
