import json
import subprocess
import sys
from datetime import datetime, timedelta

PROGRAM = r"""
import asyncio, logging, warnings
from vllm_fleet.cli.serving import LogFormat, LogLevel, logging_as, start_logging
from vllm_fleet.clients.kube.log_context import log_about

log = logging.getLogger("ours")

class Leaky:
    def __del__(self):
        raise OSError("leak")

async def job():
    log.info('two\nlines, "quoted" \udcff')

async def reconcile():
    log_about("VLLMDeployment", "ml", "chat")
    await asyncio.create_task(job())

async def main():
    await asyncio.create_task(reconcile())
    log.info("%d", "no number")
    reference = {"kind": "Pod", "namespace": "web", "name": "p", "uid": "u"}
    logging.getLogger("kopf.objects").warning("of kopf", extra={"k8s_ref": reference})
    warnings.warn("careful")
    Leaky()
    raise ExceptionGroup("tasks", [ValueError("the end")])

start_logging(LogLevel.INFO)
try:
    with logging_as(LogFormat.JSON):
        asyncio.run(main())
except Exception as stop:
    raise SystemExit(stop.exit_code)
"""


def test_everything_that_the_process_says_is_one_object_a_line():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    job, bad_call, kopf, warning, leak, end = map(json.loads, done.stderr.splitlines())

    assert datetime.fromisoformat(job.pop("time")).utcoffset() == timedelta(0)
    assert job == {
        "level": "info",
        "logger": "ours",
        "message": 'two\nlines, "quoted" \udcff',
        "kind": "VLLMDeployment",
        "namespace": "ml",
        "name": "chat",
    }
    assert "no number" in bad_call["message"]
    assert "name" not in bad_call
    assert (kopf["kind"], kopf["namespace"], kopf["name"]) == ("Pod", "web", "p")
    assert "careful" in warning["message"]
    assert "OSError: leak" in leak["traceback"]
    assert (done.returncode, end["level"], end["message"]) == (2, "critical", "Stopping: the end")
    assert "ValueError: the end" in end["traceback"]
