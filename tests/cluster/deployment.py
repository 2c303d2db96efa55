"""A VLLMDeployment in a scripted simulation: what its user does, and what the objects then show."""

from collections import Counter

from tests.cluster.objects import DEPLOYMENT, REVISION, is_terminating, label, serves
from tests.cluster.resource import Resource
from tests.cluster.scripted import NOTICE_SECONDS
from vllm_fleet.api.deployment import Spec
from vllm_fleet.api.status import Status
from vllm_fleet.cluster.pods import read_pod

STEPS = [{"verify": {}}, {"weight": 25}, {"pause": {"duration": "1m"}}, {"weight": 50}, {"pause": {}}]
_QUIET_SECONDS = 80


class Reconciled(Resource):
    """Its status is parsed, and whatever lets time pass returns it, so that calls can be chained."""

    status_type: type
    _parsed = (None, None)

    @property
    def status(self):
        if self._parsed[0] is not (live := self.get()):
            self._parsed = live, self.status_type.model_validate(live.get("status", {}))
        return self._parsed[1]

    @property
    def metadata(self):
        return self.get()["metadata"]

    def edit_metadata(self, **metadata):
        self._stage.api.patch(*self._address, {"metadata": metadata})

    def delete(self):
        self._stage.api.delete(*self._address)

    def command(self, action, revision=None):
        """Returns the answer."""
        earlier = self.status.last_command
        super().command(action, revision or self._subject_of_commands())
        return self.until(lambda: self.status.last_command != earlier).status.last_command

    def run(self, seconds=NOTICE_SECONDS):
        self._stage.run(seconds)
        return self

    def until(self, holds, timeout=4000):
        """The controller first gets to see what has just changed."""
        self.run()._stage.wait_for(f"a condition of {self._address[1]}", holds, timeout)
        return self

    def until_phase(self, phase, reason=None):
        return self.until(lambda: self.is_in(phase) and reason in (None, self.status.reason))


class Deployment(Reconciled):
    status_type = Status

    def __init__(self, cluster, name="chat", namespace="default", labels=None, **spec):
        usual = {"image": "old", "model": {"name": "org/model"}, "replicas": 4, "rollout": {"steps": STEPS}}
        cluster.add_namespace(namespace)
        super().__init__(cluster, "VLLMDeployment", name, namespace, usual | spec)
        self.edit_metadata(labels=labels)
        self.name, self.namespace, self._images = name, namespace, {}
        self.trace = []
        """At each change of either: what serves by image, and how many pods there are."""
        cluster.on_change.append(self._record)

    @property
    def fields(self):
        return self.get()["spec"]

    @property
    def spec(self):
        return Spec.model_validate(self.fields)

    def children(self, kind):
        return [
            each
            for each in self._stage.api.list(kind, self.namespace)
            if label(each, DEPLOYMENT) == self.name
        ]

    def pods(self, image=None):
        """Those that are not terminating."""
        pods = (read_pod(pod) for pod in self.children("Pod") if not is_terminating(pod))
        return [pod for pod in pods if image in (None, self.image_of(pod.revision))]

    def image_of(self, revision):
        if revision not in self._images:
            records = (change.object for change in self._stage.api.history["ControllerRevision"])
            self._images = {label(each, REVISION): each["data"]["inputs"]["image"] for each in records}
        return self._images[revision]

    @property
    def serving(self):
        return dict(
            Counter(self.image_of(label(pod, REVISION)) for pod in self.children("Pod") if serves(pod))
        )

    @property
    def digests(self):
        return {pod.digest for pod in self.pods() if pod.serves}

    @property
    def weights(self):
        """The HTTPRoute's, by revision."""
        rules = (route["spec"]["rules"][0] for route in self.children("HTTPRoute"))
        return {to["name"].rpartition("-")[2]: to["weight"] for rule in rules for to in rule["backendRefs"]}

    @property
    def is_rolling(self):
        status = self.get().get("status", {})
        return "stable" in status and "rollout" in status and "finishedAt" not in status["rollout"]

    @property
    def has_crashed(self):
        return any(pod.restarts for pod in self.pods())

    def manifest_of(self, pod):
        return self._stage.api.get("Pod", pod.name, self.namespace)

    def delete_pod(self, pod):
        self._stage.delete_pod(self.manifest_of(pod))

    def crash(self, pod):
        self._stage.kubelet.crash(self.manifest_of(pod))

    def edit_rollout(self, **fields):
        self.edit(rollout=fields)

    def until_step(self, step):
        return self.until(lambda: self.is_rolling and self.status.rollout.step == step)

    def settle(self):
        """Runs until no pod has come, gone or changed its traffic for a while."""
        for _ in range(50):
            changes = len(self.trace)
            if len(self.run(_QUIET_SECONDS).trace) == changes:
                return self
        raise AssertionError(f"It never comes to rest: {self.status.message}")

    def _subject_of_commands(self):
        return (self.status.target or self.status.stable).revision

    def _record(self):
        now = self.serving, len(self.children("Pod"))
        if self.trace[-1:] != [now]:
            self.trace.append(now)


def serving(cluster, nodes, **spec):
    """A deployment that is Healthy on these new nodes. Its trace starts there."""
    cluster.add_nodes(nodes)
    chat = Deployment(cluster, **spec).until_phase("Healthy")
    del chat.trace[:-1]
    return chat
