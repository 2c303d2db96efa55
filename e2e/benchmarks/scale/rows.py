"""One measurement for each row of the table."""

import asyncio
import random
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

from e2e.benchmarks.gate.clients import connect
from e2e.benchmarks.scale import gauges
from e2e.benchmarks.scale.figures import Idle, Install, OneMore, Restart
from e2e.benchmarks.scale.stage import Stage, new_objects, require_success
from e2e.framework.installation import Operator
from e2e.lab import LabError
from e2e.lab.api import Object
from e2e.lab.nodes import timestamp

ONE_MORE_ROUNDS = 21
UPDATES_PER_SECOND = 50
_REST_SECONDS = 0.4
_WATCHED = "nodes,pods,vllmdeployments,controllerrevisions,replicasets,poddisruptionbudgets,services"
_PODS = "/api/v1/pods"
_FINISH_LINE = ((_PODS, "spec.nodeName!="), ("/api/v1/services",), ("/apis/policy/v1/poddisruptionbudgets",))

Builder = Callable[[int], list[Object]]


async def install(stage: Stage, build: Builder, count: int) -> Install:
    """Until every pod is scheduled, and every Service and budget is there."""
    manifests = [manifest for number in range(count) for manifest in build(number)]

    async def all_there(names: AsyncIterator[str]) -> None:
        for _ in range(count):
            await anext(names)

    async with connect(stage.lab.kubeconfig) as session, AsyncExitStack() as stack:
        watches = [await stack.enter_async_context(new_objects(session, *each)) for each in _FINISH_LINE]
        before, started = gauges.cpu_seconds(), time.monotonic()
        await asyncio.gather(stage.apply(session, manifests), *map(all_there, watches))
        return Install(time.monotonic() - started, gauges.cpu_seconds() - before)


async def one_more(stage: Stage, first_number: int) -> OneMore:
    """The two take turns in shuffled order, on the same cluster."""
    seconds, order = OneMore([], []), random.Random(0)
    contenders = [(stage.workloads.ours, seconds.ours), (stage.workloads.plain, seconds.plain)]
    async with connect(stage.lab.kubeconfig) as session, new_objects(session, _PODS) as created:
        for number in range(first_number, first_number + ONE_MORE_ROUNDS):
            for build, samples in order.sample(contenders, 2):
                manifests, started = build(number), time.monotonic()
                applying = asyncio.create_task(stage.apply(session, manifests))
                pod = await anext(created)
                samples.append(time.monotonic() - started)
                await applying
                if not pod.startswith(f"{manifests[0]['metadata']['name']}-"):
                    raise LabError(f"The pod {pod} was created out of turn")
                await asyncio.sleep(_REST_SECONDS)
    return seconds


def restart(stage: Stage, operator: Operator, deployments: int) -> Restart:
    lab = stage.lab
    operator.stop()
    lab.kubectl("api-resources")  # Fills kubectl's cache of discovery.
    started = time.monotonic()
    listing = ["kubectl", f"--kubeconfig={lab.kubeconfig}", f"--cache-dir={lab.environment['KUBECACHEDIR']}"]
    subprocess.run([*listing, "get", _WATCHED, "-A", "-o", "json"], stdout=subprocess.DEVNULL, check=True)
    kubectl_seconds = time.monotonic() - started

    before, started = gauges.writes(lab), time.monotonic()
    operator.start()
    seconds = gauges.wait_until_reconciled(operator, deployments) - started
    return Restart(seconds, kubectl_seconds, (gauges.writes(lab) - before).total())


def idle(stage: Stage, operator: Operator, seconds: float) -> Idle:
    gauges.wait_until_calm()
    writes, (reconciles, _) = gauges.writes(stage.lab), gauges.progress(operator)
    cpu, started = gauges.cpu_seconds(), time.monotonic()
    updates = round(seconds * UPDATES_PER_SECOND)
    asyncio.run(_send_heartbeats(stage, updates))
    elapsed, used = time.monotonic() - started, (gauges.cpu_seconds() - cpu)[gauges.OPERATOR]
    time.sleep(gauges.QUIET_SECONDS)  # A reconcile that the last update caused must count too.
    return Idle(
        updates_per_second=updates / elapsed,
        writes=(gauges.writes(stage.lab) - writes).total(),
        reconciles=gauges.progress(operator)[0] - reconciles,
        core_share=used / elapsed,
    )


async def _send_heartbeats(stage: Stage, count: int) -> None:
    """As a kubelet does. Each is sent on time, whether or not the last has been answered."""
    headers, started = {"Content-Type": "application/strategic-merge-patch+json"}, time.monotonic()

    async def send(node: str) -> None:
        patch = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": timestamp()}]}}
        await require_success(
            await session.patch(f"/api/v1/nodes/{node}/status", json=patch, headers=headers)
        )

    async with connect(stage.lab.kubeconfig) as session, asyncio.TaskGroup() as group:
        for number in range(count):
            await asyncio.sleep(started + (number + 1) / UPDATES_PER_SECOND - time.monotonic())
            group.create_task(send(stage.nodes[number % len(stage.nodes)]))
