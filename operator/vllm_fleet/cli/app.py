"""The commands, and the options that may come before one."""

from typing import Annotated

import typer
from typer.core import TyperGroup

from vllm_fleet.cli.adopt.command import adopt
from vllm_fleet.cli.audit.command import audit
from vllm_fleet.cli.check.command import check
from vllm_fleet.cli.crds import crds
from vllm_fleet.cli.diagnose.command import diagnose
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.history.command import history
from vllm_fleet.cli.inspect.command import inspect
from vllm_fleet.cli.inventory.command import inventory
from vllm_fleet.cli.operator import operator
from vllm_fleet.cli.options import Context, Format, Kubeconfig, Namespace, Output
from vllm_fleet.cli.plan.command import plan
from vllm_fleet.cli.report.command import report
from vllm_fleet.cli.status.command import status
from vllm_fleet.cli.steer.command import abort, pause, promote, restart, retry, undo
from vllm_fleet.cli.webhook import webhook

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (
    inventory,
    check,
    inspect,
    audit,
    diagnose,
    status,
    pause,
    promote,
    abort,
    retry,
    undo,
    restart,
    history,
    report,
    adopt,
    plan,
    operator,
    webhook,
    crds,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vllm-fleet {version('vllm-fleet')}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _before_command(
    invocation: typer.Context,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    output: Output = Format.TABLE,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run vLLM on Kubernetes, only where its image can run."""
    name, group = invocation.invoked_subcommand, invocation.command
    assert isinstance(group, TyperGroup)
    if name is None:
        print(invocation.get_help())
        return
    narrowing = {"namespace": namespace, "output": None if output is Format.TABLE else output.value}
    taken = {parameter.name for parameter in group.commands[name].params}
    for option, value in narrowing.items():
        # Ignoring it would mislead: `-n ml operator` still acts on every namespace.
        if value and option not in taken:
            raise CommandError(f"{name} takes no --{option}")
    # As the command's defaults, so that the same option after the command wins.
    given = {"kubeconfig": kubeconfig, "context": context, **narrowing}
    invocation.default_map = {name: {option: value for option, value in given.items() if value}}
