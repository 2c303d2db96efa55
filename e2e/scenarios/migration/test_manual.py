"""The commands of docs/guides/migrating.md work, in their order."""

import json
import re
import shlex

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.migration import NEW_POOL, OLD_POOL
from e2e.lab.hardware import discovery_labels, find_card
from e2e.lab.isolation import PROJECT_ROOT
from e2e.lab.nodes import GPU_TAINT, POOL_LABEL, node_manifest

MANUAL = PROJECT_ROOT / "docs/guides/migrating.md"
DOCUMENTED_IMAGE = "vllm/vllm-openai:v0.33.0"

# Stands in for the cloud: a pool is a file that holds its node.
GCLOUD = f"""
gcloud() {{
  case "$1 $2 $3" in
    "container node-pools create") kubectl create -f "$4.json" ;;
    "container node-pools delete") kubectl delete nodes -l "{POOL_LABEL}=$4" ;;
    *) return 2 ;;
  esac
}}
"""
# A plan that leaves something to do exits with 1, at which a reader goes on.
VLLM_FLEET = 'vllm-fleet() { command vllm-fleet "$@" || [ "$1 $?" = "plan 1" ]; }'


def sections():
    """Each heading's shell commands."""
    parts = re.split(r"^## (.*)$", MANUAL.read_text(), flags=re.MULTILINE)
    texts = zip(["", *parts[1::2]], parts[::2], strict=True)
    blocks = {
        title: re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL) for title, text in texts
    }
    return {title: found for title, found in blocks.items() if found}


def new_node():
    card, driver = find_card("H100"), "580.65.06"
    labels = {POOL_LABEL: NEW_POOL, **discovery_labels(card, driver, 8, "both")}
    return node_manifest(
        "new", card=card, driver=driver, gpus=8, arch="amd64", labels=labels, taints=[GPU_TAINT]
    )


@pytest.mark.slow
@pytest.mark.usefixtures("set_cordon_value")
def test_the_manual_leads_from_the_plan_to_deleting_the_old_pool(lab, namespace, migration, old_image, image):
    lab.add_node("old", OLD_POOL, driver="575.57.08")
    spec = {"placement": {"pools": [OLD_POOL]}, "rollout": {"steps": [{"weight": 50}], "keepPrevious": "1s"}}
    chat = Deployment(lab, namespace).apply(old_image.reference, **spec)
    chat.wait_phase("Healthy")
    folder = lab.directory / "manual"
    folder.mkdir()
    (folder / "charts").symlink_to(PROJECT_ROOT / "charts")
    (folder / f"{NEW_POOL}.json").write_text(json.dumps(new_node()))
    unread = sections()

    def run(block):
        commands = block.replace(DOCUMENTED_IMAGE, image.reference)
        script = "\n".join([f"cd {shlex.quote(str(folder))}", GCLOUD, VLLM_FLEET, commands])
        output = lab.run("timeout", "240", "bash", "-exc", script).stdout
        print(block, output, sep="")
        return output

    def follow(title):
        return "".join(map(run, unread.pop(title)))

    def serving():
        stable = chat.status["stable"]
        return stable["digest"], stable["pools"]

    assert f"gcloud container node-pools create {NEW_POOL}" in follow("Plan")
    migration.wait_phase("Blocked", "NeedsPool")

    follow("Create the pool")
    assert "Completed" in follow("Follow it")
    assert serving() == (image.digest, [NEW_POOL])

    follow("Write it down")
    assert all(old_image.digest in (folder / name).read_text() for name in ("cuda-13.md", "cuda-13.html"))

    undo, retry = unread.pop("Go back, if you must")
    run(undo)
    assert serving() == (old_image.digest, [OLD_POOL])
    run(retry)
    assert serving() == (image.digest, [NEW_POOL])

    cordon, delete = unread.pop("Delete the old pool")
    run(cordon)
    assert lab.api.get("Node", "old")["spec"]["unschedulable"]
    run(delete)
    assert (lab.api.get("Node", "old"), migration.get()) == (None, {})
    assert chat.ask()
    assert unread == {}
