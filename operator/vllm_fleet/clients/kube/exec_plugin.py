"""Runs a kubeconfig's credential plugin, which is how EKS, GKE and AKS users log in."""

import asyncio
import base64
import json
import math
import os
import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from vllm_fleet.clients.kube.errors import NoKubeConfig, Unauthorized
from vllm_fleet.clients.kube.kubeconfig import Profile, read_pem

TIMEOUT_SECONDS = 120.0  # Long enough for a login in a browser.


@dataclass(frozen=True, repr=False)
class IssuedCredential:
    token: str | None
    certificate: bytes | None
    key: bytes | None
    expires_at: float


async def run_plugin(profile: Profile) -> IssuedCredential:
    plugin = profile.user["exec"]
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    try:
        environment = {variable["name"]: str(variable["value"]) for variable in plugin.get("env") or []}
        process = await asyncio.create_subprocess_exec(
            command,
            *map(str, plugin.get("args") or []),
            env={**os.environ, **environment, "KUBERNETES_EXEC_INFO": _request(profile, interactive)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,  # stderr stays ours: plugins print login links there.
        )
    except (KeyError, TypeError):
        raise NoKubeConfig("the kubeconfig's exec section is malformed") from None
    except OSError as error:
        raise NoKubeConfig(f"cannot run the credential plugin {command}: {error.strerror}") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), TIMEOUT_SECONDS)
    except TimeoutError:
        raise Unauthorized(f"the credential plugin {command} ran over {TIMEOUT_SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise Unauthorized(f"the credential plugin {command} failed with status {process.returncode}")
    try:
        return _parse(json.loads(output)["status"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Unauthorized(f"the credential plugin {command} printed no credential") from None


def _request(profile: Profile, interactive: bool) -> str:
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


def _parse(status: dict[str, Any]) -> IssuedCredential:
    certificate, expiry = status.get("clientCertificateData"), status.get("expirationTimestamp")
    return IssuedCredential(
        token=status.get("token") if certificate else status["token"],
        certificate=certificate.encode() if certificate else None,
        key=status["clientKeyData"].encode() if certificate else None,
        expires_at=datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
    )
