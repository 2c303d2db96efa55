import pytest

from tests.inspection.checks.native import SITE, lib, package, torch, vllm
from vllm_fleet.inspection.checks.loader import Process
from vllm_fleet.inspection.checks.records import Link, Text, Tree
from vllm_fleet.inspection.checks.stack import Stack

VENV = "/opt/venv/lib/python3.12/site-packages"


def load(entries, **env):
    return Process(Stack(Tree(entries, env))).attempt("/app/main.so")


@pytest.mark.parametrize(
    ("fields", "env", "chosen"),
    [
        ({"rpath": ("$ORIGIN/../r",)}, {"LD_LIBRARY_PATH": "/env"}, "/r"),
        ({"runpath": ("${ORIGIN}/../r",)}, {"LD_LIBRARY_PATH": "/env"}, "/env"),
        ({"runpath": ("${ORIGIN}/../r",)}, {}, "/r"),
        ({"rpath": ("/r",), "runpath": ("/nowhere",)}, {}, "/conf"),
        ({"rpath": ("r", "/arm")}, {}, "/conf"),
    ],
)
def test_folders_are_searched_in_the_loaders_order(fields, env, chosen):
    entries = {
        "/app/main.so": lib("liba.so", **fields),
        "/etc/ld.so.conf": Text("include ld.so.conf.d/*.conf\ninclude /etc/ld.so.conf\n"),
        "/etc/ld.so.conf.d/a.conf": Text("# /r\n/conf  # ours\n"),
        "/arm/liba.so": lib(cpu="arm64"),
        **{f"{folder}/liba.so": lib() for folder in ("/r", "/env", "/conf", "/usr/lib")},
    }
    assert list(load(entries, **env).libraries) == ["/app/main.so", f"{chosen}/liba.so"]


@pytest.mark.parametrize(("field", "missing"), [("rpath", {}), ("runpath", {"libb.so": "/r/liba.so"})])
def test_only_rpath_serves_a_dependencys_needs(field, missing):
    entries = {"/app/main.so": lib("liba.so", **{field: ("/r",)}), "/r/liba.so": lib("libb.so")}
    assert load(entries | {"/r/libb.so": lib("liba.so")}).missing == missing


def test_links_are_followed_and_a_dangling_one_is_no_library():
    entries = {
        "/app/main.so": lib("liba.so.1", "libb.so.1"),
        "/usr/local/cuda": Link("cuda-13.0"),
        "/usr/local/cuda-13.0/liba.so.1": Link("liba.so.1.2"),
        "/usr/local/cuda-13.0/liba.so.1.2": lib(),
        "/usr/local/cuda-13.0/libb.so.1": Link("libb.so.1.2"),
    }
    assert list(load(entries, LD_LIBRARY_PATH="/usr/local/cuda").missing) == ["libb.so.1"]


@pytest.mark.parametrize(
    ("path", "version"),
    [("/opt/venv/bin:/usr/local/bin", "0.33.0"), ("/usr/local/bin:/opt/venv/bin", "0.20.0")],
)
def test_the_vllm_that_is_first_on_path_is_judged(path, version):
    stack = Stack(Tree(vllm() | torch() | vllm("0.33.0", site=VENV), {"PATH": path}))
    assert stack.version_of("vllm") == version
    assert ("torch" in stack.distributions) == (version == "0.20.0")
    assert list(stack.libraries_of("vllm")) == [f"{stack.site}/vllm/_C.abi3.so"]


def test_a_venv_can_see_the_systems_packages_and_shadows_them():
    config = {"/opt/venv/pyvenv.cfg": Text("home = /usr/bin\ninclude-system-site-packages = true\n")}
    stack = Stack(Tree(vllm() | torch() | vllm("0.33.0", site=VENV) | config, {"PATH": "/opt/venv/bin"}))
    assert (stack.version_of("vllm"), str(stack.torch_cuda)) == ("0.33.0", "13.0")
    assert list(stack.libraries_of("vllm")) == [f"{VENV}/vllm/_C.abi3.so"]


def test_a_vllm_on_pythonpath_runs_with_the_interpreters_pytorch():
    stack = Stack(Tree(vllm(site="/app/packages") | torch(), {"PYTHONPATH": "/app/packages"}))
    assert (stack.version_of("vllm"), stack.version_of("torch")) == ("0.20.0", "2.11.0")


def test_an_editable_vllm_is_found_in_its_checkout():
    stack = Stack(Tree(package("vllm", "0.20.0") | {"/src/vllm/vllm/_C.abi3.so": lib()}))
    assert list(stack.libraries_of("vllm")) == ["/src/vllm/vllm/_C.abi3.so"]


def test_a_library_belongs_to_the_package_that_its_name_starts_with():
    stack = Stack(Tree(package("flash_attn", "2.8.3") | package("flashinfer-python", "0.6")))
    assert stack.owner_of(f"{SITE}/flash_attn_2_cuda.cpython-312-x86_64-linux-gnu.so") == "flash-attn"
    assert stack.owner_of(f"{SITE}/flashinfer/data/a.so") == "flashinfer-python"
    assert stack.owner_of("/usr/lib/libc.so.6") is None
