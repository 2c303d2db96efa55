import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from e2e.benchmarks.inspection.image import Image, ensure_built, folder
from e2e.lab import LabError, enter
from e2e.lab.hardware import discovery_labels, find_card
from e2e.lab.network import is_listening
from e2e.lab.nodes import node_manifest
from e2e.lab.process import Argv, Processes
from e2e.lab.registry import MANIFEST_TYPE

PORT = 5000
REFERENCE = f"127.0.0.1:{PORT}/bench/vllm:v1"
VERDICTS = (0, 1)  # The exit codes of a check that read the image.
MB, GB = 10**6, 10**9


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    written_bytes: int
    output: bytes


def timed(argv: Argv, scratch: Path, codes: tuple[int, ...] = (0,)) -> Run:
    # Temporary files go to the scratch folder too, since writes to a /tmp in memory would not be counted.
    env = os.environ | {"XDG_CACHE_HOME": str(scratch), "TMPDIR": str(scratch)}
    print("Running", *argv[:2], file=sys.stderr)
    started = time.monotonic()
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - started
    if (code := os.waitstatus_to_exitcode(status)) not in codes:
        raise LabError(f"{argv[0]} exited with {code}: {output.decode(errors='replace')[:4000]}")
    return Run(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, usage.ru_oublock * 512, output
    )


def serve(processes: Processes, image: Image) -> None:
    """Without the lab's relay, which is slower than either client."""
    command = ["crane", "registry", "serve", f"--address=127.0.0.1:{PORT}", f"--disk={folder()}"]
    processes.spawn("registry", command).wait_until("the registry to listen", lambda: is_listening(PORT))
    url, content = f"http://127.0.0.1:{PORT}/v2/bench/vllm/manifests/v1", json.dumps(image.manifest).encode()
    request = urllib.request.Request(url, content, {"Content-Type": MANIFEST_TYPE}, method="PUT")
    urllib.request.urlopen(request, timeout=30).close()
    for blob in (folder() / "sha256").iterdir():  # Or the first to run would pay for a cold disk.
        with blob.open("rb") as file:
            while file.read(MB):
                pass


def measure(image: Image, scratch: Path) -> tuple[Run, Run, Run]:
    card, driver = find_card("H100"), "580.65.06"
    labels = discovery_labels(card, driver, 8, "both")
    node = node_manifest("h100", card=card, driver=driver, gpus=8, arch="amd64", labels=labels, taints=[])
    (nodes := scratch / "nodes.json").write_text(json.dumps(node))
    check = ["vllm-fleet", "check", REFERENCE, "--deep", "--nodes", str(nodes), "-o", "json"]
    processes = Processes(scratch / "logs")
    try:
        serve(processes, image)
        export = timed(["crane", "export", REFERENCE, os.devnull], scratch)
        return export, timed(check, scratch, VERDICTS), timed(check, scratch, VERDICTS)
    finally:
        processes.kill_all()


def main() -> int:
    image = ensure_built()
    enter()
    with tempfile.TemporaryDirectory(dir=folder().parent) as scratch:
        export, first, second = measure(image, Path(scratch))
    print("| Run | Time | CPU time | Peak memory | Written to disk |\n|---|---|---|---|---|")
    for name, run in (("`crane export`", export), ("`check --deep`", first), ("The same again", second)):
        print(
            f"| {name} | {run.seconds:.1f} s | {run.cpu_seconds:.1f} s | {run.peak_bytes / MB:.0f} MB "
            f"| {run.written_bytes / MB:.1f} MB |"
        )
    print(
        f"\n{image.compressed_bytes / GB:.1f} GB compressed, {image.unpacked_bytes / GB:.1f} GB unpacked, "
        f"{image.files:,} files. "
        f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}.\n"
    )
    ratio, again = first.seconds / export.seconds, second.seconds / first.seconds
    targets = {
        "The image is at least 5 GB": image.compressed_bytes >= 5 * GB,
        f"At most 1.5 times crane's time: {ratio:.2f}": ratio <= 1.5,
        "Under 300 MB of memory": max(first.peak_bytes, second.peak_bytes) < 300 * MB,
        "Under 1 % of the image written to disk": first.written_bytes < image.compressed_bytes / 100,
        f"A second run under a tenth of the first: {again:.3f}": again < 0.1,
        "Both runs report the same, with vLLM's kernels": first.output == second.output
        and b"_vllm_fa3_C" in first.output,
    }
    for target, is_met in targets.items():
        print("met   " if is_met else "MISSED", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
