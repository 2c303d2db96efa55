"""TCP in memory, between the processes of one virtual loop."""

import asyncio
import errno
from itertools import count

import aiohttp

from tests.cluster.clock import Process


class Network:
    def __init__(self, loop):
        self.listeners = {}
        """By address, a process and its protocol's factory, or None. Any other address is silent."""
        self.drops = self.resets = lambda source, destination: False
        self.rewrites = lambda source, data: data
        self._loop, self._ports = loop, count(1024)
        loop.create_connection = self._connect

    async def _connect(self, factory, host, port, **_):
        client = Process.current()
        await asyncio.sleep(0)
        if host not in self.listeners or not client.is_alive or self.drops(client.address, host):
            await asyncio.Future()
        if self.listeners[host] is None:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        server, accept = self.listeners[host]
        near, far = _End(self, client, (client.address, next(self._ports))), _End(self, server, (host, port))
        near.peer, far.peer = far, near
        far.open(_Resetting if self.resets(client.address, host) else accept)
        near.open(factory)
        return near, near.get_protocol()


class _Resetting(asyncio.Protocol):
    """As a sidecar that wants TLS: it accepts a connection, and resets it at the first plain bytes."""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._transport.abort()


class _End(asyncio.Transport):
    def __init__(self, network, process, address):
        super().__init__()
        self.peer, self._network, self._process, self._address = None, network, process, address
        self._context, self._is_closed = process.context.copy(), False

    def open(self, factory):
        self._process.connections[self] = None
        self._protocol = self._context.run(factory)
        self._context.run(self._protocol.connection_made, self)

    def get_protocol(self):
        return self._protocol

    def get_extra_info(self, name, default=None):
        return {"sockname": self._address, "peername": self.peer._address}.get(name, default)

    def write(self, data):
        if data and not self._is_closed:
            self.peer._soon(self.peer._receive, self._network.rewrites(self._process.address, bytes(data)))

    def is_closing(self):
        return self._is_closed

    def close(self):
        if self._end(None):
            self.peer._soon(self.peer._receive_end)

    def abort(self):
        if self._end(None):
            self.peer._soon(self.peer._end, ConnectionResetError(errno.ECONNRESET, "Connection reset"))

    def pause_reading(self):
        """Buffers have no limit here."""

    resume_reading = pause_reading

    def _receive(self, data):
        if not self._is_closed:
            self._protocol.data_received(data)

    def _receive_end(self):
        if not self._is_closed and not self._protocol.eof_received():
            self.close()

    def _end(self, error):
        if self._is_closed:
            return False
        self._is_closed = True
        del self._process.connections[self]
        self._soon(self._protocol.connection_lost, error)
        return True

    def _soon(self, callback, *arguments):
        if not self._process.loop.is_closed():
            self._process.loop.call_soon(callback, *arguments, context=self._context)


class Connector(aiohttp.BaseConnector):
    """aiohttp's own connector opens its sockets without the loop."""

    async def _create_connection(self, req, traces, timeout):
        try:
            async with asyncio.timeout(timeout.sock_connect):
                _, protocol = await self._loop.create_connection(self._factory, req.url.host, req.url.port)
        except ConnectionError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from error
        return protocol
