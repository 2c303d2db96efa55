"""The webhook's TLS certificate: mounted by someone else, or kept by the replicas themselves."""

import asyncio
import ssl
from typing import Protocol

from vllm_fleet.webhook.certificates.managed import ManagedCertificates
from vllm_fleet.webhook.certificates.mounted import MountedCertificates

__all__ = ["Certificates", "ManagedCertificates", "MountedCertificates"]


class Certificates(Protocol):
    context: ssl.SSLContext
    """One object for the listener's life. New handshakes get the newest certificate."""
    ready: asyncio.Event
    """Set once there is a certificate to serve."""

    async def run(self) -> None:
        """Keep the certificate current, until cancelled."""
