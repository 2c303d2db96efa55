"""An API server on loopback that holds the VLLMDeployment ml/chat, and can answer as its operator."""

import asyncio
import json
from copy import deepcopy

from aiohttp import web

from tests.cli import samples
from vllm_fleet.api.commands import COMMAND_ANNOTATION

OLD, NEW = "a" * 10, "b" * 10
SPEC = {"image": "vllm/vllm-openai:v0.33.0", "model": {"name": "org/model"}, "replicas": 2}
COLLECTION = "/apis/vllmfleet.io/v1alpha1/namespaces/ml/vllmdeployments"


def revision(name, image=SPEC["image"], cuda="13.0", pods=2):
    pinned = {"revision": name, "image": image, "digest": f"sha256:{name[0] * 64}", "cuda": cuda}
    return pinned | {"replicas": pods, "readyReplicas": pods}


def finished(name, outcome="Promoted", **more):
    times = {"startedAt": "2026-03-01T10:00:00Z", "finishedAt": "2026-03-01T10:25:00Z"}
    return revision(name) | times | {"outcome": outcome, "pools": ["h100-r580"], **more}


def healthy(stable=NEW, **more):
    return {"phase": "Healthy", "message": "2 of 2 pods are ready.", "stable": revision(stable), **more}


def rolling(phase="Progressing", stable=OLD, target=NEW, **rollout):
    checks = [
        {"name": "Smoke", "result": "Pass", "stable": "41s", "target": "38s"},
        {
            "name": "TTFT",
            "result": "Running",
            "stable": "210ms",
            "target": "[red]",
            "message": "80 requests.",
        },
    ]
    progress = {"step": 3, "steps": 6, "weight": 10, "achievedWeight": 12, "checks": checks}
    return {
        "phase": phase,
        "message": "Comparing [/old] with new.",
        "stable": revision(stable, "vllm/vllm-openai:v0.33.0-cu129", "12.9"),
        "target": revision(target, pods=1),
        "rollout": progress | {"startedAt": "2026-03-01T10:00:00Z", **rollout},
    }


def rolled_back():
    return rolling("RolledBack", weight=0, failure={"code": "Slower", "message": "50 % slower.", "fix": ""})


def pod(name, of, node, traffic="serving", **metadata):
    labels = {"vllmfleet.io/deployment": "chat", "vllmfleet.io/revision": of, "vllmfleet.io/traffic": traffic}
    return {
        "metadata": {"name": name, "namespace": "ml", "uid": name, "labels": labels, **metadata},
        "spec": {"nodeName": node},
        "status": {"conditions": [{"type": "Ready", "status": str(node is not None)}]},
    }


class Cluster:
    collection, name = COLLECTION, "chat"

    def __init__(self):
        metadata = {"name": "chat", "namespace": "ml", "uid": "1", "generation": 1, "resourceVersion": "1"}
        self.chat = {"metadata": metadata, "spec": deepcopy(SPEC)}
        self.others = {node["metadata"]["name"]: node for node in samples.nodes()}
        self.pods = []
        self.failures = {}  # By a word of "VERB PATH", the status to answer with.
        self.accepts = True  # None: the operator is down.
        self.before_write = []
        self.writes = 0
        self.requests = []
        self.watches = []
        self.report(rolling())

    @property
    def command(self):
        return json.loads(self.chat["metadata"]["annotations"][COMMAND_ANNOTATION])

    def report(self, status):
        self.chat["status"] = {"observedGeneration": self.chat["metadata"]["generation"], **status}
        self._changed()

    def edit(self, **fields):
        self.chat["spec"] |= fields
        self.chat["metadata"]["generation"] += 1
        self._changed()

    def answer(self, accepted=True):
        message = "Done." if accepted else "Not now."
        answer = {"id": self.command["id"], "accepted": accepted, "message": message}
        self.report(self.chat["status"] | {"lastCommand": answer})

    def delete(self):
        self._changed("DELETED")
        self.chat = None

    def drop_watches(self):
        while self.watches:
            self.watches.pop().put_nowait(None)

    def _changed(self, kind="MODIFIED"):
        metadata = self.chat["metadata"]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)
        for watch in self.watches:
            watch.put_nowait(json.dumps({"type": kind, "object": self.chat}))

    async def handle(self, request):
        verb, path = "WATCH" if "watch" in request.query else request.method, request.path
        self.requests.append(verb)
        if status := next((code for word, code in self.failures.items() if word in f"{verb} {path}"), None):
            return web.Response(status=status)
        if verb == "WATCH" and path == self.collection:
            return await self._stream(request)
        if verb == "PATCH":
            return self._patch(await request.json())
        version = self.chat and self.chat["metadata"]["resourceVersion"]
        found = {
            self.collection: {
                "metadata": {"resourceVersion": version},
                "items": [self.chat] if self.chat else [],
            },
            f"{self.collection}/{self.name}": self.chat,
            "/api/v1/namespaces/ml/pods": {"items": self.pods},
        }.get(path) or self.others.get(path.rpartition("/")[2])
        return web.json_response(found) if found else web.Response(status=404)

    def _patch(self, operations):
        if self.before_write:
            self.before_write.pop(0)()
        values, metadata = {each["path"]: each["value"] for each in operations}, self.chat["metadata"]
        if values["/metadata/resourceVersion"] != metadata["resourceVersion"]:
            return web.Response(status=409)
        self.writes += 1
        if "/spec" in values:
            self.chat["spec"] = values["/spec"]
            metadata["generation"] += 1
        metadata["annotations"] = values.get("/metadata/annotations", metadata.get("annotations", {}))
        self._changed()
        if "/metadata/annotations" in values and self.accepts is not None:
            self.answer(self.accepts)
        return web.json_response(self.chat)

    async def _stream(self, request):
        events, response = asyncio.Queue(), web.StreamResponse()
        self.watches.append(events)
        await response.prepare(request)
        while event := await events.get():
            await response.write(f"{event}\n".encode())
        return response
