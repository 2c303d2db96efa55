import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.real_wheels.wheels import gather, install, wheels

CUDA_12_CARDS = ["7.0", "7.5", "8.0", "8.9", "9.0", "10.0", "12.0"]
CUDA_13_CARDS = ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]


def inspect(path):
    command = [Path(sys.executable).with_name("vllm-fleet"), "inspect", path, "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (1 if errors(report) else 0)
    return report


def errors(report, code=None):
    return [f for f in report["findings"] if f["severity"] == "Error" and code in (None, f["code"])]


def vllm(version):
    return wheels("--no-deps", f"vllm=={version}")


@pytest.fixture
def environment(tmp_path):
    yield install(tmp_path / "venv", wheels("vllm==0.33.0"))
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.parametrize(
    ("version", "cuda", "cards"),
    [("0.14.1", "12.9", CUDA_12_CARDS), ("0.20.0", "13.0", CUDA_13_CARDS), ("0.33.0", "13.0", CUDA_13_CARDS)],
)
def test_a_vllm_wheel_alone(version, cuda, cards):
    report = inspect(*vllm(version))
    assert (report["cuda"], report["architectures"], report["ptx"]) == (cuda, cards, [])
    assert report["findings"] == []
    code = {Path(each["path"]).name: (each["machineCode"], each["ptx"]) for each in report["libraries"]}
    assert code["_vllm_fa2_C.abi3.so"] == (["8.0"], ["8.0"])
    assert code["_vllm_fa3_C.abi3.so"] == (["9.0a"], [])
    assert code["_flashmla_C.abi3.so"] == (["9.0a", "10.0f"], [])


def test_vllm_as_pip_installs_it(environment):
    report = inspect(environment)
    assert (report["cuda"], report["architectures"]) == ("13.0", CUDA_13_CARDS)
    assert report["findings"] == []


def test_a_cuda_12_vllm_beside_its_own_pytorch(tmp_path):
    report = inspect(gather(tmp_path, vllm("0.14.1") + wheels("torch==2.9.1")))
    assert (report["cuda"], report["architectures"]) == ("12.9", CUDA_12_CARDS)
    assert errors(report) == []


def test_a_cuda_13_vllm_beside_a_cuda_12_pytorch(tmp_path):
    report = inspect(gather(tmp_path, vllm("0.20.0") + wheels("torch==2.9.1")))
    (finding,) = errors(report, "CUDARuntimeMissing")
    assert "Absent: libcudart.so.13" in finding["message"]
    assert "--torch-backend=cu130" in finding["fix"]
    assert "torch==2.11.0" in finding["fix"]


def test_vllm_beside_a_pytorch_of_another_release(tmp_path):
    report = inspect(gather(tmp_path, vllm("0.20.0") + wheels("torch==2.14.0")))
    assert {finding["code"] for finding in errors(report)} == {"TorchABIMismatch"}
    (finding,) = (each for each in errors(report) if "vllm/_C.abi3.so" in each["message"])
    assert "c10::" in finding["message"]
    assert "torch==2.11.0" in finding["fix"]
