"""Two ways to reach a Service. Both pick a pod per connection, and leave open connections where they are."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from e2e.lab.api import Api, Object
from e2e.lab.errors import LabError
from e2e.lab.network import HOST_ADDRESS, SERVICE_NETWORK
from e2e.lab.process import Process, Processes
from e2e.lab.traefik import start_traefik

# kube-proxy starts 30 s late without a Node of its own, but does not miss it afterwards.
_OWN_NODE = "kube-proxy"

# Traefik needs a server to keep the route. With this one it drops each connection, as for no endpoints.
_CLOSED_PORT = "127.0.0.1:1"


def uses_kube_proxy() -> bool:
    choice = os.environ.get("LAB_SERVICES") or ("kube-proxy" if shutil.which("nft") else "traefik")
    if choice not in ("kube-proxy", "traefik"):
        raise LabError(f"LAB_SERVICES must be kube-proxy or traefik, not {choice!r}")
    return choice == "kube-proxy"


class KubeProxy:
    def __init__(self, processes: Processes, api: Api, kubeconfig: Path) -> None:
        self._api = api
        status = {"addresses": [{"type": "InternalIP", "address": HOST_ADDRESS}]}
        api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": _OWN_NODE}, "status": status})
        self._process = processes.spawn(
            "kube-proxy",
            [
                "kube-proxy",
                f"--kubeconfig={kubeconfig}",
                "--proxy-mode=nftables",
                f"--hostname-override={_OWN_NODE}",
                f"--bind-address={HOST_ADDRESS}",
                # Replies between pods on one bridge would otherwise bypass the address translation.
                "--masquerade-all",
                # Zeros leave these settings alone: some of them belong to the whole machine.
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
                "--oom-score-adj=0",
            ],
        )

    def finish_starting(self) -> None:
        self._process.wait_until("kube-proxy to start", lambda: _is_routed(str(SERVICE_NETWORK[1])))
        self._api.delete("Node", _OWN_NODE)

    def url(self, service: Object, port: int) -> str:
        address = service["spec"]["clusterIP"]
        self._process.wait_until(f"kube-proxy to route {address}", lambda: _is_routed(address))
        return f"http://{address}:{port}"


def _is_routed(address: str) -> bool:
    lookup = ["nft", "get", "element", "ip", "kube-proxy", "cluster-ips", f"{{ {address} }}"]
    return subprocess.run(lookup, capture_output=True, check=False).returncode == 0


@dataclass(frozen=True)
class _ServicePort:
    namespace: str
    service: str
    name: str


@dataclass(frozen=True)
class _Proxy:
    port: int
    config: Path
    process: Process


class TraefikProxies:
    """One Traefik TCP proxy for each Service port asked for, fed from its EndpointSlices."""

    def __init__(self, processes: Processes, api: Api, directory: Path) -> None:
        self._processes = processes
        self._api = api
        self._directory = directory
        self._ports = itertools.count(20000)
        self._proxies: dict[_ServicePort, _Proxy] = {}
        self._lock = threading.Lock()
        self._follower = threading.Thread(target=self._follow_endpoints, daemon=True)

    def url(self, service: Object, port: int) -> str:
        name = next(entry.get("name", "") for entry in service["spec"]["ports"] if entry["port"] == port)
        target = _ServicePort(service["metadata"]["namespace"], service["metadata"]["name"], name)
        with self._lock:
            if self._follower.ident is None:
                self._follower.start()
            if target not in self._proxies:
                self._proxies[target] = self._start(target)
            return f"http://127.0.0.1:{self._proxies[target].port}"

    def forget(self, namespace: str) -> None:
        with self._lock:
            for target in [target for target in self._proxies if target.namespace == namespace]:
                self._proxies.pop(target).process.kill()

    def _start(self, target: _ServicePort) -> _Proxy:
        port = next(self._ports)
        config = self._directory / str(port) / "routes.yaml"
        config.parent.mkdir(parents=True)
        self._write_routes(target, config)
        flag = f"--providers.file.directory={config.parent}"
        process = start_traefik(self._processes, f"service-{target.service}", port, flag)
        process.wait_until("Traefik to load its routes", lambda: not _is_unconfigured(port))
        return _Proxy(port, config, process)

    def _follow_endpoints(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):  # Once the lab has ended.
            for _, endpoint_slice in self._api.watch("EndpointSlice"):
                with self._lock:
                    for target, proxy in self._proxies.items():
                        if target.namespace == endpoint_slice["metadata"]["namespace"]:
                            self._write_routes(target, proxy.config)

    def _write_routes(self, target: _ServicePort, config: Path) -> None:
        slices = self._api.list(
            "EndpointSlice", target.namespace, f"kubernetes.io/service-name={target.service}"
        )
        # As in kube-proxy, pods that serve while they terminate are the last resort.
        addresses = _addresses(slices, target.name, "ready") or _addresses(slices, target.name, "serving")
        servers = [{"address": address} for address in addresses or [_CLOSED_PORT]]
        routes = {
            "routers": {"service": {"rule": "HostSNI(`*`)", "service": "pods"}},
            "services": {"pods": {"loadBalancer": {"servers": servers}}},
        }
        draft = config.with_suffix(".draft")
        draft.write_text(json.dumps({"tcp": routes}))
        draft.replace(config)


def _addresses(slices: list[Object], port_name: str, condition: str) -> list[str]:
    return sorted(
        f"{endpoint['addresses'][0]}:{port['port']}"
        for endpoint_slice in slices
        for port in endpoint_slice.get("ports") or []
        for endpoint in endpoint_slice.get("endpoints") or []
        if port.get("name", "") == port_name and endpoint["conditions"].get(condition)
    )


def _is_unconfigured(port: int) -> bool:
    """Traefik listens before it has read its routes, and until then answers with a 404 of its own."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
        try:
            connection.request("GET", "/")
            return connection.getresponse().read() == b"404 page not found\n"
        except (OSError, http.client.HTTPException):
            return False
