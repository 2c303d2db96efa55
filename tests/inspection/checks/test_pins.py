import shlex

import pytest

from tests.inspection.checks.native import SITE, lib, package, torch, vllm
from vllm_fleet.compat.models.settings import Settings
from vllm_fleet.inspection.checks.features import feature_findings
from vllm_fleet.inspection.checks.messages import install_command
from vllm_fleet.inspection.checks.pins import pin_findings
from vllm_fleet.inspection.checks.records import Tree
from vllm_fleet.inspection.checks.stack import Stack


def installed(*packages, site=SITE):
    """Each is a name, a version and its requirements."""
    parts = (package(name, version, (), requires, site) for name, version, *requires in packages)
    return {path: entry for part in parts for path, entry in part.items()}


def pins(entries, kind="image", **env):
    return pin_findings(Stack(Tree(entries, env, kind)))


def brief(findings):
    return [f"{finding.severity} {finding.code}" for finding in findings]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.11.0", []),
        ("2.11.0+cu129", []),
        ("2.11.0a0+git1c57644", ["Warning TorchABIMismatch"]),
        ("2.9.1", ["Error TorchABIMismatch"]),
        ("2.12.0.dev20260101", ["Error TorchABIMismatch"]),
        ("two", ["Warning MetadataUnreadable"]),
    ],
)
def test_vllm_against_pytorch(version, expected):
    assert brief(pins(vllm() | torch(version))) == expected


def test_the_fix_installs_pytorch_for_the_cuda_of_vllm():
    [finding] = pins(vllm(cuda=13) | torch("2.9.1", "12.8"))
    assert "`uv pip install --torch-backend=cu130 --reinstall-package=torch torch==2.11.0`" in finding.fix


@pytest.mark.parametrize(("requirement", "severity"), [("numba", "Error"), ("numpy", "Warning")])
def test_a_pin_is_fatal_only_if_vllm_leads_to_it(requirement, severity):
    entries = installed(("vllm", "1", requirement), ("numba", "0.61.2", "numpy<2.3"), ("numpy", "2.3.5"))
    assert brief(pins(entries)) == [f"{severity} BrokenPin"]


@pytest.mark.parametrize(
    ("version", "expected"), [("4.25.0", ["Warning BrokenPin"]), ("7.0.0rc1", []), ("6.30.0", [])]
)
def test_protobuf_may_be_overridden(version, expected):
    assert brief(pins(installed(("vllm", "1", "protobuf>=6.30"), ("protobuf", version)))) == expected


@pytest.mark.parametrize(
    ("marker", "holds"),
    [
        ("python_version == '3.9'", True),
        ("python_full_version >= '3.10.0'", False),
        ("platform_machine == 'aarch64'", True),
        ("platform_machine == 'x86_64'", False),
        ("sys_platform == 'win32'", False),
        ("extra == 'audio'", False),
    ],
)
def test_markers_are_about_the_inspected_python(marker, holds):
    site = "/venv/lib/python3.9/site-packages"
    entries = installed(("vllm", "1", f"a<2; {marker}"), ("a", "2"), site=site)
    assert bool(pins(entries | {f"{site}/a/a.so": lib(cpu="arm64")})) == holds


@pytest.mark.parametrize(("asked", "count"), [("a[Cu_13]", 1), ("a", 0)])
def test_an_extra_counts_when_somebody_asks_for_it(asked, count):
    entries = installed(("vllm", "1", asked), ("a", "1", "b==1; extra == 'cu-13'", "vllm"), ("b", "2"))
    assert len(pins(entries)) == count


def test_a_malformed_requirement_hides_no_other():
    entries = installed(("vllm", "1", "a >>> 1", "b; os_name ~= 'x'", "torch==2"), ("torch", "3"))
    assert brief(pins(entries)) == ["Error TorchABIMismatch", "Warning MetadataUnreadable"]


def test_absent_dependencies_are_no_fault_of_a_wheel():
    assert pins(vllm(), "wheels") == []
    assert brief(pins(vllm(), "environment")) == ["Warning DependencyMissing"]


@pytest.mark.parametrize(
    ("name", "version", "env", "expected"),
    [
        ("flashinfer-cubin", "0.6.8", {}, []),
        ("flashinfer_cubin", "0.6.8.post1", {}, ["Error FlashInferMismatch"]),
        (
            "flashinfer-cubin",
            "0.5",
            {"FLASHINFER_DISABLE_VERSION_CHECK": "1"},
            ["Warning FlashInferMismatch"],
        ),
        ("flashinfer-jit-cache", "0.6.8+cu130", {}, []),
        ("flashinfer-jit-cache", "0.5.3+cu130", {}, ["Error FlashInferMismatch"]),
        ("flashinfer-jit-cache", "0.6.8+cu129", {}, ["Warning MixedCUDAPackages"]),
        ("torchvision", "0.26.0+cu128", {}, ["Error MixedCUDAPackages"]),
    ],
)
def test_companions(name, version, env, expected):
    assert (
        brief(pins(torch() | installed(("flashinfer-python", "0.6.8"), (name, version)), **env)) == expected
    )


def test_only_cuda_wheels_that_overwrite_each_other_conflict():
    def both(family):
        return torch() | installed((f"{family}-cu12", "2.1"), (f"{family}-cu13", "2.2"))

    assert pins(both("nvidia-cutlass-dsl-libs")) == []
    [finding] = pins(both("nvidia-nccl"))
    assert "uninstall nvidia-nccl-cu12 &&" in finding.fix
    assert "--reinstall --no-deps nvidia-nccl-cu13==2.2" in finding.fix


def test_a_name_stays_one_harmless_word():
    words = shlex.split(install_command("-e a; b\x1b", "$(c)", None))
    assert words == ["uv", "pip", "install", "--", "-e a; b?==$(c)"]


MULTI = '{"kv_connector":"MultiConnector","kv_connector_extra_config":{"connectors":[{"kv_connector":"%s"}]}}'
MISSING, PLUGIN = ["Error PackageMissing"], ["Error PluginRequired"]


@pytest.mark.parametrize(
    ("release", "line", "others", "expected"),
    [
        ("0.33.0", '--kv-transfer-config {"kv_connector":"NixlConnector"}', [], MISSING),
        ("0.33.0", '--kv-transfer-config {"kv_connector":"NixlConnector"}', ["nixl_cu13"], []),
        ("0.33.0", f"--kv_transfer_config={MULTI % 'NixlPushConnector'}", [], MISSING),
        ("0.33.0", f"--kv-transfer-config {MULTI % 'OffloadingConnector'}", [], []),
        ("0.33.0", "--kv-transfer-config.kv_connector NixlConnector --kv-transfer-config.a b", [], MISSING),
        ("0.33.0", "--kv-transfer-config.engine_id NixlConnector", [], []),
        ("0.33.0", f"--kv-transfer-config {MULTI % 'LMCacheConnectorV1'}", [], MISSING),
        ("0.33.0", f"--kv-transfer-config {MULTI % 'LMCacheConnectorV1'}", ["lmcache"], []),
        ("0.33.0", "--all2all-backend deepep_v2", [], MISSING),
        ("0.33.0", "--all2all-backend deepep_v2", ["deep_ep"], []),
        ("0.20.0", "-q bitsandbytes", [], MISSING),
        ("0.20.0", "-q bitsandbytes --load-format bitsandbytes", ["bitsandbytes"], []),
        ("0.33.0", "-q bitsandbytes --load-format bitsandbytes", ["bitsandbytes"], PLUGIN),
        ("0.33.0+cu129", "--load-format gguf", [], PLUGIN),
        ("0.33.0", "--load-format gguf", ["vllm-gguf-plugin"], []),
        ("0.22.0", "-q gguf", [], ["Warning PluginRequired"]),
        ("0.1.dev1+gabc", "-q gguf", [], ["Warning PluginRequired"]),
    ],
)
def test_what_the_arguments_need(release, line, others, expected):
    stack = Stack(Tree(installed(("vllm", release), *((name, "1") for name in others))))
    assert brief(feature_findings(stack, Settings.read(line.split()))) == expected


@pytest.mark.parametrize(("release", "expected"), [("0.14.1", MISSING), ("0.20.0", [])])
def test_the_back_end_variable_counts_while_vllm_reads_it(release, expected):
    stack = Stack(Tree(installed(("vllm", release)), {"VLLM_ALL2ALL_BACKEND": "deepep_low_latency"}))
    assert brief(feature_findings(stack, Settings())) == expected
