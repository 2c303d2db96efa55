"""The ways to change the image of a serving model, behind one interface."""

import json
import uuid
from typing import Protocol

from e2e.framework import plain
from e2e.framework.deployment import Deployment, is_ready
from e2e.lab import Lab, LabError, wait_for
from e2e.lab.api import Object
from vllm_fleet.api.commands import COMMAND_ANNOTATION

REPLICAS = 4
GRACE_SECONDS = 600
PROPAGATION_SECONDS = 2

_TIMED: Object = {"pause": {"duration": "1s"}}
_UNTIMED: Object = {"pause": {}}
# Each weight needs one new pod, as does each move of the plain Deployment's rolling update.
STEPS: list[Object] = [
    step for pods in range(1, REPLICAS + 1) for step in ({"weight": 100 * pods // REPLICAS}, _TIMED, _UNTIMED)
]

_TIMEOUT_SECONDS = 180


class Contender(Protocol):
    label: str
    namespace: str

    def install(self, image: str) -> str:
        """Returns the Service's URL once it answers."""

    def change_image(self, image: str) -> None:
        """Returns once the old pods are gone."""


class Fleet:
    label = "VLLMDeployment"

    def __init__(self, lab: Lab) -> None:
        self.namespace = lab.create_namespace("fleet")
        self._chat = Deployment(lab, self.namespace)

    def install(self, image: str) -> str:
        drain = {"propagation": f"{PROPAGATION_SECONDS}s", "timeout": f"{GRACE_SECONDS}s"}
        rollout = {"steps": STEPS, "keepPrevious": "0s"}
        self._chat.apply(image, replicas=REPLICAS, drain=drain, rollout=rollout).wait_phase("Healthy")
        self._chat.ask()
        return self._chat.url

    def change_image(self, image: str) -> None:
        chat = self._chat
        chat.edit(image=image)
        for index, step in enumerate(STEPS):
            if step == _UNTIMED:
                self._promote_at(index)
        chat.wait_phase("Healthy")
        wait_for("the old pods to go", lambda: len(chat.children("Pod")) == REPLICAS, _TIMEOUT_SECONDS)

    def _promote_at(self, index: int) -> None:
        chat = self._chat
        status = chat.wait_status(
            f"to pause at step {index + 1}",
            lambda status: status["phase"] == "RolledBack" or status.get("rollout", {}).get("step") == index,
        )
        if status["phase"] == "RolledBack":
            raise LabError(f"A sound build was rolled back: {status['message']}")
        # What `vllm-fleet promote` writes. Starting the program itself would take CPU from the operator.
        command = {"id": uuid.uuid4().hex, "action": "promote", "revision": status["rollout"]["revision"]}
        patch = {"metadata": {"annotations": {COMMAND_ANNOTATION: json.dumps(command)}}}
        chat.lab.api.patch("VLLMDeployment", chat.name, chat.namespace, patch)


class Plain:
    def __init__(self, lab: Lab, pre_stop: int = 0) -> None:
        hook = f", preStop sleep {pre_stop} s" if pre_stop else ""
        self.label = f"Deployment, grace {GRACE_SECONDS} s{hook}"
        self.namespace = lab.create_namespace("plain")
        self._lab = lab
        self._pre_stop = pre_stop

    def install(self, image: str) -> str:
        self._lab.api.apply(plain.service(self.namespace))
        self.change_image(image)
        endpoint = Deployment(self._lab, self.namespace, plain.NAME)
        endpoint.ask()
        return endpoint.url

    def change_image(self, image: str) -> None:
        options = {"pre_stop": self._pre_stop, "terminationGracePeriodSeconds": GRACE_SECONDS}
        self._lab.api.apply(plain.deployment(self.namespace, image, REPLICAS, **options))

        def has_rolled() -> bool:
            pods = self._lab.api.list("Pod", self.namespace)
            states = [(pod["spec"]["containers"][0]["image"], is_ready(pod)) for pod in pods]
            return states == [(image, True)] * REPLICAS

        wait_for("the rolling update to end", has_rolled, _TIMEOUT_SECONDS)
