from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compat import samples
from tests.compat.base_images import base_image
from tests.compat.samples import fleet, labels
from tests.manifests.samples import spec
from tests.manifests.worlds import generate_nodes, generate_workload
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import render_terms
from vllm_fleet.compat.affinity.terms import not_known_to_fail_terms, verdict_terms
from vllm_fleet.compat.images.image import image_facts
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.nodes.gfd import read_labels
from vllm_fleet.compat.verdict import judge
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision

ACCEPTED = {Verdict.NATIVE: {"Native"}, Verdict.MINOR_VERSION: {"Native", "MinorVersion"}}


def holds(requirement, values):
    """The scheduler's rule, written apart from the operator's so that the two cannot share a mistake."""
    value, operands = values.get(requirement["key"]), requirement.get("values")
    if requirement["operator"] in ("Gt", "Lt"):
        (bound,) = operands
        assert bound.isdigit(), "the API server refuses a bound that is no label value"
        if not (value or "").isdigit() or int(value).bit_length() > 63:
            return False
        return int(value) > int(bound) if requirement["operator"] == "Gt" else int(value) < int(bound)
    present = value in operands if requirement["operator"] in ("In", "NotIn") else value is not None
    return present == (requirement["operator"] in ("In", "Exists"))


def admits(node_selector, terms, metadata):
    labels, fields = metadata["labels"], {"metadata.name": metadata["name"]}
    return node_selector.items() <= labels.items() and (
        terms is None
        or any(
            term
            and all(holds(requirement, labels) for requirement in term.get("matchExpressions", []))
            and all(holds(requirement, fields) for requirement in term.get("matchFields", []))
            for term in terms
        )
    )


def schedulable(pod, node):
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return admits(pod.get("nodeSelector", {}), required["nodeSelectorTerms"], node["metadata"])


def is_wanted(workload, node):
    pool = fleet(node).class_of(node["metadata"]["name"]).pool.name
    in_pool = not workload.pools or pool in workload.pools
    return in_pool and admits(workload.node_selector, workload.terms, node["metadata"])


def test_no_pod_lands_where_it_cannot_run_and_none_is_kept_from_where_it_can():
    seen = Counter()

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=True))
    def affinity_matches_verdict(random):
        nodes, workload = generate_nodes(random, 40), generate_workload(random)
        known = nodes[:30]  # The others join after the affinity was rendered.
        resolved = workload.resolved(known)
        surveyed = {name for group in resolved.groups if group.eligible for name in group.nodes}
        for node in nodes:
            verdict = judge(resolved.requirements.image, read_labels(node["metadata"]["labels"])).verdict
            expected = verdict in ACCEPTED[workload.mode] and is_wanted(workload, node)
            lands = schedulable(resolved.template["spec"], node)
            if node in known:
                assert (node["metadata"]["name"] in surveyed) == expected, (workload, node)
            elif workload.pools and not lands:
                continue  # A new kind of node in a named pool may have to wait for a new affinity.
            assert lands == expected, (workload, node)
            seen.update([lands, verdict, (lands, verdict)])
            seen["pools", lands] += bool(workload.pools)
            seen["affinity", lands] += workload.terms is not None

    affinity_matches_verdict()

    assert min(seen[True], seen[False]) > 750, seen
    assert min(seen[verdict] for verdict in set(Verdict) - {Verdict.FORWARD_COMPAT}) > 150, seen
    assert min(seen[lands, Verdict.MINOR_VERSION] for lands in (True, False)) > 50, seen
    assert min(seen[wish, lands] for wish in ("pools", "affinity") for lands in (True, False)) > 75, seen


PRODUCT = "nvidia.com/gpu.product"
PRODUCTS = ["NVIDIA-H100", "NVIDIA-H100", "Tesla-T4", "NVIDIA-GeForce-RTX-4090", "NVIDIA-RTX-A6000", None]
CUDA_OF_DRIVER = {
    "470.82": "11.4", "535.104": "12.2", "545.23": "12.3", "550.54": "12.4", "570.26": "12.8",
    "575.57": "12.9", "580.95": "13.0", "580.142": "13.0", "590.48": "13.1", "700.1": "14.1",
    None: None,
}  # fmt: skip
POD_ENVS = [
    *[{}] * 3,
    {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"},
    {"LD_LIBRARY_PATH": "/usr/local/cuda/compat"},
    {"NVIDIA_DISABLE_REQUIRE": "true", "TRITON_PTXAS_PATH": "/bin/ptxas"},
]


def generate_image(random):
    cuda = random.choice(["12.8.1", "12.9.1", "12.9.1", "13.0.2", "13.0.2", "13.1.0", "14.0", ""])
    env = base_image(cuda) if cuda and random.random() < 0.7 else {"CUDA_VERSION": cuda}
    env["TORCH_CUDA_ARCH_LIST"] = random.choice([*["7.5 8.0 9.0 10.0 12.0"] * 5, "9.0a 10.3", ""])
    tag = random.choice(["v0.10.0", "v0.11.2", "v0.15.0", "v0.19.0", "v0.33.0", "custom"])
    image = image_facts(ImageReference.parse(f"vllm/vllm-openai:{tag}"), {"amd64": env})
    return image.run_with(random.choice(POD_ENVS))


def generate_labels(random):
    """As GPU Feature Discovery writes them, though any fact may be missing."""
    driver, cuda = random.choice(list(CUDA_OF_DRIVER.items()))
    found = labels(
        random.choice([cuda, cuda, None]),
        random.choice([driver] * 9 + [None]),
        random.choice(["7.0", "8.6", "9.0", "9.0", "9.0", "10.0", "10.3", "12.1", None]),
        cpu=random.choice(["amd64"] * 18 + ["arm64", None]),
        deprecated=random.random() < 0.3,
    )
    return {key: value for key, value in (found | {PRODUCT: random.choice(PRODUCTS)}).items() if value}


@pytest.mark.parametrize("mode", sorted(set(Verdict) - {Verdict.INCOMPATIBLE}))
def test_every_mode_selects_exactly_what_its_verdict_accepts(mode):
    random, seen, present = Random(0), Counter(), frozenset(filter(None, PRODUCTS))
    nodes = [generate_labels(random) for _ in range(400)]
    for _ in range(60):
        image = generate_image(random)
        exact = render_terms(verdict_terms(image, mode, present))
        before_any_node = render_terms(verdict_terms(image, mode))
        by_pool = render_terms(not_known_to_fail_terms(image, mode, present))
        for node_labels in random.sample(nodes, 40):
            node = {"name": "node", "labels": node_labels}
            judgement = judge(image, read_labels(node_labels), mode)
            suits, case = judgement.suits(mode), (image, node_labels, judgement)
            assert admits({}, exact, node) == suits, case
            assert suits or judgement.reasons, case
            assert admits({}, by_pool, node) or not suits, case
            if mode is not Verdict.UNKNOWN:
                assert suits or not admits({}, before_any_node, node), case
            seen[judgement.verdict, suits] += 1
    assert min(seen[mode, True], seen[Verdict.INCOMPATIBLE, False]) > 30, seen
    assert not seen[Verdict.INCOMPATIBLE, True]


@pytest.mark.parametrize("mode", [Verdict.NATIVE, Verdict.UNKNOWN])
@pytest.mark.parametrize(
    ("tag", "engine", "barred"),
    [
        ("v0.33.0", {}, []),
        ("v0.33.0", {"dtype": "bfloat16"}, ["7.5"]),
        ("v0.33.0", {"extraArgs": ["--dtype=bfloat16"]}, ["7.5"]),
        ("v0.33.0", {"quantization": "fp8"}, []),
        ("v0.13.0", {"extraArgs": ["-q", "fp8"]}, ["7.5"]),
        ("v0.11.0", {"kvCacheDtype": "fp8"}, ["7.5", "8.0", "8.6"]),
        ("v0.33.0", {"quantization": "fp_quant"}, ["7.5", "8.0", "8.6", "8.9", "9.0"]),
    ],
)
def test_the_floors_of_engine_settings_reach_the_verdict_and_the_affinity(tag, engine, barred, mode):
    capabilities = ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"]
    nodes = [samples.node(each, samples.labels(capability=each)) for each in capabilities]
    inputs = spec(image=f"vllm/vllm-openai:{tag}", engine=engine)
    revision = Revision(inputs, mode, ImagePin(env={"amd64": samples.env("12.9.1")}))

    plan = resolved("chat", revision, PolicySpec(), fleet(*nodes))

    refused = {name for group in plan.groups if group.verdict is Verdict.INCOMPATIBLE for name in group.nodes}
    assert refused == set(barred)
    assert [n["metadata"]["name"] for n in nodes if not schedulable(plan.template["spec"], n)] == barred
