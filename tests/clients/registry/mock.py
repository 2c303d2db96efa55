"""A registry on loopback, with its own token service."""

import base64
import hashlib
import json

from aiohttp import web

from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.compat.images.reference import ImageReference

CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"


def secret(auths, name="pull"):
    data = base64.b64encode(json.dumps({"auths": auths}).encode()).decode()
    return {
        "metadata": {"name": name},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": data},
    }


class Time:
    def __init__(self):
        self.now = 0.0

    def clock(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds


class Registry:
    def __init__(self):
        self.content = {}  # By digest or tag.
        self.requests = []
        self.scheme = None  # "Basic" or "Bearer" turns authentication on.
        self.password = None
        self.tokens = {}  # Token to scope.
        self.intercept = None  # May answer a request instead of the registry.

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.host = f"127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    def reference(self, name="ml/vllm:v1"):
        return ImageReference.parse(f"{self.host}/{name}")

    def keychain(self, *passwords):
        logins = [secret({self.host: {"username": "ann", "password": password}}) for password in passwords]
        return Keychain.from_secrets(logins)

    def count(self, fragment):
        return sum(fragment in request.path for request in self.requests)

    def store(self, document, tag=None):
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        self.content[digest] = self.content[tag or digest] = body
        return digest

    def push(self, tag="v1", *, architecture="amd64", os="linux", cuda="13.0", env=()):
        config = {"Env": [f"CUDA_VERSION={cuda}", *env], "Labels": None, "User": "root"}
        blob = self.store({"architecture": architecture, "os": os, "config": config, "history": []})
        return self.store({"schemaVersion": 2, "config": {"mediaType": CONFIG_TYPE, "digest": blob}}, tag)

    def push_index(self, *platforms):
        entries = []
        for os, architecture in (platform.split("/") for platform in platforms):
            digest = self.push(None, os=os, architecture=architecture)
            entries.append({"digest": digest, "platform": {"os": os, "architecture": architecture}})
        return self.store({"schemaVersion": 2, "manifests": entries}, "v1")

    async def _handle(self, request):
        self.requests.append(request)
        if self.intercept and (response := await self.intercept(request)) is not None:
            return response
        if request.path == "/token":
            return await self._issue_token(request)
        repository, _, version = request.path.removeprefix("/v2/").rsplit("/", 2)
        if not self._may_pull(request, repository):
            challenge = f'{self.scheme} realm="http://{self.host}/token",service="mock",scope="a:b:pull,push"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        return (
            web.Response(body=self.content[version]) if version in self.content else web.Response(status=404)
        )

    def _knows_password(self, request):
        expected = "Basic " + base64.b64encode(f"ann:{self.password}".encode()).decode()
        return self.password is None or request.headers.get("Authorization") == expected

    def _may_pull(self, request, repository):
        if self.scheme != "Bearer":
            return self._knows_password(request)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.tokens.get(token) == f"repository:{repository}:pull"

    async def _issue_token(self, request):
        posted = request.method == "POST"
        parameters = await request.post() if posted else request.query
        known = parameters["refresh_token"] == self.password if posted else self._knows_password(request)
        if not known or parameters["service"] != "mock":
            return web.Response(status=401)
        token = f"token-{len(self.requests)}"
        self.tokens[token] = parameters["scope"]
        return web.json_response({"access_token" if posted else "token": token, "expires_in": 300})
