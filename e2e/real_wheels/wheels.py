"""Real wheels: from the folder that REAL_WHEELS names and those below it, or else downloaded once."""

import json
import os
import subprocess
import sys
import venv
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from e2e.lab import LabError
from e2e.lab.programs import cache_directory

DOWNLOADS = (
    ("vllm==0.33.0",),
    ("torch==2.9.1",),
    ("--no-deps", "vllm==0.14.1"),
    ("--no-deps", "vllm==0.20.0"),
)


def store() -> Path:
    return Path(os.environ.get("REAL_WHEELS") or cache_directory() / "real-wheels")


def download() -> None:
    """Before the tests, because the lab has no network."""
    for requirements in () if os.environ.get("REAL_WHEELS") else DOWNLOADS:
        print(f"Downloading {requirements[-1]} to {store()}", file=sys.stderr)
        _pip("download", "--only-binary=:all:", f"--dest={store()}", *requirements)


def wheels(*requirements: str) -> list[Path]:
    links = {f"--find-links={wheel.parent}" for wheel in store().rglob("*.whl")}
    dry_run = ("install", "--dry-run", "--ignore-installed", "--report=-", "--no-index")
    urls = (
        item["download_info"]["url"] for item in json.loads(_pip(*dry_run, *links, *requirements))["install"]
    )
    return sorted(Path(url2pathname(urlsplit(url).path)) for url in urls)


def gather(folder: Path, chosen: Iterable[Path]) -> Path:
    for wheel in chosen:
        (folder / wheel.name).symlink_to(wheel)
    return folder


def install(folder: Path, chosen: Iterable[Path]) -> Path:
    venv.create(folder, symlinks=True)
    python = f"--python={folder / 'bin' / 'python'}"
    _pip(python, "install", "--no-index", "--no-deps", "--no-compile", *map(str, chosen))
    return folder


def _pip(*arguments: str) -> bytes:
    command = [sys.executable, "-m", "pip", "--quiet", *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode:
        raise LabError("pip failed. The wheels are for Linux on x86-64, and take about 20 GB once installed.")
    return result.stdout


if __name__ == "__main__":
    download()
