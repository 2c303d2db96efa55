"""vllm-fleet operator"""

from vllm_fleet.cli.options import Context, Kubeconfig
from vllm_fleet.cli.serving import (
    HealthPort,
    LogFormat,
    LogLevel,
    LogStyle,
    Verbosity,
    logging_as,
    start_logging,
)


def operator(
    health_port: HealthPort = None,
    log_level: Verbosity = LogLevel.INFO,
    log_format: LogStyle = LogFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the operator, for all namespaces."""
    import asyncio

    from vllm_fleet.controller.process import run

    start_logging(log_level)
    with logging_as(log_format):
        asyncio.run(run(kubeconfig=kubeconfig, context=context, health_port=health_port))
