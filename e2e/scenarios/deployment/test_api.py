"""The CRDs on a real API server. Every write is a dry run, so no operator acts on it."""

import json
from contextlib import suppress

import pytest

from e2e.lab import ApiError, wait_for
from tests.manifests.samples import in_container, spec
from vllm_fleet.api.deployment import VLLMDeployment
from vllm_fleet.api.policy import CompatibilityPolicy
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.pod import default_template
from vllm_fleet.manifests.revision import Revision

MINIMAL = {"image": "vllm/vllm-openai:v0.33.0", "model": {"name": "org/model"}}


@pytest.fixture(scope="module")
def dry_run(lab, installation):
    def create(fields, name="chat", kind="VLLMDeployment"):
        body = {
            "apiVersion": "vllmfleet.io/v1alpha1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": fields,
        }
        path = lab.api.path(kind, None, "default")
        return lab.api.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", body)

    return create


def with_value(path, value, base=MINIMAL):
    key, _, rest = path.partition(".")
    return base | {key: with_value(rest, value, base.get(key, {})) if rest else value}


def test_kubectl_explain_describes_fields(lab, dry_run):
    def explanation():
        return lab.kubectl("explain", "vllm.spec.gpus", check=False).stdout

    assert "GPUs for each pod" in wait_for("the published schema", explanation)


def test_only_replicas_is_defaulted(dry_run):
    empty = {key: {} for key in ("gpus", "engine", "resources", "placement", "compatibility", "disruption")}
    fields = MINIMAL | empty | {"traffic": {"service": {}}}
    assert dry_run(fields)["spec"] == fields | {"replicas": 1}


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("image", ""),
        ("model", None),
        ("model.name", None),
        ("model.name", "--config=x"),
        ("model.name", "two\nlines"),
        ("model.cache", {}),
        ("model.cache", {"hostPath": "/models", "persistentVolumeClaim": "models"}),
        ("model.cache.hostPath", "relative"),
        ("replicas", -1),
        ("gpus.count", 0),
        ("gpus.resourceName", "cpu"),
        ("gpus.cuont", 1),
        *[("startupTimeout", duration) for duration in ("soon", "30", "1d", "0s", 30)],
        *[("sharedMemory", size) for size in ("16GB", -1, True, {}, {"a": 1}, [], [1])],
        ("resources.limits.memory", "lots"),
        ("engine.tensorParallelSize", 2),
        ("engine.gpuMemoryUtilization", 0),
        ("engine.dtype", "fp16"),
        ("engine.extraArgs", [None]),
        ("env", [{"name": "A", "value": "1", "valueFrom": {}}]),
        ("traffic.service.name", "1.chat"),
        ("disruption.maxUnavailable", "150%"),
        ("compatibility.allow", ["Incompatible"]),
        ("compatibility.imageFacts.cuda", 13.0),
        ("rollout.progressDeadline", "1d"),
        ("rollout.keepPrevious", "-5m"),
        ("rollout.thresholds.maxTTFTp95", "fast"),
        ("drain.propagation", "15"),
        ("drain.timeout", 600),
    ],
)
def test_a_wrong_spec_is_refused_with_the_fields_name(dry_run, path, value):
    with pytest.raises(ApiError) as refusal:
        dry_run(with_value(path, value))
    assert f"spec.{path}" in str(refusal.value)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"weight": 101}, "less than or equal to 100"),
        ({"weight": -1}, "greater than or equal to 0"),
        ({"weight": 10, "pause": {}}, "exactly one of"),
        ({"verify": {}, "analyze": {}}, "exactly one of"),
        ({}, "exactly one of"),
        ({"pause": None}, "exactly one of"),
        ({"pause": {"duration": "1d"}}, "must be a duration"),
        ({"analyze": {"duration": "10"}}, "must be a duration"),
        ({"analyze": {"warmup": "soon"}}, "must be a duration"),
        ({"verify": {"timeout": ""}}, "must be a duration"),
    ],
)
def test_a_wrong_step_is_refused_with_its_position(dry_run, step, cause):
    with pytest.raises(ApiError, match=rf"spec\.rollout\.steps\[1\].*{cause}"):
        dry_run(with_value("rollout.steps", [{"verify": {}}, step]))


def test_the_longest_rollout_is_within_the_cost_limit_of_the_rules(dry_run):
    steps = [
        {"verify": {"timeout": "1m", "outputs": {"promptsConfigMapRef": {"name": "prompts", "key": "all"}}}},
        {"weight": 0},
        {"analyze": {"duration": "72h", "warmup": "1m30s"}},
        {"pause": {"duration": "1h"}},
        {"weight": 100},
    ] * 10
    assert dry_run(with_value("rollout.steps", steps))["spec"]["rollout"]["steps"] == steps


@pytest.mark.parametrize("name", ["1chat", "chat.v2", "c" * 64])
def test_a_name_that_no_service_can_have_is_refused(dry_run, name):
    with pytest.raises(ApiError, match=r"metadata\.name must be a valid Service name"):
        dry_run(MINIMAL, name)


def test_a_cluster_has_one_policy(dry_run):
    with pytest.raises(ApiError, match=r"metadata\.name must be default"):
        dry_run({}, "second", "CompatibilityPolicy")


AWKWARD = [
    *(None, True, 0, 1, 0.5, 1.0, 2**53, 1e30, [], [None], ["a"], ["9.0a"], [{}], {}, {"a": None}),
    *(
        "",
        "a",
        "1",
        "1\n",
        "1e3",
        "50%",
        "1.5h",
        "13.0",
        "a/b",
        "/a",
        "\u00a0a",
        "a\u2003",
        "a\x85",
        "\u0661",
    ),
    "\U0001f680" * 512,
]
DEPLOYMENT_FIELDS = """
    image model.name model.revision model.cache.hostPath replicas gpus.count gpus.resourceName sharedMemory
    resources.limits resources.limits.cpu env startupTimeout engine.maxModelLen engine.gpuMemoryUtilization
    engine.extraArgs placement.pools podTemplate compatibility.imageFacts.cuda disruption.maxUnavailable
    compatibility.imageFacts.architectures traffic.service.annotations
"""
POLICY_FIELDS = "poolLabel images registries.allow registries.mirrors registries.mirrors.host"


@pytest.mark.parametrize(
    ("model", "name", "base", "path"),
    [(VLLMDeployment, "chat", MINIMAL, path) for path in DEPLOYMENT_FIELDS.split()]
    + [(CompatibilityPolicy, "default", {}, path) for path in POLICY_FIELDS.split()],
)
def test_the_models_parse_whatever_the_api_server_accepts(dry_run, model, name, base, path):
    accepted = []
    for value in AWKWARD:
        with suppress(ApiError):
            accepted.append(dry_run(with_value(path, value, base), name, model.__name__))
    assert [model.model_validate(stored) for stored in accepted]


def unordered(value):
    """Kubernetes puts a patch's new items first. We put them last, so that they can use our variables."""
    if isinstance(value, dict):
        return {key: unordered(item) for key, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return sorted(map(unordered, value), key=lambda item: json.dumps(item, sort_keys=True))
    return value


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"team": "ml", "app.kubernetes.io/name": None}}},
        {"spec": {"containers": [{"name": "proxy", "image": "proxy"}], "enableServiceLinks": None}},
        {"spec": {"volumes": [{"name": "shm", "emptyDir": {"sizeLimit": "1Gi"}}]}},
        {"spec": {"volumes": [{"name": "shm", "$patch": "delete"}, {"name": "tmp", "emptyDir": {}}]}},
        {"spec": {"topologySpreadConstraints": [{"topologyKey": "kubernetes.io/hostname", "maxSkew": 2}]}},
        in_container(
            env=[{"name": "A", "value": "1"}, {"name": "VLLM_ENGINE_READY_TIMEOUT_S", "value": "9"}]
        ),
        in_container(env=[{"$patch": "replace"}, {"name": "A", "value": "1"}], args=["other"]),
        in_container(ports=[{"containerPort": 9000}], volumeMounts=[{"mountPath": "/tmp", "name": "shm"}]),
        in_container(livenessProbe=None, readinessProbe={"periodSeconds": 1}),
        in_container(startupProbe={"$patch": "replace", "tcpSocket": {"port": 8000}}),
    ],
)
def test_our_merge_agrees_with_kubectl(lab, patch):
    base = default_template("chat", Revision(spec()))
    holder = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "chat"}, "template": base}
    arguments = ("patch", "--local", "-f", "-", "-o", "json", "-p", json.dumps({"template": patch}))
    theirs = json.loads(lab.kubectl(*arguments, input=json.dumps(holder)).stdout)["template"]
    assert unordered(merge(base, patch)) == unordered(theirs)
