from datetime import UTC, datetime, timedelta

import pytest

from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.fleet import Fleet
from vllm_fleet.compat.nodes.node import Node
from vllm_fleet.compat.placement import PodRequirements, required_affinity
from vllm_fleet.compat.policy import read_policy

NOW = datetime(2027, 1, 1, tzinfo=UTC)
GOOD = {"gate": {"mode": "Enforce"}, "poolLabel": "example.com/pool"}
BROKEN = {"gate": {"mode": "FromANewerCRD"}}


def policy(spec, generation=1, status=None, uid="a"):
    metadata = {"name": "default", "uid": uid, "generation": generation, "resourceVersion": str(generation)}
    return {"metadata": metadata, "spec": spec, "status": status}


def status_of(manifest, now=NOW):
    return read_policy(manifest).status_at(now).manifest()


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (BROKEN, "spec.gate.mode: Input should be 'Disabled', 'Warn' or 'Enforce'"),
        ({"pools": [{"name": "a", "driver": "latest"}]}, "spec.pools[0].driver: "),
        ({"images": [{"cuda": "13.0"}]}, "spec.images[0].match: Field required"),
        ({"poolLabel": "example..com/pool"}, "spec.poolLabel: the part before '/'"),
        ({"poolLabel": f"{'a' * 254}/pool"}, "spec.poolLabel: the part before '/'"),
        (
            {"registries": {"mirrors": {"docker.io": "mirror:99999/hub"}}},
            "spec.registries.mirrors.docker.io: ",
        ),
        ({"registries": {"mirrors": {"docker.io": "[::1"}}}, "spec.registries.mirrors.docker.io: "),
        ({"registries": {"mirrors": {"docker.io": "a..b"}}}, "spec.registries.mirrors.docker.io: "),
        ("text", "spec: "),
    ],
)
def test_a_broken_policy_leaves_the_last_good_one_in_force_after_a_restart(spec, named):
    broken = policy(spec, 2, status_of(policy(GOOD)))
    assert read_policy(broken).in_force == PolicySpec.model_validate(GOOD)
    status = status_of(broken)
    [valid] = status["conditions"]
    assert (status["observedGeneration"], valid["status"]) == (2, "False")
    assert valid["message"].startswith(named)
    assert status["lastGood"] == {"generation": 1, "spec": GOOD}
    assert read_policy(policy(spec, 2)).in_force == PolicySpec()


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"fromANewerCRD": True},
        {"poolLabel": "pool"},
        {"pools": [{"name": "twice"}, {"name": "twice"}, {"name": "x" * 128, "product": "no such card"}]},
        {"registries": {"mirrors": {"a": "[::1]:5000/x", "b": "Mirror.Example.", "c": "localhost:"}}},
    ],
)
def test_odd_policies_that_work_are_valid(spec):
    assert read_policy(policy(spec)).problem is None


def test_with_no_earlier_spec_all_but_the_broken_parts_is_in_force():
    pools = [{"name": "-"}, {"name": "l4"}, {"driver": "new"}]
    mirrors = {"a": "host:port", "b": "host"}
    stored = read_policy(policy({"pools": pools, "registries": {"mirrors": mirrors}} | BROKEN))
    assert stored.in_force == PolicySpec(pools=[{"name": "l4"}], registries={"mirrors": {"b": "host"}})
    assert "the rest of this one is in force" in stored.problem
    assert stored.last_good is None


def test_the_newer_of_memory_and_status_wins_but_not_the_memory_of_a_deleted_policy():
    seen = read_policy(policy(GOOD, 2))
    older, newer = (status_of(policy({"poolLabel": "stored"}, generation)) for generation in (1, 3))
    assert read_policy(policy(BROKEN, 4, older), seen).in_force == seen.in_force
    assert read_policy(policy(BROKEN, 4, newer), seen).in_force.pool_label == "stored"
    assert read_policy(policy(BROKEN, uid="b"), seen).in_force == PolicySpec()


def test_a_last_good_spec_that_only_a_newer_release_reads_is_kept_but_not_used():
    status = {"lastGood": {"generation": 1, "spec": BROKEN}}
    stored = read_policy(policy(BROKEN | {"poolLabel": "pool"}, 1, status))
    assert (stored.in_force, stored.last_good.spec) == (PolicySpec(pool_label="pool"), BROKEN)


def test_an_unreadable_status_does_not_break_a_good_spec():
    assert read_policy(policy(GOOD, status={"conditions": [{}]})).problem is None


@pytest.mark.parametrize("spec", [GOOD, BROKEN])
def test_a_written_status_is_not_written_again(spec):
    stored = read_policy(policy(spec, status=status_of(policy(spec))))
    assert stored.status_at(NOW + timedelta(hours=1)) == stored.status


def test_a_declared_product_never_becomes_a_label_value():
    spec = PolicySpec(pool_label="pool", pools=[{"name": "a", "product": "A100 80GB", "driver": "535"}])
    fleet = Fleet.under(
        spec, [Node("bare", {"pool": "a"}), Node("b", {"nvidia.com/gpu.product": "NVIDIA-L4"})]
    )
    image = image_facts(ImageReference.parse("vllm/vllm-openai:v0.33.0"), None)
    terms = required_affinity(PodRequirements(image, Verdict.FORWARD_COMPAT), fleet).terms
    products = {each.values for term in terms for each in term if each.key == "nvidia.com/gpu.product"}
    assert products - {()} == {("NVIDIA-L4",)}
