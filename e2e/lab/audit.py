"""Who wrote what, according to the API server."""

import json
from pathlib import Path

from e2e.lab.api import Object

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        # With the body, which tells a write to a spec from one to an annotation.
        {
            "level": "Request",
            "verbs": ["update", "patch"],
            "resources": [{"group": "vllmfleet.io", "resources": ["vllmdeployments"]}],
        },
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


class AuditLog:
    def __init__(self, run_directory: Path) -> None:
        self._policy = run_directory / "audit-policy.json"
        self._log = run_directory / "audit.jsonl"

    def configure(self) -> list[str]:
        """Write the policy, and return the API server's flags for it."""
        self._policy.write_text(json.dumps(_POLICY))
        # The size is in megabytes. Rotation would hide early writes.
        return [
            f"--audit-policy-file={self._policy}",
            f"--audit-log-path={self._log}",
            "--audit-log-maxsize=100000",
        ]

    def writes_by(self, username: str) -> list[Object]:
        with self._log.open() as lines:
            events = [json.loads(line) for line in lines if username in line and line.endswith("\n")]
        return [event for event in events if event["user"].get("username") == username]
