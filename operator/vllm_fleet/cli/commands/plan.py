"""vllm-fleet plan"""

from typing import TYPE_CHECKING, Annotated

import typer

from vllm_fleet.cli import terminal
from vllm_fleet.cli.errors import NEGATIVE_ANSWER, CommandError
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Output

if TYPE_CHECKING:
    from vllm_fleet.cli.reports.plan import Plan


def plan(
    migration: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A CUDAMigration in the cluster.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="Propose a migration to this image.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--filename", "-f", metavar="FILE", help="A CUDAMigration in a file, or -.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one. Default: all.")
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector", "-l", metavar="LABELS", help="Only the VLLMDeployments with these labels."
        ),
    ] = None,
    images: Annotated[
        list[str] | None,
        typer.Option("--image", metavar="OLD=NEW", help="A custom image and its rebuild. Repeatable."),
    ] = None,
    pools: Annotated[
        list[str] | None,
        typer.Option("--pool", metavar="OLD=NEW", help="A pool and the one to take its place. Repeatable."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The migration's. Default: from the tag.")
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who answers for the migration and the proposed pins.")
    ] = None,
    spec_changes: Annotated[
        str | None,
        typer.Option(metavar="Patch|External", help="External leaves the specs to Git. Default: Patch."),
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose commands create a pool. Default: by the nodes' labels."),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="REGISTRY", help="Your own registry, for copies of the old images.")
    ] = None,
    patches: Annotated[
        bool, typer.Option("--patches", help="Print only the patches or reverts to commit, for kustomize.")
    ] = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say what it takes to move every model to a new image. It changes nothing.

    -o yaml prints the CUDAMigration alone. Otherwise it exits with 1 unless all are Ready or Pinned.
    """
    import asyncio

    from vllm_fleet.cli.inputs import plan_options
    from vllm_fleet.cli.inputs.manifests import read_migration
    from vllm_fleet.cli.inputs.migrations import migration_name
    from vllm_fleet.cli.planning import Planner
    from vllm_fleet.clients.kube.client import Kube

    if [to, file, migration].count(None) != 2:
        raise CommandError("plan takes one of --to IMAGE, -f FILE and NAME")
    shaping = {
        "--namespace": namespace,
        "--selector": selector,
        "--image": images,
        "--pool": pools,
        "--name": name,
        "--owner": owner,
        "--spec-changes": spec_changes,
    }
    for option in (option for option, value in shaping.items() if value and to is None):
        raise CommandError(f"{option} goes with --to IMAGE: a CUDAMigration says that itself")
    mirror, provider = plan_options.mirror_prefix(mirror), plan_options.provider_name(provider)
    wanted = None if file is None else read_migration(file)
    stored = None if migration is None else migration_name(migration)
    target = None if to is None else plan_options.reference("--to", to)
    rebuilt = {
        old: plan_options.reference("--image", new)
        for old, new in plan_options.pairs("--image", images).items()
    }
    if target:
        name = plan_options.default_name(target) if name is None else name
        wanted = plan_options.wished_migration(name, namespace, selector, owner, spec_changes, pools)

    async def gather() -> "Plan":
        async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
            planner = await Planner.read(kube, namespace or None, provider=provider, mirror=mirror)
            if wanted and target:
                return await planner.propose(wanted, target, rebuilt)
            return await planner.review(wanted or planner.stored(stored or ""))

    if not _print(asyncio.run(gather()), output, patches):
        raise typer.Exit(NEGATIVE_ANSWER)


def _print(report: "Plan", output: Format, only_patches: bool) -> bool:
    """Returns whether the answer is yes."""
    from vllm_fleet.cli.reports.page import print_data, print_manifest
    from vllm_fleet.cli.reports.plan_table import print_patches, print_plan, remarks

    if only_patches:
        print_patches(report, output)
        if not report.commits:
            terminal.note("there is nothing to commit")
        return True
    if output is Format.TABLE:
        print_plan(report)
    elif output is Format.JSON:
        print_data(report, output)
    else:
        for remark in remarks(report):
            terminal.note(remark)
        if report.migration:
            print_manifest(report.migration, output)
            return True
    return report.ready
