"""A real Prometheus in the lab, set up from the chart's PodMonitors. Run the module to install it."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from e2e.framework.installation import answers_ok, free_port
from e2e.lab import Lab, LabError, isolation, programs
from e2e.lab.api import Object

PACKAGES = ("prometheus==2.34.0",)
_POD = "__meta_kubernetes_pod"


def server() -> Path:
    if not programs.is_installed(PACKAGES):
        _require_network()
    return programs.ensure_installed(PACKAGES) / "prometheus"


def promtool() -> Path:
    """conda-forge's package lacks it, so it is the one on PATH, or else unpacked from the distribution's."""
    if found := shutil.which("promtool"):
        return Path(found)
    unpacked = programs.cache_directory() / "promtool"
    if not unpacked.exists():
        _require_network()
        # Debian 12 has it in the server's package.
        if not (
            shutil.which("apt-get") and any(_unpack(each, unpacked) for each in ("promtool", "prometheus"))
        ):
            raise LabError("Put promtool on PATH. On Debian and Ubuntu, `apt-get update` is enough.")
    return unpacked


def _unpack(package: str, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        subprocess.run(["apt-get", "download", package], cwd=scratch, capture_output=True)
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, scratch], check=True)
        with suppress(FileNotFoundError):
            Path(scratch, "usr/bin/promtool").rename(target)
    return target.exists()


def _require_network() -> None:
    if isolation.is_inside():
        raise LabError(
            "Nothing can be installed from inside the lab. First run: python -m e2e.framework.prometheus"
        )


class Prometheus:
    """It finds pods through the API server. `stand_ins` maps a pod to the port of its process."""

    def __init__(
        self, lab: Lab, monitors: Sequence[Object], rules: Object, stand_ins: Mapping[str, int]
    ) -> None:
        self._started = time.time()
        self._port = free_port()
        directory = lab.directory / f"prometheus-{self._port}"
        directory.mkdir()
        redirects = [
            {"source_labels": ["pod"], "regex": pod, "target_label": "__address__"}
            | {"replacement": f"127.0.0.1:{port}"}
            for pod, port in stand_ins.items()
        ]
        config = {
            "global": {"evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [_scrape_config(each, lab.kubeconfig, redirects) for each in monitors],
        }
        (directory / "rules.json").write_text(json.dumps(rules))
        (directory / "config.json").write_text(json.dumps(config))
        flags = [f"--config.file={directory}/config.json", f"--storage.tsdb.path={directory}/data"]
        self.process = lab.spawn(
            "prometheus", [server(), *flags, f"--web.listen-address=127.0.0.1:{self._port}"]
        )
        self.process.wait_until("Prometheus", lambda: answers_ok("127.0.0.1", self._port, "/-/ready"))

    def now(self, query: str, *labels: str) -> dict[str, float]:
        """Each series' value, by its values of these labels."""
        return {
            " ".join(series["metric"].get(label, "") for label in labels): float(series["value"][1])
            for series in self._ask("query", query=query)
        }

    def so_far(self, query: str) -> list[Object]:
        """The series that have had a number since the start, as a graph would show them."""
        found = self._ask("query_range", query=query, start=self._started, end=time.time(), step=1)
        return [series for series in found if any(value != "NaN" for _, value in series["values"])]

    def _ask(self, endpoint: str, **query: object) -> list[Object]:
        url = f"http://127.0.0.1:{self._port}/api/v1/{endpoint}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url, timeout=30) as reply:
            return list(json.load(reply)["data"]["result"])


def _scrape_config(monitor: Object, kubeconfig: Path, redirects: list[Object]) -> Object:
    """What the Prometheus Operator makes of a PodMonitor, for the fields that the chart uses."""
    metadata, spec = monitor["metadata"], monitor["spec"]
    (endpoint,) = spec["podMetricsEndpoints"]
    scope = spec.get("namespaceSelector", {})
    namespaces = [] if scope.get("any") else scope.get("matchNames", [metadata["namespace"]])
    discovery = {"role": "pod", "kubeconfig_file": str(kubeconfig), "namespaces": {"names": namespaces}}
    copied = {
        "namespace": "__meta_kubernetes_namespace",
        "pod": f"{_POD}_name",
        "container": f"{_POD}_container_name",
    }
    return {
        "job_name": metadata["name"],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": [
            {"action": "drop", "source_labels": [f"{_POD}_phase"], "regex": "Failed|Succeeded"},
            *_selection(spec["selector"]),
            _keep(f"{_POD}_container_port_name", endpoint["port"]),
            *({"source_labels": [source], "target_label": label} for label, source in copied.items()),
            *({_snake_case(key): value for key, value in each.items()} for each in endpoint["relabelings"]),
            *redirects,
        ],
    }


def _selection(selector: Object) -> Iterator[Object]:
    for key, value in selector.get("matchLabels", {}).items():
        yield _keep(f"{_POD}_label_{key}", value)
    for expression in selector.get("matchExpressions", ()):
        assert expression["operator"] == "Exists"
        yield _keep(f"{_POD}_labelpresent_{expression['key']}", "true")


def _keep(label: str, value: str) -> Object:
    return {"action": "keep", "source_labels": [re.sub(r"\W", "_", label)], "regex": value}


def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


if __name__ == "__main__":
    try:
        print(server(), promtool(), sep="\n")
    except LabError as error:
        sys.exit(str(error))
