"""What release 42889e9 stored at moments of a rollout on its default steps. Its pods keep no request log.

released.json holds each moment as a merge patch to the one before. To record it again, run
`python -m tests.promotion.record` with that release's operator/ folder first on PYTHONPATH.
"""

import json
from pathlib import Path

from tests.cluster.api import merged

FILE = Path(__file__).with_name("released.json")
INSTALLED, VERIFYING, AT_10, AT_50 = MOMENTS = "installed", "verifying", "analysis at 10", "analysis at 50"


def stored_at(moment):
    stored = {}
    for patch in json.loads(FILE.read_text())[: MOMENTS.index(moment) + 1]:
        stored = merged(stored, patch)
    return stored


def restore(stage, moment):
    """The pods are running by the time that this release's operator starts."""
    stored, kubelet = stored_at(moment), stage.kubelet
    stage.stop_operator()
    stage.api.version = stored["version"]
    for each in stored["objects"].values():
        is_pod = each["kind"] == "Pod"
        stage.api.create(merged(template_of(each, stored["objects"]), each) if is_pod else each)
    usual, kubelet.load_seconds = kubelet.load_seconds, 0
    stage.run(1)
    kubelet.load_seconds = usual
    stage.start_operator()


def template_of(pod, objects):
    return objects[f"ReplicaSet/{pod['metadata']['generateName'][:-1]}"]["spec"]["template"]
