"""One HTTP connection to another pod, called like an ASGI application."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address

from .asgi import App, Json, Receive, Send

_MOST_BYTES = 4096
_CONNECT_SECONDS = 10


@asynccontextmanager
async def connect(ip: str, port: int) -> AsyncIterator[App]:
    host = ip_address(ip)
    reader, writer = await asyncio.wait_for(
        asyncio.open_connection(ip, port, limit=_MOST_BYTES), _CONNECT_SECONDS
    )

    async def upload(receive: Receive) -> None:
        while True:
            message = await receive()
            if body := message["body"]:
                writer.write(b"%x\r\n%b\r\n" % (len(body), body))
            if not message["more_body"]:
                return writer.write(b"0\r\n\r\n")

    async def peer(scope: Json, receive: Receive, send: Send) -> None:
        authority = (f"[{ip}]:{port}" if host.version == 6 else f"{ip}:{port}").encode()
        headers = [*scope["headers"], (b"host", authority), (b"transfer-encoding", b"chunked")]
        lines = b"".join(b"%b: %b\r\n" % header for header in headers)
        writer.write(b"POST %b HTTP/1.1\r\n%b\r\n" % (scope["raw_path"], lines))
        uploading = asyncio.ensure_future(upload(receive))
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
            body = await reader.readexactly(min(int(length[1]), _MOST_BYTES) if length else 0)
            await send({"status": int(head[9:12]), "body": body})
        finally:
            uploading.cancel()

    try:
        yield peer
    finally:
        writer.transport.abort()
