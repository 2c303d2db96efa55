"""The command lines of the verbs that change a rollout or a migration."""

from collections.abc import Callable
from typing import Annotated

import typer

from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Context, Kubeconfig, Name, Namespace, SteeredName, Timeout

_ANSWER_TIMEOUT = "30s"


def _plain_verb(action: str, summary: str) -> Callable[..., None]:
    def command(
        name: SteeredName,
        timeout: Timeout = _ANSWER_TIMEOUT,
        namespace: Namespace = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        _steer(action, name, timeout, kubeconfig, context, namespace)

    command.__name__, command.__doc__ = action, summary
    return command


pause = _plain_verb("pause", "Hold a rollout where it is, until promote.")
abort = _plain_verb("abort", "Send traffic back to the old revision. The spec is unchanged.")
retry = _plain_verb("retry", "Start a rollout that was rolled back again.")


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
    _steer("undo", name, timeout, kubeconfig, context, namespace, to_revision)


def restart(
    name: Name,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Replace the pods through the usual steps, with the same digest."""
    import asyncio

    from vllm_fleet.cli.remote import Connection
    from vllm_fleet.cli.steer.deployment import restart_deployment

    asyncio.run(restart_deployment(Connection(kubeconfig, context, namespace), name))


def _steer(
    action: str,
    name: str,
    timeout: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    to_revision: str | None = None,
) -> None:
    import asyncio

    from vllm_fleet.api.commands import Action
    from vllm_fleet.cli.remote import Connection, names_a_migration, read_timeout
    from vllm_fleet.cli.steer.deployment import steer_deployment
    from vllm_fleet.cli.steer.migration import steer_migration

    connection, limit = Connection(kubeconfig, context, namespace), read_timeout(timeout)
    if not names_a_migration(name):
        asyncio.run(steer_deployment(connection, name, Action(action), limit, to_revision))
    elif to_revision is None:
        asyncio.run(steer_migration(connection, name, Action(action), limit))
    else:
        raise CommandError("a migration takes no --to-revision: each deployment returns to its own")
