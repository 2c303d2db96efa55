"""Parts 6 to 10: a live model moves from CUDA 12.9 to CUDA 13, and survives two bad builds."""

import yaml

from e2e.demo.live import expect_no_loss, follow
from e2e.demo.narration import expect, heading, say, show
from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.load import Load
from e2e.framework.sample_cluster import H100_R575, H100_R580, Images, add_pool
from e2e.lab import Lab, wait_for
from e2e.lab.nodes import POOL_LABEL
from vllm_fleet.api.checks import Result
from vllm_fleet.api.status import Phase
from vllm_fleet.cli.status.rollout import StatusReport

_SPEC = """\
replicas: 4
drain: {propagation: 2s}
rollout:
  steps:
    - verify: {benchmark: {requests: 12, maxTokens: 32}}
    - shadow: {duration: 6s}
    - weight: 25
    - analyze: {duration: 10s}
    - weight: 50
    - analyze: {duration: 10s}
  thresholds: {maxLatencyIncrease: 20}  # These pods share their cores with the whole cluster.
  keepPrevious: 3s
"""


def migrate_under_load(lab: Lab, images: Images) -> None:
    chat = _serve_on_the_old_pool(lab, images.cuda12.reference)
    with Load(chat.url, MODEL, clients=12, tokens=16, long_streams=2, long_tokens=250) as load:
        say(
            f"\n{load.clients + load.long_streams} clients stream from now on. Half keep their connections, "
            "and none retries. A stream that ends without a finish reason counts as lost."
        )
        load.wait_until(lambda counts: counts.whole or counts.lost)
        _apply_too_early(chat, load, images.cuda13.reference)
        _add_the_new_pool(chat, load, images.cuda13.reference)
        _apply_a_bad_build(chat, load, images.damaged.reference)
        _apply_a_build_that_only_clients_break(chat, load, images.picky.reference)

    counts = load.counts
    expect_no_loss(counts)
    heading("What the clients saw")
    say(f"{counts.lost} lost of {counts.sent:,} requests.", "bold green")
    say(f"{counts.reused:,} reused a connection. The longest stream took {counts.longest_stream:.1f} s.")


def _serve_on_the_old_pool(lab: Lab, image: str) -> Deployment:
    heading("6. Back to before the migration: CUDA 12.9, on driver 575 only")
    chat = Deployment(lab, "default")
    lab.kubectl("delete", "vllm", chat.name, "--cascade=foreground")
    wait_for("its pods to go", lambda: not chat.children("Pod"))
    for node in lab.api.list("Node", selector=f"{POOL_LABEL}!={H100_R575.name}"):
        lab.remove_node(node["metadata"]["name"])
    say(f"Only {H100_R575.name} is left. These steps take seconds; the defaults take minutes.\n")
    say(f"image: {image}\n{_SPEC}", "cyan")
    chat.apply(image, **yaml.safe_load(_SPEC)).wait_phase("Healthy")
    chat.ask()
    show(lab, "get", "vllm")
    return chat


def _apply_too_early(chat: Deployment, load: Load, image: str) -> None:
    heading("7. The CUDA 13 image is applied too early")
    processes, served = chat.processes(), load.counts.whole
    _set_image(chat, image)
    report = follow(
        chat, load, until=lambda report: report.is_in_trouble and load.counts.whole > served + 100
    )
    expect(report.phase is Phase.BLOCKED, "the phase Blocked")
    expect(chat.processes() == processes, "no pod to start or stop")
    say("No node can run it, so no pod was created. CUDA 12.9 goes on serving.")


def _add_the_new_pool(chat: Deployment, load: Load, image: str) -> None:
    heading("8. A pool with driver 580 joins, and the migration runs by itself")
    add_pool(chat.lab, H100_R580)
    report = follow(chat, load, until=_has_settled)
    expect(report.phase is Phase.HEALTHY and report.stable and report.stable.image == image, "a promotion")
    expect({pod.pool for pod in report.pods or ()} == {H100_R580.name}, f"every pod in {H100_R580.name}")
    say(f"CUDA 13 serves from {H100_R580.name}. The old pods finished their streams and freed their GPUs.")


def _apply_a_bad_build(chat: Deployment, load: Load, image: str) -> None:
    heading("9. A bad build is rolled back")
    say("This one starts, passes /health and answers with HTTP 200, but computes garbage.")
    results = _roll_back(chat, load, image)
    expect(Result.FAIL in (results["generation"], results["outputs"]), "the check of its outputs to fail")
    say("It answered the same prompts differently from the serving build. No client ever reached it.")


def _apply_a_build_that_only_clients_break(chat: Deployment, load: Load, image: str) -> None:
    heading("10. So is a build that only real requests break")
    say("This one passes every test of ours, and answers the clients' prompts with HTTP 400.")
    results = _roll_back(chat, load, image)
    expect(results["outputs"] is Result.PASS, "its outputs to pass")
    expect(chat.condition("Ready")["reason"] == "ShadowFailed", "the shadow step to fail")
    say("It failed copies of requests that the serving pods answered. 0 clients were harmed.")


def _roll_back(chat: Deployment, load: Load, image: str) -> dict[str, Result]:
    processes, builds = chat.processes(), set(load.counts.fingerprints)
    _set_image(chat, image)
    report = follow(chat, load, until=_has_settled)
    expect(report.phase is Phase.ROLLED_BACK, "a rollback")
    expect(set(load.counts.fingerprints) == builds, "no client to reach the bad build")
    expect(chat.processes() == processes, "the serving pods to stay as they were")
    return {check.name: check.result for check in report.checks}


def _set_image(chat: Deployment, image: str) -> None:
    say(f"image: {image}", "cyan")
    chat.edit(image=image)


def _has_settled(report: StatusReport) -> bool:
    """The rollout has ended and only serving pods remain, so every drain has been put to the test."""
    if report.phase is Phase.PAUSED:  # It waits for a person, and the demo has none.
        return True
    return report.has_ended and all(pod.traffic == "serving" for pod in report.pods or ())
