"""Scans what a path holds: an environment, a wheel, or a folder of wheels."""

from pathlib import Path

from vllm_fleet.inspection.checks.tree import Tree
from vllm_fleet.inspection.readers.environments import is_environment, scan_environment
from vllm_fleet.inspection.readers.errors import ScanError
from vllm_fleet.inspection.readers.progress import NO_PROGRESS, ScanProgress
from vllm_fleet.inspection.readers.wheels import scan_wheels


def scan_path(path: Path, progress: ScanProgress = NO_PROGRESS) -> Tree:
    try:
        path.stat()
        if not path.is_dir():
            return scan_wheels([path], progress)
        if not is_environment(path) and (wheels := sorted(path.glob("*.whl"))):
            return scan_wheels(wheels, progress)
        return scan_environment(path, progress)
    except OSError as error:
        raise ScanError(f"cannot read {error.filename or path}: {error.strerror}") from None
