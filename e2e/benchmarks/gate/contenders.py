"""Four namespaces, each with another webhook in the way of the same pod."""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from e2e.benchmarks.gate import do_nothing, fixed_answer
from e2e.benchmarks.gate.figures import Label
from e2e.benchmarks.gate.rivals import start_rival
from e2e.framework.webhook import Webhook, dry_run, gpu_pod
from e2e.lab import Lab, Process, wait_for
from e2e.lab.api import Object
from vllm_fleet.api.policy import MODE_LABEL, Mode


@dataclass(frozen=True)
class Contender:
    label: Label
    pod: Object
    replicas: Sequence[Process] = ()


def line_up(lab: Lab, webhook: Webhook, image: str) -> list[Contender]:
    """Ours comes last."""
    gated = _pod(lab, image, Mode.ENFORCE)
    wait_for("the gate to enforce", lambda: "affinity" in dry_run(lab, gated)["spec"])
    # The chart's namespaceSelector keeps the gate out of a namespace that is Disabled.
    free, watched, patched = (_pod(lab, image, Mode.DISABLED) for _ in range(3))
    answer = json.dumps(_our_answer(lab, gated))
    return [
        Contender(Label.NONE, free),
        Contender(Label.DO_NOTHING, watched, start_rival(lab, webhook, watched, do_nothing)),
        Contender(Label.FIXED, patched, start_rival(lab, webhook, patched, fixed_answer, answer)),
        Contender(Label.OURS, gated, [replica.process for replica in webhook.replicas]),
    ]


def _pod(lab: Lab, image: str, mode: Mode) -> Object:
    namespace = lab.create_namespace("bench")
    lab.api.patch("Namespace", namespace, None, {"metadata": {"labels": {MODE_LABEL: mode}}})
    pod = gpu_pod(namespace, image)
    pod["spec"]["schedulerName"] = "nobody"
    return pod


def _our_answer(lab: Lab, pod: Object) -> Object:
    shown = lab.kubectl("create", "--dry-run=server", "-o=json", "-f", "-", input=json.dumps(pod))
    patch = [{"op": "add", "path": "/spec/affinity", "value": json.loads(shown.stdout)["spec"]["affinity"]}]
    return {
        "patchType": "JSONPatch",
        "patch": b64encode(json.dumps(patch).encode()).decode(),
        "warnings": [line.removeprefix("Warning: ") for line in shown.stderr.splitlines()],
    }
