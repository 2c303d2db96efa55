from collections import Counter
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compat.samples import fleet, labels, node
from tests.manifests.samples import DIGEST, IMAGE, in_container, requiring, spec, template
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.names import RESTARTED_AT_ANNOTATION
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.api.rollout import DrainOptions
from vllm_fleet.manifests.drain import with_drain
from vllm_fleet.manifests.guards import check_inputs
from vllm_fleet.manifests.references import required_references
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision

WITH_GPU = {"name": "other", "image": "other", "resources": {"limits": {"nvidia.com/gpu": 1}}}


@pytest.mark.parametrize(
    ("patch", "problem"),
    [
        *[(in_container(image=image), "changes the image") for image in ("other", IMAGE, None)],
        (in_container(**{"$patch": "delete"}), "changes the image"),
        (in_container(**{"$patch": "replace"}), "changes the image"),
        ({"spec": {"containers": [{"$patch": "replace"}, WITH_GPU]}}, "changes the image"),
        (in_container(command=["sh"]), "changes the command"),
        (in_container(args=None), "changes the args"),
        (in_container(ports=None), "changes the port"),
        (in_container(resources=None), "changes the GPUs"),
        (in_container(resources={"limits": {"nvidia.com/mig-1g.10gb": 1}}), "changes the GPUs"),
        ({"spec": {"containers": [WITH_GPU]}}, "GPUs of the container other"),
        ({"spec": {"initContainers": [WITH_GPU]}}, "GPUs of the container other"),
        ({"spec": {"nodeName": "v100"}}, "nodeName"),
        ({"spec": {"topologySpreadConstraints": "zone"}}, "topologySpreadConstraints"),
        ({"spec": {"resourceClaims": [{"name": "gpu"}]}}, "DRA"),
        ({"metadata": {"labels": {"vllmfleet.io/traffic": "serving"}}}, "label"),
        ({"metadata": {"labels": None}}, "label"),
        ({"spec": None}, r"podTemplate\.spec: Field required"),
        ({"$patch": "replace"}, "Field required"),
        ({"spec": requiring({"matchExpresions": []})}, "matchExpresions: unknown field"),
        (
            {"spec": requiring({"matchFields": [{"key": "a", "operator": "In", "value": "b"}]})},
            "unknown field",
        ),
    ],
)
def test_a_pod_template_cannot_get_round_the_verdict(patch, problem):
    with pytest.raises(Refusal, match=problem):
        template(podTemplate=patch)


@pytest.mark.parametrize(
    "affinity", [None, {"$patch": "delete"}, {"$patch": "replace"}, {"nodeAffinity": None}]
)
def test_our_affinity_cannot_be_removed(affinity):
    patched = template(podTemplate={"spec": {"affinity": affinity}})
    assert patched["spec"]["affinity"] == template()["spec"]["affinity"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"image": "Not An Image"}, r"spec\.image"),
        ({"resources": {"limits": {"nvidia.com/gpu": 2}}}, r"spec\.resources"),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": "hf"}}]}, r"spec\.env\[0\]"),
        ({"engine": {"extraArgs": ["--port=1"]}}, r"spec\.engine\.extraArgs"),
    ],
)
def test_a_refusal_names_the_field_at_fault(fields, problem):
    with pytest.raises(Refusal, match=problem):
        template(**fields)


# A valid patch that reaches every part we read. Random JSON alone would rarely get that deep.
CONTAINER = {
    "env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    "envFrom": [{"configMapRef": {"name": "c"}}],
    "ports": [{"containerPort": 9000}],
    "resources": {"limits": {"cpu": 1}},
    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
}
FULL = {
    "metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}},
    "spec": {
        "containers": [{"name": "vllm", **deepcopy(CONTAINER)}],
        "initContainers": [{"name": "init", **deepcopy(CONTAINER)}],
        "volumes": [{"name": "shm", "secret": {"secretName": "s"}}],
        "imagePullSecrets": [{"name": "s"}],
        "nodeSelector": {"kubernetes.io/arch": "amd64"},
        "tolerations": [{"key": "team", "operator": "Exists"}],
        **requiring({"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}),
    },
}
WORDS = st.sampled_from(
    ["", "name", "vllm", "$patch", "delete", "replace", "key", "value", "env", "valueFrom", "value_from"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(0, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


def slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def test_a_pod_template_of_any_shape_is_refused_or_gives_a_pinned_pod():
    seen = Counter()
    nodes = fleet(node("a", labels()), node("b", labels(), taints=[{"key": "team", "effect": "NoSchedule"}]))

    @settings(max_examples=800, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=True), st.lists(JSON, min_size=1, max_size=2))
    def survives(random, values):
        patch = deepcopy(FULL)
        for value in values:
            holder, key = random.choice(list(slots(patch)))
            holder[key] = deepcopy(value)
        inputs = spec(model={"name": "m", "tokenSecretRef": {"name": "hf", "key": "k"}}, podTemplate=patch)
        try:
            check_inputs("chat", inputs)
        except Refusal:
            seen["refused"] += 1
            return
        seen["passed"] += 1
        revision = Revision(inputs, pin=ImagePin(digest=DIGEST))
        pod = with_drain(resolved("chat", revision, PolicySpec(), nodes).template, DrainOptions(), revision)[
            "spec"
        ]
        assert all(reference.name is not None for reference in required_references(pod))
        assert pod["containers"][0]["image"] == f"{IMAGE}@{DIGEST}"

    survives()

    assert min(seen["passed"], seen["refused"]) > 100, seen


def test_the_annotation_that_restart_sets_is_allowed():
    annotations = {RESTARTED_AT_ANNOTATION: "2027-01-01T00:00:00Z"}

    pod = template(podTemplate={"metadata": {"annotations": annotations}})

    assert annotations.items() <= pod["metadata"]["annotations"].items()
