"""Changing a listener's certificate without closing the listener."""

import asyncio
import logging
import ssl
from abc import ABC, abstractmethod
from pathlib import Path

from vllm_fleet.clients.kube.network import load_key_pair

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class Certificates(ABC):
    """`context` lasts for the listener's life, and gives each handshake the newest certificate."""

    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.context = self._newest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Loading into a context in use would break it if the pair turned out not to match.
        self.context.sni_callback = self._switch_to_newest

    @abstractmethod
    async def run(self) -> None:
        """Keep the certificate current, until cancelled."""

    def serve(self, chain: bytes, key: bytes) -> None:
        """Raises ssl.SSLError, and changes nothing, unless the two are a pair."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_key_pair(context, chain, key, password="")  # Or an encrypted key makes OpenSSL prompt.
        self._newest = context
        self.ready.set()

    def _switch_to_newest(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._newest


class MountedCertificates(Certificates):
    """A certificate that someone else, such as cert-manager, keeps in a folder."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._served: tuple[bytes, bytes] | None = None
        self._last_error = ""

    async def run(self) -> None:
        while True:
            self.reload()
            await asyncio.sleep(POLL_SECONDS)

    def reload(self) -> None:
        """Files that are missing or half replaced leave the last good pair in use."""
        try:
            pair = (self._directory / "tls.crt").read_bytes(), (self._directory / "tls.key").read_bytes()
            if pair != self._served:
                self.serve(*pair)
                self._served = pair
                logger.info("Serving the certificate in %s", self._directory)
            self._last_error = ""
        except OSError as error:  # ssl.SSLError is one.
            if str(error) != self._last_error:
                logger.warning("Cannot use tls.crt and tls.key in %s: %s", self._directory, error)
            self._last_error = str(error)
