"""Part 5: the gate protects the plain Deployment too, first with a warning and then with affinity."""

import json

from e2e.demo.narration import expect, heading, say, show
from e2e.demo.placement import ONLY_FIT, spread_deployment
from e2e.framework import plain
from e2e.framework.deployment import is_ready
from e2e.framework.sample_cluster import H100_R580, POOLS
from e2e.framework.webhook import Webhook, dry_run, gpu_pod
from e2e.lab import Lab, wait_for
from e2e.lab.api import Object

_POLICY = """\
apiVersion: vllmfleet.io/v1alpha1
kind: CompatibilityPolicy
metadata: {name: default}
spec: {gate: {mode: Enforce}}
"""


def gate_the_plain_deployment(lab: Lab, image: str) -> None:
    heading("5. The plain Deployment again, with the gate")
    with Webhook(lab, replicas=1):
        _warn(lab, image)
        _enforce(lab, image)
        _audit(lab)
    lab.kubectl("delete", "deployment", plain.NAME, "--cascade=foreground")
    lab.kubectl("delete", "compatibilitypolicy", "default")


def _warn(lab: Lab, image: str) -> None:
    say("By default the gate only warns.\n")
    say("$ kubectl apply -f plain.yaml", "cyan")
    applied = lab.kubectl("apply", "-f", "-", input=json.dumps(spread_deployment(image)))
    say(applied.stderr, "yellow")
    say(applied.stdout)
    named = {pool for pool in POOLS if pool.name in applied.stderr}
    expect(named == set(POOLS) - {H100_R580}, "a warning about each pool that cannot run it")
    expect(len({_node(pod) for pod in _scheduled_pods(lab)}) == len(POOLS), "a pod on every pool")


def _enforce(lab: Lab, image: str) -> None:
    say("\nUnder Enforce, it keeps new pods off those pools. The Deployment stays as it is.\n")
    say(_POLICY, "cyan")
    lab.kubectl("apply", "-f", "-", input=_POLICY)
    wait_for("the gate to enforce", lambda: "affinity" in dry_run(lab, gpu_pod("default", image))["spec"])
    show(lab, "delete", "pods", f"--selector={plain.SELECTOR}")
    expect({_node(pod) for pod in _scheduled_pods(lab)} == {ONLY_FIT}, f"every pod on {ONLY_FIT}")
    wait_for("the pods to serve", lambda: all(map(is_ready, _scheduled_pods(lab))))
    columns = "NAME:.metadata.name,NODE:.spec.nodeName,READY:.status.containerStatuses[0].ready"
    say("")
    say(lab.kubectl("get", "pods", f"--selector={plain.SELECTOR}", f"-o=custom-columns={columns}").stdout)


def _audit(lab: Lab) -> None:
    say("\n$ vllm-fleet audit", "cyan")
    audit = lab.run("vllm-fleet", "audit").stdout
    say(audit)
    expect("2 workloads: 2 Safe." in audit, "both workloads to be Safe")


def _scheduled_pods(lab: Lab) -> list[Object]:
    def scheduled() -> list[Object] | None:
        pods = [pod for pod in lab.api.list("Pod", "default", plain.SELECTOR) if _node(pod)]
        return pods if len(pods) == len(POOLS) else None

    return wait_for("the pods to be scheduled", scheduled)


def _node(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))
