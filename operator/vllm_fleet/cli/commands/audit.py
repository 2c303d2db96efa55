"""vllm-fleet audit"""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Output


def audit(
    set_driver: Annotated[
        list[str] | None,
        typer.Option(metavar="POOL=VERSION", help="What if this pool had this driver? Repeatable."),
    ] = None,
    remove_pool: Annotated[
        list[str] | None, typer.Option(metavar="POOL", help="What if this pool were gone? Repeatable.")
    ] = None,
    output: Output = Format.TABLE,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one. Default: all.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the GPU workloads that are, or could be, on a node that cannot run them."""
    import asyncio

    from vllm_fleet.cli.inputs.cluster import live_cluster
    from vllm_fleet.cli.inputs.gpu_workloads import read_workloads
    from vllm_fleet.cli.inputs.image_lookups import sight_all
    from vllm_fleet.cli.inputs.what_if import check_pools, read_what_if
    from vllm_fleet.cli.reports.audit import Audit, print_audit, take_audit
    from vllm_fleet.cli.reports.page import print_data
    from vllm_fleet.clients.kube.client import Kube
    from vllm_fleet.clients.registry.client import RegistrySettings
    from vllm_fleet.workloads.audit.risks import Auditor

    what_if = read_what_if(set_driver or (), remove_pool or ())

    async def gather() -> Audit:
        async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
            cluster = await live_cluster(kube)
            policy, fleet = cluster.policy, cluster.fleet
            check_pools(what_if, fleet)
            workloads = await read_workloads(kube, namespace or None)
            pods = (
                (o.namespace, each.pod) for o, subjects in workloads.subjects.items() for each in subjects
            )
            sightings = await sight_all(kube, RegistrySettings.of(policy.registries), pods)
        then = what_if.auditor(policy, fleet) if what_if.pools else None
        return take_audit(workloads, sightings, Auditor.of(policy, fleet), then)

    report = asyncio.run(gather())
    if output is Format.TABLE:
        print_audit(report)
    else:
        print_data(report, output)
    if any(entry.is_trouble for entry in report.workloads):
        raise typer.Exit(NEGATIVE_ANSWER)
