"""vLLM's port is no way past a proxy."""

import asyncio
import json
from contextlib import closing

import pytest
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from vllm_fleet.in_pod.guard.middleware import Guard
from vllm_fleet.in_pod.request_log.asgi import respond

POD, OTHER = "10.0.0.5", "10.0.0.9"


class Rig:
    def __init__(self, files, state="closed 0", **env):
        self.files, self.now = files, 1000
        (files / "uid").write_text("the-uid")
        self.set(state)
        env["VLLMFLEET_OPEN_PATHS"] = json.dumps(["/health", "/metrics"])
        self.guard = Guard(self._app, files=files, environ=env, clock=lambda: self.now, net=files)

    def set(self, state):
        (self.files / "port").write_text(state)

    async def _app(self, scope, receive, send):
        await respond(send, 200, None)

    def ask(self, client=OTHER, server=POD, request="POST /v1/completions", port=40000, **headers):
        method, path = request.split()
        scope = {"type": "websocket"} if method == "WS" else {"type": "http", "method": method}
        scope |= {"path": path, "client": (client, port), "server": (server, 8000)}
        scope["headers"] = [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()]
        sent = []

        async def send(message):
            sent.append(message.get("status", message["type"]))

        asyncio.run(self.guard(scope, None, send))
        return sent[0]


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        ({}, 403),
        ({"client": "127.0.0.1", "server": "127.0.0.1"}, 200),
        ({"client": "::1", "server": "::1"}, 200),
        ({"client": OTHER, "server": "::ffff:127.0.0.1"}, 200),
        ({"client": POD}, 200),
        ({"client": "127.0.0.6"}, 403),  # Istio's proxy, on behalf of anyone.
        ({"client": POD, "x_forwarded_for": POD}, 403),
        ({"request": "GET /health"}, 200),
        ({"request": "GET /metrics"}, 200),
        ({"request": "POST /health"}, 403),
        ({"request": "GET /v1/responses/health"}, 403),
        ({"request": "WS /v1/realtime"}, "websocket.close"),
        ({"request": "WS /v1/realtime", "server": "127.0.0.1"}, 200),
        ({"request": "POST /vllm-fleet/offer"}, 200),
        ({"x_vllm_fleet_pod": "the-uid"}, 200),
        ({"x_vllm_fleet_pod": "another"}, 403),
        ({"x_vllm_fleet_pod": ""}, 403),
    ],
)
def test_who_gets_through_a_closed_port(tmp_path, call, answer):
    assert Rig(tmp_path).ask(**call) == answer


def test_it_closes_on_time_and_a_kept_connection_gets_its_last_request(tmp_path):
    rig = Rig(tmp_path, "closed 1002")
    assert (rig.ask(port=1), rig.ask(port=2)) == (200, 200)
    rig.now += 3
    assert (rig.ask(port=1), rig.ask(port=1), rig.ask(port=3)) == (200, 403, 403)
    rig.now += 60
    assert rig.ask(port=2) == 403
    rig.set("open 9999")
    rig.now += 1
    assert rig.ask() == 200


def test_a_file_that_cannot_be_read_opens_nothing(tmp_path):
    rig = Rig(tmp_path)
    (tmp_path / "port").unlink()
    assert rig.ask() == 403


def test_linkerds_proxy_is_told_from_a_proxy_that_dials_the_pods_address(tmp_path):
    sockets = [(4143, 0, "0A", 2102), (1, 8000, "01", 2102), (2, 8000, "01", 1000), (2, 443, "01", 2102)]
    rows = (
        f"   0: 0500000A:{local:04X} 0500000A:{remote:04X} {state} 0:0 00:0 00000000  {user}  0 1"
        for local, remote, state, user in sockets
    )
    (tmp_path / "tcp").write_text("\n".join(rows))
    rig = Rig(tmp_path)
    assert (rig.ask(POD, port=1), rig.ask(POD, port=2)) == (403, 200)


@pytest.mark.parametrize(("peer", "forwarded", "answer"), [(POD, OTHER, b"200"), (OTHER, POD, b"403")])
def test_uvicorns_trust_in_x_forwarded_for_changes_nothing(tmp_path, peer, forwarded, answer):
    class Transport(asyncio.Transport):
        def write(self, data):
            replies.put_nowait(data)

        def close(self):
            pass

    async def ask():
        config = uvicorn.Config(Rig(tmp_path).guard, ws="none", log_config=None, forwarded_allow_ips="*")
        config.load()
        server = H11Protocol(config, ServerState(), {})
        with closing(Transport({"sockname": (POD, 8000), "peername": (peer, 40000)})) as transport:
            server.connection_made(transport)
            head = f"GET /v1/models HTTP/1.0\r\nX-Forwarded-For: {forwarded}:40000\r\n\r\n"
            server.data_received(head.encode())
            return await asyncio.wait_for(replies.get(), 30)

    replies = asyncio.Queue()
    assert asyncio.run(ask())[9:12] == answer
