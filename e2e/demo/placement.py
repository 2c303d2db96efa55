"""Parts 1 to 4: the same image on the same fleet, as a plain Deployment and as a VLLMDeployment."""

from e2e.demo.narration import expect, heading, say, show
from e2e.framework import plain
from e2e.framework.deployment import MODEL, Deployment, is_ready
from e2e.framework.sample_cluster import POOLS
from e2e.lab import Lab, wait_for
from e2e.lab.api import Object

ONLY_FIT = "h100-r580-1"


def list_the_pools(lab: Lab) -> None:
    heading("1. Four pools, halfway to CUDA 13")
    say("$ vllm-fleet inventory", "cyan")
    say(lab.run("vllm-fleet", "inventory").stdout)


def spread_deployment(image: str) -> Object:
    """A plain Deployment that puts a pod on each pool."""
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": plain.LABELS},
    }
    return plain.deployment("default", image, len(POOLS), topologySpreadConstraints=[spread])


def crash_without_the_operator(lab: Lab, image: str) -> None:
    heading("2. The CUDA 13 image as a plain Deployment")
    lab.api.create(spread_deployment(image))

    def settled() -> list[Object] | None:
        pods = sorted(
            lab.api.list("Pod", "default", plain.SELECTOR), key=lambda p: p["spec"].get("nodeName", "")
        )
        done = [pod for pod in pods if is_ready(pod) or _restarts(pod) >= 2]
        return done if len(done) == len(POOLS) else None

    pods = wait_for("the pods to serve or crash", settled)
    columns = (
        "NODE:.spec.nodeName,READY:.status.containerStatuses[0].ready,"
        "RESTARTS:.status.containerStatuses[0].restartCount"
    )
    say(lab.kubectl("get", "pods", "--sort-by=.spec.nodeName", f"-o=custom-columns={columns}").stdout)
    for pod in (pod for pod in pods if not is_ready(pod)):
        log = lab.pod_log("default", pod["metadata"]["name"], previous=True).splitlines()
        error = next(line for line in log if "Error" in line)
        say(f"\n{pod['spec']['nodeName']} crash-loops:", "red")
        say(error.partition(" Please")[0])
    expect(_nodes([pod for pod in pods if is_ready(pod)]) == {ONLY_FIT}, f"only {ONLY_FIT} to serve")
    lab.kubectl("delete", "deployment", plain.NAME, "--cascade=foreground")


def _nodes(pods: list[Object]) -> set[str]:
    return {pod["spec"]["nodeName"] for pod in pods}


def _restarts(pod: Object) -> int:
    return sum(container["restartCount"] for container in pod["status"].get("containerStatuses", ()))


def serve_with_the_operator(lab: Lab, image: str) -> None:
    heading("3. The same image as a VLLMDeployment")
    say(f"spec:\n  image: {image}\n  model: {{name: {MODEL}}}\n  replicas: {len(POOLS)}\n", "cyan")
    chat = Deployment(lab, "default").apply(image, replicas=len(POOLS))
    status = chat.wait_phase("Healthy")
    show(lab, "get", "vllm")
    say("")
    show(lab, "get", "pods", "-o=custom-columns=NAME:.metadata.name,NODE:.spec.nodeName")
    expect(_nodes(chat.pods()) == {ONLY_FIT}, f"every pod on {ONLY_FIT}")
    question = "Why is a new CUDA major a node migration?"
    say(f"\nPOST /v1/chat/completions: {question}", "cyan")
    say(f"{chat.ask(question)}\n(The simulated engine talks nonsense, in vLLM's format.)")

    heading("4. Why the other pools were refused")
    for pool in status["pools"]:
        say(f"{pool['name']}: {pool['verdict']}", "green" if pool["eligibleNodes"] else "red")
        for reason in pool["reasons"]:
            say(f"{reason['message']}\nFix: {reason['fix']}")
        say("")
