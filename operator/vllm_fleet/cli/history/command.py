"""The command line of `history`."""

from vllm_fleet.cli.options import Context, Format, Kubeconfig, Name, Namespace, Output


def history(
    name: Name,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the latest rollouts and how they ended."""
    import asyncio

    from vllm_fleet.cli.history.run import print_history, read_history
    from vllm_fleet.cli.output import print_report
    from vllm_fleet.cli.remote import Connection

    print_report(
        asyncio.run(read_history(Connection(kubeconfig, context, namespace), name)), output, print_history
    )
