"""A CUDAMigration in the lab, seen as its user sees it: through kubectl and the API."""

import json
import subprocess
from typing import Any

from e2e.framework.deployment import Deployment
from e2e.framework.watched import Watched
from e2e.lab import Lab
from e2e.lab.api import Object

OLD_POOL, NEW_POOL = "h100-r575", "h100-r580"


class Migration(Watched):
    def __init__(self, lab: Lab, name: str = "cuda-13") -> None:
        self.lab = lab
        self.name = name

    def manifest(self, **spec: Any) -> Object:
        kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "CUDAMigration"}
        return kind | {"metadata": {"name": self.name}, "spec": spec}

    def apply(self, **spec: Any) -> "Migration":
        self.lab.kubectl("apply", "-f", "-", input=json.dumps(self.manifest(**spec)))
        return self

    def edit(self, **spec: Any) -> None:
        self.lab.api.patch("CUDAMigration", self.name, None, {"spec": spec})

    def delete(self) -> None:
        self.lab.api.delete("CUDAMigration", self.name)

    def cli(self, verb: str, *options: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self.lab.run("vllm-fleet", verb, f"migration/{self.name}", *options, check=check)

    def get(self) -> Object:
        return self.lab.api.get("CUDAMigration", self.name) or {}

    def member(self, deployment: Deployment) -> Object:
        key = (deployment.namespace, deployment.name)
        members: list[Object] = self.status["deployments"]
        return next(each for each in members if (each["namespace"], each["name"]) == key)

    def events(self) -> list[Object]:
        return self.lab.api.list("Event", fields=f"involvedObject.uid={self.get()['metadata']['uid']}")

    def describe(self) -> str:
        return describe(self.status)


def states(status: Object) -> dict[str, str]:
    """By the deployment's name alone, which scenarios keep unique."""
    return {member["name"]: member["state"] for member in status.get("deployments", ())}


def pool_states(status: Object) -> dict[str, str]:
    return {pool["name"]: pool["state"] for pool in status.get("oldPools", ())}


def findings(status: Object) -> dict[str, str]:
    """Each code's messages and fixes, as one text."""
    found: dict[str, str] = {}
    for each in status.get("findings", ()):
        found[each["code"]] = f"{found.get(each['code'], '')} {each['message']} {each.get('fix', '')}".strip()
    return found


def describe(status: Object) -> str:
    rows = (*status.get("deployments", ()), *status.get("oldPools", ()))
    lines = [f"{row['name']}: {row['state']}. {row.get('message', '')}" for row in rows]
    return "\n  ".join(
        [f"{status.get('phase')}: {status.get('message')}", *lines, *findings(status).values()]
    )
