"""Twelve deployments on CUDA 12.9 under streaming load, and the verdicts on their migration."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.load import Load
from e2e.framework.rollouts import PAUSE, answers
from e2e.lab import Lab, wait_for
from e2e.lab.api import Object

SHARED_POOL, SOLE_POOL, VOLTA_POOL, NEW_POOL = "h100-r575", "a100-r575", "v100-r575", "h100-r580"
OLD_DRIVER = "575.57.08"
MAX_CONCURRENT = 3

# By namespace. The first is the first wave, and within a wave they move in the order of the alphabet.
TEAMS = {
    "staging": ("agent", "coder", "draft", "editor"),
    "search": ("expand", "legacy", "rank", "rewrite"),
    "support": ("chat", "custom", "regulated", "triage"),
}
ON_VOLTA, PINNED, BAD_BUILD = "legacy", "regulated", "custom"
ON_SOLE_POOL = ("coder", "rank", "triage")
FIRST_WAVE = TEAMS["staging"]
STAYERS = {ON_VOLTA: "Impossible", PINNED: "Pinned", BAD_BUILD: "RolledBack"}
MOVERS = tuple(name for names in TEAMS.values() for name in names if name not in STAYERS)

# The proxies must keep within it, also on a busy machine.
PROPAGATION = 3
# Slow tokens make long streams that cost little CPU.
_SLOW_TOKEN = 0.25
# For the bad build, whose outputs are compared token by token.
_FAST_TOKEN = 0.02


class Fleet:
    def __init__(self, lab: Lab, namespaces: dict[str, str]) -> None:
        """`namespaces` holds each team's."""
        self.lab = lab
        self.namespaces = namespaces
        self.deployments = {
            name: Deployment(lab, namespaces[team], name) for team, names in TEAMS.items() for name in names
        }
        self.loads: dict[str, Load] = {}
        push, home = lab.registry.push, namespaces["staging"]
        cuda12 = {"cuda": "12.9.1", "version": "0.32.0", "architectures": "7.0 7.5 8.0 8.6 8.9 9.0"}
        self.old_image = push(f"{home}/vllm:v0.32.0-cu129", **cuda12)
        self.new_image = push(f"{home}/vllm:v0.33.0")
        self.old_custom = push(f"{home}/custom:1", env={"PLUGIN": "1"}, **cuda12)
        self.bad_custom = push(f"{home}/custom:2", env={"LAB_FAULT": "garbage"})

    def serve(self, gated: tuple[str, ...] = ()) -> None:
        """The rollout of a gated one waits for `promote` with half of the traffic."""
        self.lab.add_node(SHARED_POOL, SHARED_POOL, "H100", OLD_DRIVER)
        self.lab.add_node(SOLE_POOL, SOLE_POOL, "A100", OLD_DRIVER, gpus=4)
        self.lab.add_node(VOLTA_POOL, VOLTA_POOL, "V100", OLD_DRIVER, gpus=2)
        for name, deployment in self.deployments.items():
            image = self.old_custom if name == BAD_BUILD else self.old_image
            deployment.apply(image.reference, **_spec(name, is_gated=name in gated))
        for deployment in self.deployments.values():
            deployment.wait_phase("Healthy", timeout=180)
            assert deployment.ask()

    def add_new_pool(self) -> None:
        for number in (1, 2):
            self.lab.add_node(f"{NEW_POOL}-{number}", NEW_POOL)

    @property
    def migration_spec(self) -> Object:
        first = {"kubernetes.io/metadata.name": self.namespaces["staging"]}
        return {
            "images": [
                {"from": self.old_custom.reference, "to": self.bad_custom.reference},
                {"fromCUDA": "12", "to": self.new_image.reference},
            ],
            "pools": [{"from": pool, "to": NEW_POOL} for pool in (SHARED_POOL, SOLE_POOL)],
            "waves": [{"namespaceSelector": {"matchLabels": first}}],
            "maxConcurrent": MAX_CONCURRENT,
            "onFailure": "Continue",
            "retireOldPools": "Cordon",
        }

    def serving(self) -> dict[str, tuple[str, list[str]]]:
        """Each one's digest and pools."""
        stable = {name: deployment.status["stable"] for name, deployment in self.deployments.items()}
        return {name: (revision["digest"], revision["pools"]) for name, revision in stable.items()}

    def cordoned(self) -> set[str]:
        nodes = self.lab.api.list("Node")
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    def wait_for_answers(self, versions: dict[str, str]) -> None:
        """Until each of these deployments has given another whole answer from this version of vLLM."""
        earlier = {name: answers(self.loads[name].counts)[version] for name, version in versions.items()}
        for name, version in versions.items():
            self.loads[name].wait_until(lambda c, n=name, v=version: c.lost or answers(c)[v] > earlier[n])

    @contextmanager
    def under_load(self, what: str) -> Iterator[None]:
        """Runs the block with three streams open to every deployment, then asserts that none was lost."""
        self.loads = {name: _load(deployment) for name, deployment in self.deployments.items()}
        try:
            with ExitStack() as running:
                for load in self.loads.values():
                    running.enter_context(load)
                for load in self.loads.values():
                    load.wait_until(lambda counts: counts.lost or counts.reused)
                yield
                self._outlast_the_drains()
                for load in self.loads.values():
                    load.max_requests = 0  # All at once, since leaving each waits for its long stream.
        finally:
            counts = {name: load.counts for name, load in self.loads.items()}
            sent, lost = [each.sent for each in counts.values()], sum(each.lost for each in counts.values())
            print(f"{what}: {lost} lost of {sum(sent)}, at least {min(sent)} sent to each deployment")
        assert {name: each.causes for name, each in counts.items() if each.whole != each.sent} == {}
        assert all(each.longest_stream > PROPAGATION for each in counts.values())

    def _outlast_the_drains(self) -> None:
        for name, each in self.deployments.items():
            wait_for(f"{name} to be down to one pod", lambda d=each: len(d.children("Pod")) == 1, timeout=180)
        enough = {name: load.counts.whole + 10 for name, load in self.loads.items()}
        for name, load in self.loads.items():
            load.wait_until(lambda counts, n=name: counts.lost or counts.whole >= enough[n])


def _token_seconds(name: str) -> float:
    return _FAST_TOKEN if name == BAD_BUILD else _SLOW_TOKEN


def _load(deployment: Deployment) -> Load:
    """Streams of half a second, and ones that outlast a drain's propagation twice over."""
    short, long = (round(seconds / _token_seconds(deployment.name)) for seconds in (0.5, 2 * PROPAGATION + 1))
    return Load(
        deployment.url, MODEL, clients=2, tokens=short, long_streams=1, long_tokens=long, deadline=120
    )


def _spec(name: str, *, is_gated: bool) -> Object:
    pool = VOLTA_POOL if name == ON_VOLTA else SOLE_POOL if name in ON_SOLE_POOL else SHARED_POOL
    spec: Object = {
        "placement": {"pools": [pool]},
        "env": [{"name": "LAB_TOKEN_SECONDS", "value": str(_token_seconds(name))}],
        "drain": {"propagation": f"{PROPAGATION}s", "timeout": "10m"},
        "rollout": {"steps": [{"weight": 50}, *[PAUSE] * is_gated], "keepPrevious": "1s"},
    }
    if name == BAD_BUILD:
        spec["rollout"]["steps"].insert(0, {"verify": {"skip": ["Benchmark"]}})
    if name == ON_VOLTA:
        spec["engine"] = {"dtype": "float16"}
    if name == PINNED:
        spec["pin"] = {"owner": "compliance", "until": "2099-01-01", "reason": "Certified build"}
    return spec


@dataclass(frozen=True)
class Span:
    """A rollout, from its first write to its last, as positions in the stream of changes."""

    name: str
    start: int
    end: int


class History:
    """Every change to every VLLMDeployment from now on, in the API server's order."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        path = lab.api.path("VLLMDeployment")
        version = lab.api.request("GET", path)["metadata"]["resourceVersion"]
        self._earlier = {_key(each) for each in lab.api.list("VLLMDeployment")}
        self._watch = lab.spawn(
            "watch", ["kubectl", "get", "--raw", f"{path}?watch=1&resourceVersion={version}"]
        )

    def rollouts(self) -> list[Span]:
        """Ends the watch. One that has not finished lasts to the end."""
        latest = max(map(_version, self._lab.api.list("VLLMDeployment")))
        changes = wait_for("the watch to catch up", lambda: self._changes_up_to(latest))
        self._watch.stop()
        starts: dict[tuple[str, str], int] = {}
        ends: dict[tuple[str, str], int] = {}
        for position, deployment in enumerate(changes):
            if "rollout" in deployment["status"] and (key := _key(deployment)) not in self._earlier:
                starts.setdefault(key, position)
                if "finishedAt" in deployment["status"]["rollout"]:
                    ends.setdefault(key, position)
        return [Span(key[0], start, ends.get(key, len(changes))) for key, start in starts.items()]

    def _changes_up_to(self, version: int) -> list[Object] | None:
        changes = [json.loads(line)["object"] for line in self._watch.log.read_text().split("\n")[:-1]]
        return changes if changes and _version(changes[-1]) >= version else None


def _key(deployment: Object) -> tuple[str, str]:
    """Names its latest rollout."""
    return deployment["metadata"]["name"], deployment["status"].get("rollout", {}).get("revision", "")


def _version(deployment: Object) -> int:
    return int(deployment["metadata"]["resourceVersion"])


def most_at_once(rollouts: list[Span]) -> int:
    return max(sum(other.start <= one.start <= other.end for other in rollouts) for one in rollouts)
