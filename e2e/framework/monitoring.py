"""The chart's monitoring objects, as Helm renders them."""

import subprocess
from pathlib import Path

import yaml

from e2e.framework.installation import CHART, NAMESPACE, RELEASE
from e2e.lab.api import Object

EVERYTHING = tuple(f"monitoring.{part}.enabled=true" for part in ("podMonitors", "rules", "dashboard"))
JOB = f"{NAMESPACE}/{RELEASE}"


def render(*settings: str, chart: Path = CHART) -> dict[str, list[Object]]:
    """By kind. Raises ValueError with Helm's words if it refuses."""
    values = [f"--set={each}" for each in ("image.repository=fleet", "crds.enabled=false", *settings)]
    command = ["helm", "template", RELEASE, str(chart), f"--namespace={NAMESPACE}", *values]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    kinds: dict[str, list[Object]] = {"PodMonitor": [], "PrometheusRule": [], "ConfigMap": []}
    for obj in filter(None, yaml.safe_load_all(done.stdout)):
        kinds.get(obj["kind"], []).append(obj)
    return kinds


def alerts(rendered: dict[str, list[Object]]) -> dict[str, Object]:
    (rules,) = rendered["PrometheusRule"]
    return {rule["alert"]: rule for group in rules["spec"]["groups"] for rule in group["rules"]}
