"""Which addresses a lookup may reach. Image names are user input, and we run inside the cluster."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from yarl import URL

from vllm_fleet.clients.registry.errors import ImageAccessDenied, RegistryNotAllowed

# Metadata services that live outside the link-local ranges: AWS and GCP over IPv6, Alibaba Cloud and Azure.
_METADATA = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")))
# Behind a proxy we never see what a name resolves to.
_METADATA_NAMES = frozenset({"metadata.google.internal", "metadata.goog"})
_NAT64 = IPv6Network("64:ff9b::/96")


def split_port(registry: str) -> tuple[str, str]:
    host, colon, port = registry.rpartition(":")
    if not colon or "]" in port:
        host, port = registry, ""
    return host.strip("[]"), port


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def refuse_link_local(host: str) -> None:
    address = _address(host)
    if _name(host) in _METADATA_NAMES or (address and (address.is_link_local or address in _METADATA)):
        raise RegistryNotAllowed(
            f"{host} is a link-local or cloud metadata address, and is never contacted",
            fix="Use a registry with an ordinary address.",
        )


def check_destination(url: URL, *, registry: URL) -> None:
    """Vet a registry's own URL, or a token realm or redirect that it sent us to."""
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise RegistryNotAllowed(f"{registry.host} pointed to something other than a plain HTTP(S) URL")
    refuse_link_local(url.host)
    if _may_be_this_machine(url.host) and not _may_be_this_machine(registry.host or ""):
        raise RegistryNotAllowed(f"{registry.host} pointed to the loopback address {url.host}")


def check_realm_may_see_credentials(realm: URL, *, registry: URL) -> None:
    if registry.scheme == "https" and realm.scheme != "https":
        raise ImageAccessDenied(
            f"{registry.host} asks for credentials to be sent to {realm.host} without TLS",
            fix="Configure the registry with an https:// token realm.",
        )


def _may_be_this_machine(host: str) -> bool:
    address = _address(host)
    if address is None:
        return f".{_name(host)}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _name(host: str) -> str:
    """As the resolver will read it: to IDNA, full-width digits and dots are ordinary ones."""
    with suppress(UnicodeError):
        host = host.encode("idna").decode()
    return host.lower().rstrip(".")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    host = _name(host)
    with suppress(ValueError):
        address = IPv6Address(host.partition("%")[0])
        return IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))  # Also the decimal, octal and hex spellings.
    return None
