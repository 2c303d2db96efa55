"""Pods of two builds behind a Service or a Gateway, with the copies that their middleware makes."""

import math
import random
from dataclasses import dataclass

from e2e.benchmarks.judge_pod import Build, Job, Pod
from e2e.benchmarks.judge_traffic import Ask, Clients, Shape, synthetic

_COPIES_AT_ONCE = 48  # By each old pod.
_FAILURE_COPIES = 6  # By each new pod, between two reads.


@dataclass(frozen=True)
class Scenario:
    shape: Shape
    by_gateway: bool

    @property
    def name(self) -> str:
        return f"{self.shape.name}, {'Gateway' if self.by_gateway else 'Service'}"


class Cluster:
    def __init__(self, scenario: Scenario, build: Build, rng: random.Random) -> None:
        self.build, self.now = build, 0.0
        self.copy = ""
        """all, failures, or nothing."""
        self.by_gateway, self._rng = scenario.by_gateway, rng
        self.replicas = rng.randint(1, 4)
        is_hidden = scenario.by_gateway and rng.random() < 0.5
        self._clients = Clients(scenario.shape, self.replicas, rng, behind_proxy=is_hidden)
        self._background = rng.uniform(0.002, 0.005)
        self._weight = 0.0
        self._pods: list[Pod] = []
        self._pinned: Pod | None = None
        self.old = [self._start(Build()) for _ in range(self.replicas)]
        self.new: list[Pod] = []
        self.shift(0)

    @property
    def harmed(self) -> int:
        return sum(pod.harmed for pod in self._pods)

    def add_canary(self) -> None:
        self.new.append(self._start(self.build))

    def replace(self, node: str) -> None:
        """Each pod has a node of its own."""
        self.new = [self._start(pod.build) if pod.name == node else pod for pod in self.new]
        for job in (job for pod in self.old for job in pod.jobs if job.copy and job.copy.pod.name == node):
            job.copy = None
        self.shift(self._weight)

    def shift(self, weight: float) -> None:
        """A Service splits by pods, so it comes as near as their number allows."""
        self._weight = weight
        while len(self.new) < math.ceil(weight * self.replicas):
            self.add_canary()
        kept = self.replicas if self.by_gateway else max(1, self.replicas - math.ceil(weight * self.replicas))
        for index, pod in enumerate(self.old):
            pod.serving = index < kept and weight < 1
        for pod in self.new:
            pod.serving = weight > 0
        self._pinned = None

    def run(self, seconds: float, synthetic_requests: int = 0) -> None:
        rng, end = self._rng, self.now + seconds
        old, new = ([pod for pod in side if pod.serving] for side in (self.old, self.new))
        pods = [*self.old, *self.new]
        for pod in pods:
            pod.drift(seconds)
        ours = [synthetic(rng.uniform(self.now, end), rng) for _ in range(synthetic_requests)]
        for ask in sorted([*self._clients.between(self.now, end), *ours]):
            if ask.is_synthetic:
                index = rng.randrange(min(len(old), len(new)))
                old[index].receive(ask, ask.at)
                new[index].receive(ask, ask.at)
                continue
            job = self._route(ask, old, new).receive(ask, ask.at)
            if self.copy == "all":
                self._shadow(job)
        for pod in pods:
            pod.run_until(end)
        self.now = end
        # A copy may end the pod that gets it, so none goes to an old pod that serves.
        if self.copy == "failures" and (idle := [pod for pod in self.old if not pod.serving]):
            for pod in self.new:
                self._copy_failures(pod, idle[0])

    def _route(self, ask: Ask, old: list[Pod], new: list[Pod]) -> Pod:
        rng = self._rng
        if self.by_gateway:
            return rng.choice(new if rng.random() < self._weight else old)
        if not ask.is_malformed:
            return rng.choice(old + new)
        if self._pinned is None or rng.random() < 0.01:  # It keeps its connection.
            self._pinned = rng.choice(old + new)
        return self._pinned

    def _shadow(self, job: Job) -> None:
        canary = self.new[0]
        canary.run_until(job.at)
        under_way = sum(each.copy is not None and each.copy.outcome == "open" for each in job.pod.jobs)
        if under_way < _COPIES_AT_ONCE and canary.load <= job.open_at_start + 2:
            patience = 30 + 3 * job.ask.answer_tokens * 0.03  # Three times what the original should take.
            job.copy = canary.receive(job.ask._replace(patience=patience), job.at, is_copy=True)
        else:
            job.was_not_copied = True

    def _copy_failures(self, pod: Pod, receiver: Pod) -> None:
        failures = [
            job
            for job in pod.jobs
            if job.outcome not in ("ok", "open", "abandoned")
            and not (job.copy or job.is_copy or job.ask.is_synthetic)
        ]
        for job in failures[:_FAILURE_COPIES]:
            job.copy = receiver.receive(job.ask, self.now, is_copy=True)
        for job in failures[_FAILURE_COPIES:]:
            job.was_not_copied = True

    def _start(self, build: Build) -> Pod:
        self._pods.append(Pod(f"pod-{len(self._pods)}", build, self._background, self._rng, self.now))
        return self._pods[-1]
