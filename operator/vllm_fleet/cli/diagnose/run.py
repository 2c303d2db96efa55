"""Diagnoses a saved log of any size, and prints the report."""

import gzip
import re
import sys
import zlib
from contextlib import nullcontext
from io import BufferedReader
from pathlib import Path
from typing import Any

from vllm_fleet.cli.files.documents import STDIN, FileError
from vllm_fleet.cli.output import ReportWriter
from vllm_fleet.diagnosis.advice import DiagnosisReport
from vllm_fleet.diagnosis.scanner import Diagnosis, Scanner

_CHUNK_BYTES = 1 << 18
_POD = re.compile(r"((po|pods?)/)?[a-z0-9][-a-z0-9.]*(?<!\.log)(?<!\.txt)(?<!\.gz)")
_GZIP = b"\x1f\x8b"
_NOT_TEXT = (
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"%PDF",
    b"\x7fELF",
)


def names_a_file(target: str) -> bool:
    return not _POD.fullmatch(target) or Path(target).is_file()


def diagnose_file(path: str) -> Diagnosis:
    scanner = Scanner()
    try:
        source: Any = nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).expanduser().open("rb")
        with source as raw:
            buffered = BufferedReader(raw)
            head = buffered.peek(len(_GZIP))
            if head.startswith(_NOT_TEXT):
                raise FileError(path, "it is not a text file; unpack it, or save the log as text")
            stream = gzip.GzipFile(fileobj=buffered) if head.startswith(_GZIP) else buffered
            while chunk := stream.read(_CHUNK_BYTES):
                scanner.feed(chunk)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except (EOFError, zlib.error) as error:
        raise FileError(path, "the gzip data is damaged or cut short") from error
    diagnosis = scanner.finish()
    if not scanner.has_text:
        raise FileError(path, "it is empty; for a pod that has restarted, use `kubectl logs --previous`")
    return diagnosis


def print_diagnosis(report: DiagnosisReport) -> None:
    page = ReportWriter()
    if report.cause:
        page.text(f"{report.cause}: {report.message}", lead="Cause:    ", style="bold")
    else:
        page.text(report.message)
    for lead, text in (("Evidence: ", report.evidence), ("Fix:      ", report.fix)):
        if text:
            page.text(text, lead=lead)
