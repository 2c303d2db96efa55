"""vllm-fleet webhook"""

from pathlib import Path
from typing import Annotated

import typer

from vllm_fleet.cli.errors import CommandError
from vllm_fleet.cli.options import Context, Kubeconfig
from vllm_fleet.cli.serving import HealthPort, LogFormat, LogLevel, LogStyle, Verbosity, serve

_SELF_MANAGED = "--tls-secret, --service, --configuration and --own-namespace"


def webhook(
    port: Annotated[
        int, typer.Option("--port", min=1, max=65535, metavar="PORT", help="Answer reviews here, over HTTPS.")
    ] = 9443,
    health_port: HealthPort = None,
    fail_closed: Annotated[
        bool,
        typer.Option("--fail-closed", help="Deny what the gate fails to judge. Default: admit and warn."),
    ] = False,
    tls_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Serve the tls.crt and tls.key in this directory.")
    ] = None,
    tls_secret: Annotated[
        str | None, typer.Option(metavar="NAME", help="Issue our own certificates, kept in this Secret.")
    ] = None,
    service: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --tls-secret: the Service that they are for.")
    ] = None,
    configuration: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --tls-secret: the webhook configurations to trust them."),
    ] = None,
    own_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --tls-secret: where Secret and Service are.")
    ] = None,
    log_level: Verbosity = LogLevel.INFO,
    log_format: LogStyle = LogFormat.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the admission webhook that gates GPU workloads."""
    self_managed = (tls_secret, service, configuration, own_namespace)
    if any(self_managed) if tls_dir else not all(self_managed):
        raise CommandError(f"give either --tls-dir, or all of {_SELF_MANAGED}")

    from vllm_fleet.clients.kube.client import Kube
    from vllm_fleet.webhook.certificates.managed import ManagedCertificates
    from vllm_fleet.webhook.certificates.serving import Certificates, MountedCertificates
    from vllm_fleet.webhook.server import Options, run

    def certificates(kube: Kube) -> Certificates:
        if tls_dir:
            return MountedCertificates(tls_dir)
        assert tls_secret and service and configuration and own_namespace  # noqa: PT018
        return ManagedCertificates(
            kube, namespace=own_namespace, secret=tls_secret, service=service, configuration=configuration
        )

    options = Options(
        port=port,
        certificates=certificates,
        health_port=health_port,
        fail_closed=fail_closed,
        kubeconfig=kubeconfig,
        context=context,
    )
    serve(run(options), log_level, log_format)
