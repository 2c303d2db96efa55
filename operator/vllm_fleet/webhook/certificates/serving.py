"""Changing a listener's certificate without closing the listener."""

import asyncio
import os
import ssl


class Serving:
    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.context = self._newest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Loading into a context in use would break it if the pair turned out not to match.
        self.context.sni_callback = self._switch_to_newest

    def serve(self, chain: bytes, key: bytes) -> None:
        """Raises ssl.SSLError, and changes nothing, unless the two are a pair."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The ssl module loads keys only by path. This file exists in memory alone, and only until it closes.
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as file:
            file.write(chain + b"\n" + key)
            # Without a password, an encrypted key makes OpenSSL prompt for one.
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
        self._newest = context
        self.ready.set()

    def _switch_to_newest(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._newest
