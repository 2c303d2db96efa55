"""What the two commands that run until they are stopped have in common."""

import logging
from enum import StrEnum
from typing import Annotated

import typer


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Verbosity = Annotated[LogLevel, typer.Option(case_sensitive=False, help="How much to log.")]
HealthPort = Annotated[
    int | None,
    typer.Option(
        min=1, max=65535, metavar="PORT", help="Serve health probes and metrics here. Default: no listener."
    ),
]


def start_logging(level: LogLevel) -> None:
    logging.basicConfig(
        level=level.name,
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
    )
    # kopf reports each event that it handles.
    logging.getLogger("kopf").setLevel(max(logging.WARNING, logging.getLogger().level))
