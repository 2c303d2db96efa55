"""One of our resources, as its user handles it. A `stage` is a simulation or the lab."""

import json


class Resource:
    def __init__(self, stage, kind, name, namespace, spec):
        self._stage, self._address = stage, (kind, name, namespace)
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        stage.api.apply(
            {"apiVersion": "vllmfleet.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}
        )

    def get(self):
        return self._stage.api.get(*self._address)

    @property
    def status(self):
        return self.get().get("status", {})

    def edit(self, **spec):
        self._stage.api.patch(*self._address, {"spec": spec})

    def command(self, action, revision):
        command = {"id": self.get()["metadata"]["resourceVersion"], "action": action, "revision": revision}
        annotations = {"vllmfleet.io/command": json.dumps(command)}
        self._stage.api.patch(*self._address, {"metadata": {"annotations": annotations}})

    def is_in(self, *phases):
        live = self.get()
        status = live.get("status", {})
        return (
            status.get("observedGeneration") == live["metadata"]["generation"] and status["phase"] in phases
        )

    def wait_phase(self, phase):
        self._stage.wait_for(f"{self._address[1]} to be {phase}", lambda: self.is_in(phase))
