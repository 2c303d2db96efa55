"""The yardstick: kopf's own webhook server, with one mutating handler that does nothing.

Usage: python -m e2e.benchmarks.gate.do_nothing PORT CERTIFICATE KEY
"""

import logging
import sys

import kopf


async def pods(**_: object) -> None:
    """A coroutine, because kopf would pay for a thread to run a plain function."""


def main(port: str, certificate: str, key: str) -> None:
    logging.basicConfig(level=logging.WARNING)  # At INFO, kopf writes a line for each review.
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    kopf.on.login(registry=registry)(kopf.login_with_kubeconfig)
    kopf.on.mutate("v1", "pods", id="pods", registry=registry)(pods)
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(port=int(port), certfile=certificate, pkeyfile=key)
    kopf.run(registry=registry, settings=settings, clusterwide=True, standalone=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
