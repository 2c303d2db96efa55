"""The log as one JSON object a line."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime

from vllm_fleet.clients.kube.log_context import subject_of

logger = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            **subject_of(record),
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
