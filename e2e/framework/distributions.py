"""Installs the project as users do, outside the checkout, and then runs a command that may test the result.

    python -m e2e.framework.distributions COMMAND...

It comes before the lab, which has no network. The dependencies are kept between runs; the project never is.
"""

import fcntl
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.lab.isolation import PROJECT_ROOT
from e2e.lab.programs import cache_directory

VARIABLE = "LAB_DISTRIBUTIONS"
"""Names the folder that holds the environments `wheel` and, where git is installed, `git`."""

_CONSTRAINTS = PROJECT_ROOT / "constraints.txt"


def prepare(directory: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        jobs = [pool.submit(_install_from_wheel, directory / "wheel", Path(scratch, "dist"))]
        if shutil.which("git"):
            jobs.append(pool.submit(_install_from_git, directory / "git", Path(scratch, "repository")))
        else:
            shutil.rmtree(directory / "git", ignore_errors=True)
        for job in jobs:
            job.result()


def _install_from_wheel(environment: Path, dist: Path) -> None:
    # By way of the sdist, so that a file missing from either is noticed.
    _run(sys.executable, "-m", "build", "--outdir", dist, PROJECT_ROOT)
    _install(environment, str(next(dist.glob("*.whl"))))


def _install_from_git(environment: Path, repository: Path) -> None:
    """Commit a snapshot elsewhere: the sources may have uncommitted changes, or be no checkout at all."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    clean |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}  # No hooks, no signing.
    _run("git", "init", repository, env=clean)
    git = ("git", f"--git-dir={repository / '.git'}", f"--work-tree={PROJECT_ROOT}")
    _run(*git, "add", "--all", env=clean)
    _run(*git, "-c", "user.name=lab", "-c", "user.email=", "commit", "--message=Snapshot", env=clean)
    _install(environment, f"git+{repository.as_uri()}")


def _install(environment: Path, requirement: str) -> None:
    # A dependency that the project no longer declares must not linger and hide that.
    inputs = sys.version + (PROJECT_ROOT / "pyproject.toml").read_text() + _CONSTRAINTS.read_text()
    stamp = environment / "inputs.txt"
    if not stamp.exists() or stamp.read_text() != inputs:
        venv.create(environment, clear=True, symlinks=True)
    stamp.unlink(missing_ok=True)
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin" / "python")
    _run(*pip, "uninstall", "--yes", "vllm-fleet")
    _run(*pip, "install", "--no-compile", "--constraint", _CONSTRAINTS, requirement)
    stamp.write_text(inputs)


def _run(*argv: str | Path, env: Mapping[str, str] | None = None) -> None:
    subprocess.run(argv, env=env, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def _claim_directory() -> Path:
    """The first folder that no other run is using. The lock passes to the command and ends with it."""
    for number in itertools.count():
        directory = cache_directory() / f"distributions-{number}"
        directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            os.set_inheritable(lock, True)
            break
    return directory


def main() -> None:
    if not (command := sys.argv[1:]):
        sys.exit(__doc__)
    directory = _claim_directory()
    print(f"Installing the project from a wheel and from git in {directory}", file=sys.stderr)
    try:
        prepare(directory)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.output}\n{error}")
    os.execvpe(command[0], command, os.environ | {VARIABLE: str(directory)})


if __name__ == "__main__":
    main()
