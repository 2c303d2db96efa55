"""`vllm-fleet plan` against a real API server, registry and operator."""

import json
import shlex

import pytest
import yaml

from e2e.deployment import Deployment
from e2e.migration import states

OLD_DRIVER = "575.57.08"
OLD_BUILD = {"cuda": "12.9.1", "version": "0.19.1", "architectures": "7.0 7.5 8.0 9.0"}
AT_ONCE = {"steps": [], "keepPrevious": "0s"}


@pytest.mark.slow
def test_the_operator_does_what_the_plan_said(lab, namespace, migration, image):
    lab.add_node("old", "h100-r575", driver=OLD_DRIVER)
    lab.add_node("new", "h100-r580")
    lab.add_node("ampere", "a100-r575", "A100", OLD_DRIVER)
    lab.add_node("volta", "v100", "V100", OLD_DRIVER)
    old = lab.registry.push(f"{namespace}/vllm/vllm-openai:v0.19.1", **OLD_BUILD)
    mirrored = lab.registry.push(f"{namespace}/mirror/vllm/vllm-openai:v0.19.1", **OLD_BUILD)
    custom = lab.registry.push(f"{namespace}/acme/engine:7", **OLD_BUILD, env={"PYTHONPATH": "/acme"})
    on_old = {"placement": {"pools": ["h100-r575"]}, "rollout": AT_ONCE}

    def serve(name, reference, **spec):
        return Deployment(lab, namespace, name).apply(reference, **spec)

    volta = serve("volta", old.reference, placement={"pools": ["v100"]}, rollout=AT_ONCE)
    facts = {"imageFacts": {"cuda": "12.9"}}
    env = [{"name": "VLLM_ENABLE_CUDA_COMPATIBILITY", "value": "1"}]
    fleet = [
        volta,
        serve("chat", f"{old.reference}@{old.digest}", **on_old),
        serve("stale", old.reference, compatibility=facts, env=env, **on_old),
        serve("mirrored", mirrored.reference, **on_old),
        serve("custom", custom.reference, **on_old),
        serve("done", image.reference),
        serve("waits", old.reference, placement={"pools": ["a100-r575"]}),
    ]
    for each in fleet:
        each.wait_phase("Healthy")

    def plan(*options):
        return lab.run("vllm-fleet", "plan", *options, check=False)

    options = ("--to", image.reference, "-n", namespace, "--name", migration.name, "--owner", "o'neil")
    table, report = plan(*options, "--provider=gke"), json.loads(plan(*options, "-o", "json").stdout)
    print(table.stdout, table.stderr)
    assert table.returncode == 1
    assert states(report) == {
        "chat": "Ready",
        "custom": "NeedsChange",
        "done": "Ready",
        "mirrored": "NeedsChange",
        "stale": "NeedsChange",
        "volta": "Impossible",
        "waits": "NeedsPool",
    }

    lab.registry.push(f"{namespace}/mirror/vllm/vllm-openai:v0.33.0")
    printed = plan(*options, "-o", "yaml")
    print(printed.stdout, printed.stderr)
    assert printed.returncode == 0
    lab.kubectl("apply", "-f", "-", input=printed.stdout)
    assert migration.get()["spec"].items() >= yaml.safe_load(printed.stdout)["spec"].items()
    moved = dict.fromkeys(("chat", "mirrored", "stale"), "Moved")
    expected = moved | {"volta": "Impossible", "waits": "NeedsPool"}
    migration.wait_status("to move what it can", lambda status: states(status) == expected)

    print(plan(migration.name).stdout)
    patches = list(yaml.safe_load_all(plan(migration.name, "--patches").stdout))
    assert {patch["metadata"]["name"] for patch in patches} == moved.keys()
    [pin] = [each["command"] for each in report["deployments"] if each["proposedPin"]]
    lab.kubectl(*shlex.split(pin)[1:])
    assert volta.get()["spec"]["pin"]["owner"] == "o'neil"
    assert states(json.loads(plan(migration.name, "-o", "json").stdout))["volta"] == "Pinned"
