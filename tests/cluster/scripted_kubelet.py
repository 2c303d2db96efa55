"""A kubelet whose pods run nothing, and load, hang or crash as a test says."""

from tests.cluster.kubernetes import DRAIN_SECONDS, LOAD_SECONDS, IdleKubelet
from tests.cluster.objects import is_terminating, name_of, owner_of

BAD_FLAG = "error: unrecognized arguments: --fast"
"""The log of a crash that no other node would cure."""
REFUSES_MIDDLEWARE = "The following arguments are not implemented in Rust frontend yet:\n- middleware"

_FAILING_SECONDS = 5
_LONGEST_BACK_OFF = 300


def _image(pod):
    return pod["spec"]["containers"][0]["image"]


class ScriptedKubelet(IdleKubelet):
    """An image with `crash` in its name keeps crashing, and one with `stuck` never turns ready."""

    def __init__(self, api, loop):
        super().__init__(api, loop)
        self.crash_log = "Segmentation fault"
        self._error_of = lambda pod: self.crash_log if "crash" in _image(pod) else None
        self._logs = {}
        api.log = lambda name, previous: self._logs.get(name, "")

    def sync(self, pods):
        """A pod with no owner stays as its test made it. One on a lost node has nobody to end it."""
        for pod in pods:
            if owner_of(pod) and self._api.get("Node", pod["spec"].get("nodeName")):
                action = (DRAIN_SECONDS, self._remove) if is_terminating(pod) else (0, self._start)
                self._once(*action, pod)

    def fail_on(self, image, nodes, error):
        """From now on, the image dies as it starts on any node with `nodes` in its name."""

        def error_of(pod):
            return error if _image(pod).startswith(f"{image}@") and nodes in pod["spec"]["nodeName"] else None

        self._error_of = error_of

    def use_rust_front_end(self, image):
        """From now on, as if a ConfigMap had switched it on."""

        def error_of(pod):
            has_middleware = "--middleware" in pod["spec"]["containers"][0]["args"]
            return REFUSES_MIDDLEWARE if _image(pod).startswith(f"{image}@") and has_middleware else None

        self._error_of = error_of

    def fail_probe(self, pod, seconds):
        self._report(pod, ready=False)
        self._later(seconds, self._finish_loading, pod)

    def crash(self, pod):
        """It has restarted twice, and stays down."""
        self._end(pod, self.crash_log, restarts=2)

    def restart(self, pod, error, **ending):
        restarts = pod["status"]["containerStatuses"][0].get("restartCount", 0) + 1
        self._end(pod, error, restarts, **ending)
        self._later(min(5 * 2**restarts, _LONGEST_BACK_OFF), self._start, pod)

    def _start(self, pod):
        self._report(pod, ready=False, state={"running": {}})
        if error := self._error_of(pod):
            self._later(_FAILING_SECONDS, lambda live: self.restart(live, error), pod)
        elif "stuck" not in _image(pod):
            self._later(LOAD_SECONDS, self._finish_loading, pod)

    def _finish_loading(self, pod):
        self._report(pod, ready=True)

    def _end(self, pod, error, restarts, **ending):
        self._logs[name_of(pod)] = f"{error}\n"
        ended = {"exitCode": 1, "reason": "Error", "message": error, "finishedAt": self._api.timestamp()}
        states = {
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": ended | ending},
        }
        self._report(pod, ready=False, restartCount=restarts, **states)

    def _later(self, seconds, action, pod):
        def fire():
            live = self._api.get("Pod", name_of(pod), pod["metadata"]["namespace"])
            if live and not is_terminating(live):
                action(live)

        self._loop.call_later(seconds, fire)

    def _report(self, pod, ready, **container):
        [before] = pod.get("status", {}).get("containerStatuses", [{"name": "vllm", "imageID": _image(pod)}])
        since = {"lastTransitionTime": self._api.timestamp()} if ready else {}
        status = {
            "phase": "Running",
            "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": str(ready), **since}],
            "containerStatuses": [before | container | {"ready": ready}],
        }
        self._api.patch("Pod", name_of(pod), pod["metadata"]["namespace"], {"status": status})
