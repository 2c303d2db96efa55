"""The drain and the request log for a server that runs outside any pod."""

from pathlib import Path

from e2e.lab.agent.references import pod_field
from vllm_fleet.api.base import Manifest
from vllm_fleet.api.names import SERVING, TRAFFIC_LABEL
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.rollout import DrainOptions
from vllm_fleet.manifests.drain import with_drain
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision

UID = "uid-of-the-pod"


class PodFiles:
    """A serving pod's two volumes, as the kubelet would make them. `files` belongs on PYTHONPATH."""

    def __init__(self, root: Path) -> None:
        self.files, self.run = root / "pod", root / "run"
        self.run.mkdir(parents=True)
        revision = Revision(PodInputs.model_validate({"image": "vllm:1", "model": {"name": "org/model"}}))
        pod = with_drain(pod_template("chat", revision), DrainOptions(), revision)
        pod["metadata"] |= {"uid": UID, "labels": {TRAFFIC_LABEL: SERVING}}
        self.container: Manifest = vllm_container(pod)
        self.flags: list[str] = self.container["args"][self.container["args"].index("--middleware") :]
        (volume,) = (each["downwardAPI"] for each in pod["spec"]["volumes"] if "downwardAPI" in each)
        for item in volume["items"]:
            file = self.files / item["path"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(pod_field(pod, item["fieldRef"]["fieldPath"]))
