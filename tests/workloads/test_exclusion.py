from random import Random

import pytest

from tests.compat.base_images import base_image
from tests.compat.samples import GKE_POOL, env, fleet, labels, node
from tests.manifests.worlds import generate_nodes, generate_workload
from tests.workloads.pods import IMAGE, POOLS, admitted, container, decision, pod, seen
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import HOSTNAME
from vllm_fleet.compat.nodes.gfd import FAMILY
from vllm_fleet.manifests.revision import ImagePin
from vllm_fleet.workloads.gpu_pod import gpu_pod
from vllm_fleet.workloads.node_fit import FitLevel, PodFit


@pytest.mark.parametrize("seed", range(40))
def test_the_affinity_leaves_out_exactly_the_nodes_that_fail(seed):
    random = Random(seed)
    nodes, workload = generate_nodes(random, random.choice([3, 10, 40])), generate_workload(random)
    lookups, spec = {IMAGE: ImagePin(env=workload.image_env)}, pod(workload.terms)
    pod_fit, cluster = PodFit(gpu_pod(spec), lookups, PolicySpec()), fleet(*nodes)
    node_fits = {name: pod_fit.on(each) for each, members in cluster.classes.items() for name in members}
    fine = {name for name, node_fit in node_fits.items() if node_fit.level is not FitLevel.FAILS}

    terms = decision(spec, nodes, lookups=lookups).terms or workload.terms

    assert admitted(terms, nodes) == admitted(workload.terms, nodes) & fine
    assert decision(pod(terms), nodes, lookups=lookups).terms is None, "a second pass added to it"
    assert not any("spec.compat" in str(reason) for each in node_fits.values() for reason in each.reasons)


def test_it_requires_nothing_so_an_autoscaler_can_provision():
    terms = decision().terms
    assert {each["operator"] for term in terms for each in term["matchExpressions"]} == {"NotIn"}
    assert admitted(terms, [node("template", {"kubernetes.io/arch": "amd64"})]) == {"template"}


@pytest.mark.parametrize("deprecated", [False, True])
def test_it_holds_for_nodes_that_join_later(deprecated):
    facts = {
        "r440": ("10.2", "440.33", "7.5"),
        "r535": ("12.2", "535.104.05", "8.0"),
        "volta": ("13.0", "580.65.06", "7.0"),
        "turing": ("13.0", "580.65.06", "7.5"),
        "future": ("14.0", "700.1", "12.1"),
    }
    late = [node(name, labels(*each, deprecated=deprecated)) for name, each in facts.items()]
    assert admitted(decision(nodes=[]).terms, [*late, node("arm", labels(cpu="arm64"))]) == {
        "turing",
        "future",
    }


def test_a_pod_that_loads_the_compat_libraries_is_kept_off_a_newer_driver():
    spec = pod(containers=[container(env=[{"name": "LD_LIBRARY_PATH", "value": "/usr/local/cuda/compat"}])])
    terms = decision(spec, [], lookups=seen(env() | base_image("13.0.2"))).terms
    late = [node("r535", labels("12.2", "535.104.05")), node("r595", labels("13.2", "595.1"))]
    assert admitted(terms, late) == {"r535"}


def test_a_pool_without_discovery_labels_is_left_out_by_its_own_label():
    def gke(name, pool, card):
        return node(
            name, {"kubernetes.io/arch": "amd64", GKE_POOL: pool, "cloud.google.com/gke-accelerator": card}
        )

    nodes = [gke("volta", "a", "nvidia-tesla-v100"), gke("ada", "a", "nvidia-l4")]
    late = [gke("volta-2", "a", "nvidia-tesla-v100"), gke("ada-2", "a", "nvidia-l4")]
    assert admitted(decision(nodes=nodes).terms, nodes + late) == {"ada", "ada-2"}


def test_an_affinity_that_selects_nothing_is_not_widened():
    assert decision(pod([{}]), POOLS).terms is None


@pytest.mark.parametrize("card", ["nvidia-l4", "nvidia-tesla-t4"])
def test_the_old_nodes_of_a_pool_without_discovery_labels_do_not_bar_its_declared_new_ones(card):
    def gke(name, accelerator):
        marks = {GKE_POOL: "a", "cloud.google.com/gke-accelerator": accelerator, HOSTNAME: name}
        return node(name, {"kubernetes.io/arch": "amd64"} | marks)

    old = gke("old", card)
    old["metadata"]["annotations"] = {"cloud.google.com/cuda.driver-version.full": "535.104.05"}
    upgraded = {"name": "a", "product": "L4", "driver": "580", "autoscaled": True}
    terms = decision(nodes=[old], policy={"pools": [upgraded]}).terms
    assert admitted(terms, [gke("old", card), gke("next", "nvidia-l4")]) == {"next"}


def discovered(name, capability="9.0", family="hopper", cuda="13.0", driver="580.65.06"):
    """With all the labels that today's GPU Feature Discovery writes."""
    spellings = labels(cuda, driver, capability) | labels(cuda, driver, capability, deprecated=True)
    return node(name, spellings | ({FAMILY: family} if family else {}))


def test_one_short_term_is_enough_where_the_nodes_have_todays_labels():
    (term,) = decision(nodes=[discovered("hopper")]).terms
    assert "nvidia.com/cuda.runtime.major" not in {each["key"] for each in term["matchExpressions"]}
    late = [
        discovered("pascal", "6.0", "pascal"),
        discovered("volta", "7.0", "volta"),
        discovered("turing", "7.5", "turing"),
        discovered("r535", cuda="12.2", driver="535.104.05"),
    ]
    assert admitted([term], late) == {"turing"}


def test_one_node_with_only_the_deprecated_spelling_keeps_it_in_the_affinity():
    nodes = [discovered("hopper"), node("dated", labels(deprecated=True))]
    late = node("r535", labels("12.2", "535.104.05", deprecated=True))
    assert admitted(decision(nodes=nodes).terms, [*nodes, late]) == {"hopper", "dated"}


@pytest.mark.parametrize("odd", [discovered("odd", family=None), discovered("odd", family="volta")])
def test_the_family_is_not_relied_on_where_a_node_lacks_it_or_has_a_wrong_one(odd):
    nodes = [discovered("hopper"), odd]
    late = discovered("volta", "7.0", family=None)
    assert admitted(decision(nodes=nodes).terms, [*nodes, late]) == {"hopper", "odd"}


def test_only_a_pod_that_is_simply_narrowed_has_a_summary():
    assert "the pools h100-r575, v100-r580" in decision().summary
    assert decision(nodes=POOLS[1:]).summary is None
    assert decision(nodes=[*POOLS, node("unknown", labels(None, None))]).summary is None
    assert decision(lookups=seen({"CUDA_VERSION": "13.0.0"})).summary is None
