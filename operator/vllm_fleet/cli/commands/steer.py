"""vllm-fleet pause, promote, abort, retry, undo and restart"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Context, Kubeconfig, Name, Namespace, SteeredName, Timeout

if TYPE_CHECKING:
    from vllm_fleet.cli.inputs.deployments import Remote

_ANSWER_TIMEOUT = "30s"


def pause(
    name: SteeredName,
    timeout: Timeout = _ANSWER_TIMEOUT,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Hold a rollout where it is, until promote."""
    _steer("pause", name, timeout, kubeconfig, context, namespace)


def promote(
    name: SteeredName,
    full: Annotated[bool, typer.Option("--full", help="Skip all the remaining steps.")] = False,
    timeout: Timeout = _ANSWER_TIMEOUT,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """End a pause, or else skip the current step."""
    _steer("promoteFull" if full else "promote", name, timeout, kubeconfig, context, namespace)


def abort(
    name: SteeredName,
    timeout: Timeout = _ANSWER_TIMEOUT,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Send traffic back to the old revision. The spec is unchanged."""
    _steer("abort", name, timeout, kubeconfig, context, namespace)


def retry(
    name: SteeredName,
    timeout: Timeout = _ANSWER_TIMEOUT,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Start a rollout that was rolled back again."""
    _steer("retry", name, timeout, kubeconfig, context, namespace)


def undo(
    name: SteeredName,
    to_revision: Annotated[
        str | None, typer.Option(metavar="HASH", help="A revision from history. Default: the last good one.")
    ] = None,
    timeout: Timeout = _ANSWER_TIMEOUT,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Edit the spec back to an earlier revision, and skip the steps."""
    from vllm_fleet.cli.inputs.migrations import names_a_migration
    from vllm_fleet.cli.inputs.timeouts import read_timeout
    from vllm_fleet.cli.steering import verbs

    if names_a_migration(name):
        if to_revision is not None:
            raise CommandError("a migration takes no --to-revision: each deployment returns to its own")
        _steer("undo", name, timeout, kubeconfig, context, namespace)
        return
    limit = read_timeout(timeout)
    _run(lambda remote: verbs.undo(remote, to_revision, limit), name, kubeconfig, context, namespace)


def restart(
    name: Name,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replace the pods through the usual steps, with the same digest."""
    from vllm_fleet.cli.steering import verbs

    _run(verbs.restart, name, kubeconfig, context, namespace)


def _steer(
    action: str, name: str, timeout: str, kubeconfig: str | None, context: str | None, namespace: str | None
) -> None:
    import asyncio

    from vllm_fleet.api.commands import Action
    from vllm_fleet.cli.inputs.migrations import MigrationSource, names_a_migration
    from vllm_fleet.cli.inputs.timeouts import read_timeout
    from vllm_fleet.cli.steering import migrations, verbs

    limit = read_timeout(timeout)
    if names_a_migration(name):
        source = MigrationSource(kubeconfig, context, namespace)
        asyncio.run(migrations.steer(source, name, Action(action), limit))
    else:
        _run(lambda remote: verbs.steer(remote, Action(action), limit), name, kubeconfig, context, namespace)


def _run(
    verb: Callable[["Remote"], Awaitable[None]],
    name: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
) -> None:
    import asyncio

    from vllm_fleet.cli.inputs.deployments import DeploymentSource

    async def connected() -> None:
        async with DeploymentSource(kubeconfig, context, namespace).open(name) as remote:
            await verb(remote)

    asyncio.run(connected())
