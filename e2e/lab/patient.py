"""A client for the lab's own parts, which must outlive an outage of the API server as a kubelet does."""

import http.client
import time
from collections.abc import Iterator

from e2e.lab.api import Api, ApiError, Object

PATIENCE_SECONDS = 600
_RETRY_SECONDS = 0.5


class PatientApi(Api):
    def request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Object:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return super().request(method, path, body, content_type, accept)
            except (OSError, http.client.HTTPException, ApiError) as error:
                if not _is_outage(error) or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def watch(self, kind: str, version: str = "") -> Iterator[tuple[str, Object]]:
        """After a break it lists again, and makes up the events that it missed."""
        known: dict[str, Object] = {}
        while True:
            reply = self.request("GET", self.path(kind))
            type_fields = {"apiVersion": reply["apiVersion"], "kind": kind}
            earlier, known = known, {item["metadata"]["uid"]: type_fields | item for item in reply["items"]}
            yield from (("DELETED", obj) for uid, obj in earlier.items() if uid not in known)
            yield from (("MODIFIED" if uid in earlier else "ADDED", obj) for uid, obj in known.items())
            try:
                for event_type, obj in super().watch(kind, reply["metadata"]["resourceVersion"]):
                    known[obj["metadata"]["uid"]] = obj
                    if event_type == "DELETED":
                        del known[obj["metadata"]["uid"]]
                    yield event_type, obj
            except (OSError, http.client.HTTPException, ApiError, ValueError):  # The last is half a line.
                time.sleep(_RETRY_SECONDS)


def _is_outage(error: Exception) -> bool:
    return not isinstance(error, ApiError) or error.status in (429, 503, 504)
