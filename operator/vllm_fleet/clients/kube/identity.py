"""Who we are to the API server, kept current as tokens and certificates rotate."""

import asyncio
import base64
import json
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from vllm_fleet.clients.kube.errors import KubeError, NoKubeConfig, Unauthorized
from vllm_fleet.clients.kube.kubeconfig import Profile, Section, read_pem

REREAD_SECONDS = 60.0
EXPIRY_MARGIN_SECONDS = 60.0
PLUGIN_TIMEOUT_SECONDS = 120.0  # Long enough for a login in a browser.


@dataclass(frozen=True, repr=False)
class Identity:
    headers: Mapping[str, str]
    certificate: bytes | None = None
    key: bytes | None = None


class Authenticator:
    """Rereads token and certificate files every minute, and reruns a plugin before its answer expires."""

    def __init__(self, profile: Profile, clock: Callable[[], float] = time.time) -> None:
        self._profile = profile
        self._clock = clock
        self._lock = asyncio.Lock()
        self._identity: Identity | None = None
        self._renew_at = 0.0
        self._expires_at = 0.0

    async def identity(self) -> Identity:
        async with self._lock:
            if self._identity is None or self._clock() >= self._renew_at:
                return await self._renew()
            return self._identity

    def reject(self, identity: Identity) -> None:
        """Note a 401. Many requests refused at once cause a single renewal."""
        if identity is self._identity:
            self._identity = None

    async def _renew(self) -> Identity:
        now = self._clock()
        try:
            self._identity, self._expires_at = await self._load()
        except KubeError:
            if self._identity is None or now >= self._expires_at:
                raise  # Otherwise a hiccup of the identity provider would discard a token that still works.
        remaining = self._expires_at - now
        if self._profile.user.get("exec"):
            self._renew_at = now + max(remaining - EXPIRY_MARGIN_SECONDS, remaining / 2)
        else:
            self._renew_at = now + REREAD_SECONDS
        return self._identity

    async def _load(self) -> tuple[Identity, float]:
        user = self._profile.user
        headers = _impersonation(user)
        certificate, key = read_pem(user, "client-certificate"), read_pem(user, "client-key")
        authorization, expires_at = _static_authorization(user), math.inf
        if user.get("exec") and not authorization:
            issued = await _run_plugin(self._profile)
            authorization = f"Bearer {issued.token}" if issued.token else None
            if issued.certificate:
                certificate, key = issued.certificate, issued.key
            expires_at = issued.expires_at
        if authorization:
            headers["Authorization"] = authorization
        elif user.get("username") and not certificate:  # Ignoring it would go on anonymously.
            raise NoKubeConfig("the kubeconfig's username and password are not supported; use a token")
        return Identity(headers, certificate, key), expires_at


def _static_authorization(user: Section) -> str | None:
    if path := user.get("tokenFile"):
        try:
            return f"Bearer {Path(path).read_text(errors='replace').strip()}"
        except OSError as error:
            raise NoKubeConfig(f"cannot read the token file {path}: {error.strerror}") from None
    if token := user.get("token"):
        return f"Bearer {str(token).strip()}"
    match user.get("auth-provider"):
        case None:
            return None
        case {"config": {"id-token": str(token)}}:  # Refreshing it would mean rewriting the kubeconfig.
            return f"Bearer {token}"
    raise NoKubeConfig("the kubeconfig's auth-provider is not supported; use an exec plugin")


def _impersonation(user: Section) -> dict[str, str]:
    # Ignoring these would act with more rights than the kubeconfig asks for.
    if user.get("as-groups") or user.get("as-uid") or user.get("as-user-extra"):
        raise NoKubeConfig("of the kubeconfig's impersonation settings, only `as` is supported")
    return {"Impersonate-User": str(user["as"])} if user.get("as") else {}


@dataclass(frozen=True, repr=False)
class _PluginCredential:
    token: str | None
    certificate: bytes | None
    key: bytes | None
    expires_at: float


async def _run_plugin(profile: Profile) -> _PluginCredential:
    """This is how EKS, GKE and AKS users log in."""
    plugin = profile.user["exec"]
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    try:
        environment = {variable["name"]: str(variable["value"]) for variable in plugin.get("env") or []}
        process = await asyncio.create_subprocess_exec(
            command,
            *map(str, plugin.get("args") or []),
            env={**os.environ, **environment, "KUBERNETES_EXEC_INFO": _plugin_request(profile, interactive)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,  # stderr stays ours: plugins print login links there.
        )
    except (KeyError, TypeError):
        raise NoKubeConfig("the kubeconfig's exec section is malformed") from None
    except OSError as error:
        raise NoKubeConfig(f"cannot run the credential plugin {command}: {error.strerror}") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_TIMEOUT_SECONDS)
    except TimeoutError:
        raise Unauthorized(f"the credential plugin {command} ran over {PLUGIN_TIMEOUT_SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise Unauthorized(f"the credential plugin {command} failed with status {process.returncode}")
    try:
        return _parse_credential(json.loads(output)["status"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Unauthorized(f"the credential plugin {command} printed no credential") from None


def _plugin_request(profile: Profile, interactive: bool) -> str:
    plugin = profile.user["exec"]
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        spec["cluster"] = {key: profile.cluster[key] for key in shared if key in profile.cluster}
        if authority := read_pem(profile.cluster, "certificate-authority"):
            spec["cluster"]["certificate-authority-data"] = base64.b64encode(authority).decode()
        for extension in profile.cluster.get("extensions") or []:
            if extension["name"] == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension["extension"]
    return json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})


def _parse_credential(status: dict[str, Any]) -> _PluginCredential:
    certificate, expiry = status.get("clientCertificateData"), status.get("expirationTimestamp")
    return _PluginCredential(
        token=status.get("token") if certificate else status["token"],
        certificate=certificate.encode() if certificate else None,
        key=status["clientKeyData"].encode() if certificate else None,
        expires_at=datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
    )
