"""A scripted API server on loopback."""

import asyncio
import json
from dataclasses import dataclass

import yaml
from aiohttp import web

CORE_RESOURCES = [
    {"name": name, "singularName": "", "kind": kind, "namespaced": kind == "Pod", "verbs": ["list", "watch"]}
    for name, kind in (("pods", "Pod"), ("namespaces", "Namespace"))
]
DISCOVERY = {"/api": {"versions": ["v1"]}, "/apis": {"groups": []}, "/api/v1": {"resources": CORE_RESOURCES}}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def pod(name, version, node="a", **metadata):
    metadata = {"name": name, "namespace": "ml", "resourceVersion": str(version), **metadata}
    return {"metadata": metadata, "spec": {"nodeName": node}}


def write_kubeconfig(path, server, *, user=None, cluster=None, context="test"):
    document = {
        "current-context": context,
        "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": "ml"}}],
        "clusters": [{"name": context, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": context, "user": user or {}}],
    }
    path.write_text(yaml.safe_dump(document))
    return str(path)


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object


class Watch:
    def __init__(self, request):
        self.query = request.query
        self.headers = request.headers
        self.events = asyncio.Queue()

    def send(self, kind, obj):
        self.events.put_nowait({"type": kind, "object": obj})

    def expire(self):
        self.send("ERROR", {"code": 410, "message": "too old resource version"})

    def end(self):
        self.events.put_nowait(None)


class ApiServer:
    """Lists `pods` two to a page, streams what a test sends to a Watch, and echoes writes."""

    def __init__(self):
        self.requests = []
        self.pods = []
        self.version = 10
        self.failures = []  # Statuses for the next requests.
        self.token = None
        self.before_page = lambda: None
        self._watches = asyncio.Queue()

    async def start(self, tls=None):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def next_watch(self):
        return await asyncio.wait_for(self._watches.get(), 20)

    async def _handle(self, raw):
        body = await raw.json() if raw.can_read_body else None
        request = Request(raw.method, raw.path, dict(raw.query), raw.headers, body)
        self.requests.append(request)
        if self.token and raw.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"kind": "Status", "code": 401, "message": "Unauthorized"}, status=401)
        if self.failures:
            status = self.failures.pop(0)
            return web.json_response(
                {"message": f"no: {status}"}, status=status, headers={"Retry-After": "0"}
            )
        if raw.query.get("watch"):
            return await self._stream(raw, Watch(request))
        if raw.method == "GET" and raw.path.endswith("/pods"):
            return self._page(int(raw.query.get("continue", 0)))
        if raw.method == "POST" and (prefix := (body or {}).get("metadata", {}).get("generateName")):
            body = body | {"metadata": body["metadata"] | {"name": f"{prefix}{len(self.requests)}"}}
        return web.json_response(DISCOVERY.get(raw.path, body if isinstance(body, dict) else {}))

    def _page(self, start):
        self.before_page()
        more = {"continue": str(start + 2)} if start + 2 < len(self.pods) else {}
        metadata = {"resourceVersion": str(self.version), **more}
        return web.json_response({"metadata": metadata, "items": self.pods[start : start + 2]})

    async def _stream(self, raw, watch):
        response = web.StreamResponse()
        await response.prepare(raw)
        self._watches.put_nowait(watch)
        while event := await watch.events.get():
            await response.write(json.dumps(event).encode() + b"\n")
        return response
