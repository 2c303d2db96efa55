"""The chart's monitors and alerts, through Helm and promtool."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from e2e.framework.monitoring import EVERYTHING, JOB, alerts, render
from e2e.framework.prometheus import promtool

# All as text: to YAML, promtool's 0x20 is a hexadecimal number.
CASES = yaml.load(Path(__file__).with_name("alert_cases.yaml").read_text(), yaml.BaseLoader)


def names(objects):
    return [obj["metadata"]["name"] for obj in objects]


def test_it_is_off_by_default():
    assert not any(render().values())


def test_parts_can_be_left_out_and_labelled():
    rendered = render(
        *EVERYTHING,
        "webhook.enabled=false",
        "monitoring.podMonitors.models=false",
        "monitoring.labels.release=stack",
        "monitoring.rules.disabled={VLLMFleetPinExpired}",
        "monitoring.rules.docsUrl=https://wiki.example.com/fleet",
    )

    assert names(rendered["PodMonitor"]) == ["vllm-fleet-operator"]
    for kind in ("PodMonitor", "PrometheusRule"):
        assert rendered[kind][0]["metadata"]["labels"]["release"] == "stack"
    kept = {name for name in CASES if "Gate" not in name} - {"VLLMFleetPinExpired"}
    assert {name: rule["annotations"]["runbook_url"] for name, rule in alerts(rendered).items()} == {
        name: f"https://wiki.example.com/fleet#{name.lower()}" for name in kept
    }


def test_a_misspelt_alert_is_refused():
    with pytest.raises(ValueError, match="names no alert of this chart: PinExpired"):
        render(*EVERYTHING, "monitoring.rules.disabled={PinExpired}")


def promtool_case(alert, series, counts):
    def with_job(text):
        return text.replace("OPERATOR", f'job="{JOB}-operator"').replace("WEBHOOK", f'job="{JOB}-webhook"')

    firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    return {
        "name": alert,
        "interval": "1m",
        "input_series": [{"series": with_job(name), "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": time, "exp_samples": [{"labels": "{}", "value": int(count)}]}
            for time, count in counts.items()
        ],
    }


@pytest.mark.slow
def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    rendered = render(*EVERYTHING)
    assert alerts(rendered).keys() == CASES.keys()
    tests = []
    for alert, case in CASES.items():
        tests.append(
            promtool_case(alert, case["fires"], {case["early"]: 0, case["at"]: case.get("count", 1)})
        )
        tests.append(promtool_case(alert, case["quiet"], {case["early"]: 0, case["at"]: 0}))
    (tmp_path / "rules.json").write_text(json.dumps(rendered["PrometheusRule"][0]["spec"]))
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))

    for arguments in (("check", "rules", "rules.json"), ("test", "rules", "tests.json")):
        done = subprocess.run([promtool(), *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
