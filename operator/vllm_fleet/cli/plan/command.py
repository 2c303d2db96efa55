"""The command line of `plan`."""

from typing import Annotated

import typer

from vllm_fleet.cli.errors import NEGATIVE_ANSWER, CommandError
from vllm_fleet.cli.options import Context, Format, Kubeconfig, OnlyNamespace, Output, filename_option


def plan(
    migration: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A CUDAMigration in the cluster.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="Propose a migration to this image.")
    ] = None,
    file: Annotated[str | None, filename_option("A CUDAMigration in a file, or -.")] = None,
    namespace: OnlyNamespace = None,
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

    from vllm_fleet.cli.files.manifests import read_migration
    from vllm_fleet.cli.plan import options, run
    from vllm_fleet.cli.plan.output import print_answer
    from vllm_fleet.cli.remote import migration_name
    from vllm_fleet.clients.kube.client import Kube
    from vllm_fleet.migration.runbook.build import Plan, PlanTooLarge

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
    mirror, provider = options.mirror_prefix(mirror), options.provider_name(provider)
    wanted = None if file is None else read_migration(file)
    stored = None if migration is None else migration_name(migration)
    target = None if to is None else options.reference("--to", to)
    rebuilt = {
        old: options.reference("--image", new) for old, new in options.pairs("--image", images).items()
    }
    if target:
        name = options.default_name(target) if name is None else name
        wanted = options.requested_migration(name, namespace, selector, owner, spec_changes, pools)

    async def gather() -> Plan:
        async with Kube.connect(kubeconfig=kubeconfig, context=context) as kube:
            inputs = await run.read_inputs(kube, namespace or None, provider, mirror)
            if wanted and target:
                return await run.plan_new(kube, inputs, wanted, target, rebuilt)
            return await run.plan_existing(kube, inputs, wanted or run.stored_migration(inputs, stored or ""))

    try:
        report = asyncio.run(gather())
    except PlanTooLarge as error:
        raise CommandError(
            f"one CUDAMigration cannot hold this ({error}); narrow it with -n or -l"
        ) from error
    if not print_answer(report, output, patches):
        raise typer.Exit(NEGATIVE_ANSWER)
