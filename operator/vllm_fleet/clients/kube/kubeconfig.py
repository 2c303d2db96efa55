"""Finds the cluster to talk to, by kubectl's rules.

The official loader is not used: it lets the last file's current-context win, needs a writable directory
for embedded certificates, and carries on anonymously when an exec plugin fails.
"""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from vllm_fleet.clients.kube.errors import NoCluster, NoKubeConfig
from vllm_fleet.util.bounded_yaml import YamlTooLarge, load_documents

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Section = Mapping[str, Any]


@dataclass(frozen=True)
class Profile:
    """One context: the kubeconfig's `cluster` and `user` sections, with their paths made absolute."""

    cluster: Section = field(repr=False)
    user: Section = field(repr=False)
    namespace: str
    in_cluster: bool = False

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"


def load_profile(kubeconfig: str | None = None, context: str | None = None) -> Profile:
    """Use the given file, else the files in KUBECONFIG, else ~/.kube/config, else the pod's own account."""
    if kubeconfig:
        return _from_files([Path(kubeconfig).expanduser()], context)
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    candidates = [Path(name).expanduser() for name in listed.split(os.pathsep) if name]
    if paths := [path for path in candidates if os.access(path, os.F_OK)]:
        return _from_files(paths, context)
    if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    raise NoCluster(f"no kubeconfig at {listed}; set KUBECONFIG or pass --kubeconfig")


def read_pem(section: Section, key: str) -> bytes | None:
    """A certificate or key, which a kubeconfig either embeds or names by path."""
    try:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data)
        return Path(section[key]).read_bytes() if section.get(key) else None
    except OSError as error:
        raise NoKubeConfig(f"cannot read the {key} {error.filename}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise NoKubeConfig(f"the kubeconfig's {key}-data is not base64") from None


def _from_files(paths: list[Path], context: str | None) -> Profile:
    entries: dict[str, dict[str, Section]] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        document = _read(path)
        try:
            context = context or str(document.get("current-context") or "")
            for kind, by_name in entries.items():
                for entry in document.get(f"{kind}s") or []:  # The first file to define a name wins.
                    by_name.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, path))
        except (AttributeError, KeyError, TypeError):
            raise NoKubeConfig(f"{path} is not a kubeconfig") from None

    source = os.pathsep.join(map(str, paths))
    if not context:
        raise NoKubeConfig(f"{source} has no current context; pass --context")
    if context not in entries["context"]:
        known = ", ".join(entries["context"]) or "none"
        raise NoKubeConfig(f"{source} has no context {context!r} (it has: {known})")
    chosen = entries["context"][context]
    cluster = entries["cluster"].get(str(chosen.get("cluster")), {})
    if not cluster.get("server"):
        raise NoKubeConfig(f"{source} has no server for the cluster of context {context!r}")
    user = entries["user"].get(str(chosen.get("user")), {})
    return Profile(cluster, user, str(chosen.get("namespace") or "default"))


def _read(path: Path) -> Any:
    try:
        [document] = load_documents(path.read_bytes(), yaml.SafeLoader) or [None]
        return document or {}
    except OSError as error:
        raise NoKubeConfig(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except YamlTooLarge as error:
        raise NoKubeConfig(f"cannot read the kubeconfig {path}: {error}") from None
    except (yaml.YAMLError, ValueError):  # The parser's message quotes the file, tokens included.
        raise NoKubeConfig(f"the kubeconfig {path} is not valid YAML") from None


def _anchored(section: Section, source: Path) -> Section:
    """Relative paths start at the file that mentions them."""
    directory = source.absolute().parent
    anchored = {**section, **{key: str(directory / section[key]) for key in _PATH_KEYS if section.get(key)}}
    if (plugin := section.get("exec")) and os.sep in plugin["command"]:
        anchored["exec"] = {**plugin, "command": str(directory / plugin["command"])}
    return anchored


def _in_cluster() -> Profile:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        namespace = (SERVICE_ACCOUNT_DIRECTORY / "namespace").read_text().strip()
    except OSError:
        raise NoCluster("there is no kubeconfig, and this pod has no service account token") from None
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT_DIRECTORY / "ca.crt"),
    }
    return Profile(
        cluster, {"tokenFile": str(SERVICE_ACCOUNT_DIRECTORY / "token")}, namespace, in_cluster=True
    )
