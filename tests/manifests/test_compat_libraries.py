import pytest

from tests.compat.base_images import base_image
from tests.compat.samples import env, fleet, labels, node
from tests.manifests.samples import in_container, spec
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.placement import best_mode
from vllm_fleet.manifests.pod import literal_env, vllm_container
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision

SWITCH, PATH = "VLLM_ENABLE_CUDA_COMPATIBILITY", "LD_LIBRARY_PATH"
PIN = ImagePin(env={"amd64": env() | base_image("13.0.2") | {PATH: "/image/lib"}})
OLD, NEW = node("old", labels("12.2", "535.104.05")), node("new", labels("13.1", "590.48.01"))


def plan(mode, pin=PIN, **fields):
    return resolved("chat", Revision(spec(**fields), mode, pin), PolicySpec(), fleet(OLD, NEW))


def variables(plan):
    return literal_env(vllm_container(plan.template))


def eligible(plan):
    return [name for group in plan.groups if group.eligible for name in group.nodes]


@pytest.mark.parametrize("mode", [Verdict.NATIVE, Verdict.MINOR_VERSION, Verdict.UNKNOWN])
def test_other_modes_leave_the_libraries_off(mode):
    assert not {SWITCH, PATH} & variables(plan(mode)).keys()
    assert eligible(plan(mode)) == ["new"]


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, "/image/lib"),
        ({"pin": ImagePin()}, "/usr/local/nvidia/lib64:/usr/local/cuda/lib64"),
        ({"env": [{"name": PATH, "value": "/mine"}, {"name": SWITCH, "value": "0"}]}, "/mine"),
        ({"podTemplate": in_container(env=[{"name": PATH, "value": "/mine"}])}, "/mine"),
    ],
)
def test_forward_compat_puts_the_libraries_first_and_keeps_the_rest(fields, kept):
    planned = plan(Verdict.FORWARD_COMPAT, **fields)
    assert variables(planned).items() >= {SWITCH: "1", PATH: f"/usr/local/cuda/compat:{kept}"}.items()
    assert eligible(planned) == ["old"]


def test_a_pod_that_switches_them_on_itself_is_kept_off_a_newer_driver():
    on = [{"name": SWITCH, "value": "1"}]
    assert eligible(plan(Verdict.NATIVE, env=on)) == ["old"]
    assert eligible(plan(Verdict.NATIVE, podTemplate=in_container(env=on))) == ["old"]


def test_a_source_switches_off_what_the_image_switches_on():
    pin = ImagePin(env={"amd64": PIN.env["amd64"] | {SWITCH: "1"}})
    revision = Revision(spec(), pin=pin, sourced_env={SWITCH: "0"})

    assert eligible(plan(Verdict.NATIVE, pin)) == ["old"]
    assert eligible(resolved("chat", revision, PolicySpec(), fleet(OLD, NEW))) == ["new"]


def test_the_mode_is_chosen_only_without_a_native_node():
    demand = plan(Verdict.FORWARD_COMPAT).requirements
    assert best_mode(demand, ["Unknown", "ForwardCompat"], fleet(OLD)) == "ForwardCompat"
    assert best_mode(demand, ["ForwardCompat"], fleet(OLD, NEW)) == "Native"
