"""A Hugging Face hub on loopback, with one model."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer

COMMIT = "c0" * 20
TOKEN = "hf_accepted"
GIB = 2**30
CONFIG = {
    "model_type": "qwen2",
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "torch_dtype": "bfloat16",
}


class Hub:
    def __init__(self):
        self.config = dict(CONFIG)
        self.files = {"model.safetensors": 14 * GIB}
        self.commit = COMMIT
        self.gated = False
        self.lists_sizes = True
        self.delay = 0
        self.override = None
        self.requests = []

    async def handle(self, request):
        self.requests.append((request.raw_path, request.headers.get("Authorization")))
        await asyncio.sleep(self.delay)
        if self.override:
            return self.override()
        if "missing" in request.path:
            return web.Response(status=401)
        if "/revision/" in request.path:
            sizes = self.files.items() if self.lists_sizes else ()
            siblings = [{"rfilename": name, "size": size} for name, size in sizes]
            return web.json_response({"sha": self.commit, "gated": self.gated, "siblings": siblings})
        if "/tree/" in request.path:
            return web.json_response([{"path": name, "size": size} for name, size in self.files.items()])
        if self.gated and request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401, headers={"X-Error-Code": "GatedRepo"})
        if "/resolve/" in request.path:
            return web.Response(status=307, headers={"Location": "/api/resolve-cache/config.json"})
        return web.json_response(self.config)


@asynccontextmanager
async def serving(monkeypatch):
    hub = Hub()
    async with RawTestServer(hub.handle) as server:
        hub.url = str(server.make_url(""))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield hub
