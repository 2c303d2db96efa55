"""A certificate that someone else, such as cert-manager, keeps in a folder."""

import asyncio
import logging
from pathlib import Path

from vllm_fleet.webhook.certificates.serving import Serving

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class MountedCertificates(Serving):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._served: tuple[bytes, bytes] | None = None
        self._complaint = ""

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
                log.info("Serving the certificate in %s", self._directory)
            self._complaint = ""
        except OSError as error:  # ssl.SSLError is one.
            if str(error) != self._complaint:
                log.warning("Cannot use tls.crt and tls.key in %s: %s", self._directory, error)
            self._complaint = str(error)
