"""What the two commands that run until they are stopped have in common."""

import gc
import json
import logging
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from vllm_fleet.cli.errors import FAILURE, CommandError
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.kube.log_context import object_fields

logger = logging.getLogger(__name__)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


LogStyle = Annotated[LogFormat, typer.Option(case_sensitive=False, help="json logs one object a line.")]
Verbosity = Annotated[LogLevel, typer.Option(case_sensitive=False, help="How much to log.")]
HealthPort = Annotated[
    int | None,
    typer.Option(
        min=1, max=65535, metavar="PORT", help="Serve health probes and metrics here. Default: no listener."
    ),
]


def serve(process: Coroutine[None, None, None], level: LogLevel, log_format: LogFormat) -> None:
    import uvloop

    start_logging(level)
    # By default each page of objects, and every few reviews, set off a collection.
    gc.freeze()
    gc.set_threshold(20_000)
    with logging_as(log_format):
        uvloop.run(process)


def start_logging(level: LogLevel) -> None:
    logging.basicConfig(
        level=level.name,
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
    )
    # kopf reports each event that it handles.
    logging.getLogger("kopf").setLevel(max(logging.WARNING, logging.getLogger().level))


@contextmanager
def logging_as(log_format: LogFormat) -> Iterator[None]:
    """After `start_logging`. A bug that ends the process leaves its traceback, since it may never recur."""
    if log_format is LogFormat.JSON:
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonFormatter())
        capture_stray_output()
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if log_format is LogFormat.TEXT and isinstance(cause, CommandError | KubeError | OSError):
            raise  # One line says it, as for any command.
        logger.critical("Stopping: %s", cause, exc_info=error)
        raise typer.Exit(FAILURE) from error


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            **object_fields(record),
        }
        if record.exc_info and record.exc_info[0]:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError):  # logging would report the bad call in plain text.
        return f"{record.msg} {record.args!r}"


def capture_stray_output() -> None:
    """Logs what Python would print to standard error by itself."""
    logging.captureWarnings(True)
    sys.unraisablehook = lambda lost: logger.error("Ignored an exception", exc_info=lost.exc_value)
    threading.excepthook = lambda lost: logger.error("A thread failed", exc_info=lost.exc_value)
