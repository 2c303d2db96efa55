"""A small Kubernetes client on plain dicts. It shares no code with the operator's."""

import builtins
import http.client
import json
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from e2e.lab.errors import LabError

Object = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(LabError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespaced: bool
    verbs: frozenset[str]


class Api:
    """Safe to share between threads: each keeps a connection of its own."""

    def __init__(self, kubeconfig: Path) -> None:
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._server = urlsplit(cluster["server"]).netloc
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._authorization = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self._local = threading.local()
        self._resources: dict[str, Resource] = {}

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return self._unless_missing("GET", self.path(kind, name, namespace))

    def list(
        self, kind: str, namespace: str | None = None, selector: str | None = None, fields: str | None = None
    ) -> builtins.list[Object]:
        query = urlencode({"labelSelector": selector or "", "fieldSelector": fields or ""})
        reply = self.request("GET", f"{self.path(kind, None, namespace)}?{query}")
        return [{"apiVersion": reply["apiVersion"], "kind": kind, **item} for item in reply["items"]]

    def create(self, obj: Object) -> Object:
        return self.request("POST", self.path(obj["kind"], None, obj["metadata"].get("namespace")), obj)

    def apply(self, obj: Object) -> Object:
        """Server-side apply, which takes over conflicting fields and refuses unknown ones."""
        path = self.path(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))
        query = "fieldManager=lab&force=true&fieldValidation=Strict"
        return self.request("PATCH", f"{path}?{query}", obj, "application/apply-patch+yaml")

    def patch(
        self,
        kind: str,
        name: str,
        namespace: str | None,
        merge_patch: Object,
        subresource: str | None = None,
        *,
        strategic: bool = False,
    ) -> Object:
        """A JSON merge patch. A `strategic` one merges lists such as a pod's conditions by key."""
        content_type = f"application/{'strategic-' if strategic else ''}merge-patch+json"
        return self.request("PATCH", self.path(kind, name, namespace, subresource), merge_patch, content_type)

    def delete(self, kind: str, name: str, namespace: str | None = None, *, grace: int | None = None) -> None:
        """Ask for deletion without waiting for it. An object that is already gone is no error."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        self._unless_missing("DELETE", self.path(kind, name, namespace), options)

    def evict(self, name: str, namespace: str) -> Object:
        """Evict a pod. Raises an ApiError with status 429 when a disruption budget forbids it."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return self.request("POST", self.path("Pod", name, namespace, "eviction"), eviction)

    def token(self, namespace: str, service_account: str) -> str:
        path = self.path("ServiceAccount", service_account, namespace, "token")
        return str(self.request("POST", path, {"spec": {"expirationSeconds": 7 * 86400}})["status"]["token"])

    def watch(self, kind: str, version: str = "") -> Iterator[tuple[str, Object]]:
        """Yield (event type, object): ADDED for what exists, then every change while the server lives."""
        while True:
            connection = http.client.HTTPSConnection(self._server, context=self._tls)
            query = f"watch=true&allowWatchBookmarks=true&resourceVersion={version}"
            connection.request("GET", f"{self.path(kind)}?{query}", headers=self._authorization)
            for line in connection.getresponse():
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    raise ApiError(event.get("object", event).get("code", 500), f"Watching {kind}: {event}")
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield event["type"], event["object"]
            connection.close()

    def discover(self) -> dict[str, Resource]:
        """Every kind that the server has now, in its preferred version."""
        found: dict[str, Resource] = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        namespaced = entry["scope"] == "Namespaced"
                        resource = Resource(
                            api_version, entry["resource"], namespaced, frozenset(entry["verbs"])
                        )
                        found.setdefault(entry["responseKind"]["kind"], resource)
        self._resources = found
        return found

    def path(
        self, kind: str, name: str | None = None, namespace: str | None = None, subresource: str | None = None
    ) -> str:
        resource = self._resources.get(kind) or self.discover().get(kind)
        if resource is None:
            raise LabError(f"The API server has no kind {kind}. Is its CRD installed and established?")
        if resource.namespaced and name and not namespace:
            raise LabError(f"{kind} {name} needs a namespace")
        root = "apis" if "/" in resource.api_version else "api"
        scope = f"namespaces/{namespace}" if resource.namespaced and namespace else None
        return "/" + "/".join(
            filter(None, (root, resource.api_version, scope, resource.plural, name, subresource))
        )

    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Object:
        headers = {**self._authorization, "Content-Type": content_type, "Accept": accept}
        payload = None if body is None else json.dumps(body).encode()
        try:
            response = self._send(method, path, payload, headers)
        except (ConnectionError, ssl.SSLEOFError):  # The server closes connections that sit idle.
            response = self._send(method, path, payload, headers)
        text = response.read().decode()
        is_json = "json" in response.headers.get("Content-Type", "")
        reply: Object = json.loads(text) if is_json else {"message": text}
        if response.status >= 400:
            raise ApiError(response.status, reply.get("message", text))
        return reply

    def _send(
        self, method: str, path: str, payload: bytes | None, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection(self._server, context=self._tls, timeout=60)
        connection: http.client.HTTPSConnection = self._local.connection
        try:
            connection.request(method, path, payload, headers)
            return connection.getresponse()
        except BaseException:
            connection.close()
            raise

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
