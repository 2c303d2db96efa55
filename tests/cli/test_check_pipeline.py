import pytest
import yaml

from tests.cli.samples import CONFIG, NODES, chat, config, container, plain, policy

OFFLINE = ("--nodes", NODES, "-o", "json")
POD = {"spec": {"containers": [container()]}}
ON_V100 = {"nodeSelector": {"karpenter.sh/nodepool": "v100-r580"}}


@pytest.fixture
def check(cli, save):
    def run(*manifests, image=CONFIG, flags=()):
        return cli("check", "-f", save(*manifests), "--image-config", image, *OFFLINE, *flags)

    return run


def custom(kind, name="it", **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def eligible(workload):
    return [node["name"] for node in workload["nodes"] if node["eligible"]]


def test_subfolders_are_read_or_said_to_be_skipped(cli, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "chat.yaml").write_text(yaml.dump(chat()))
    (tmp_path / "off.yaml").write_text("# kind: Job\n")
    (tmp_path / "deep/big.yml").write_text(yaml.dump(chat("big", gpus={"count": 16})))
    line = ("check", "-f", tmp_path, "--image-config", CONFIG, *OFFLINE)
    shallow, deep = cli(*line), cli(*line, "-R")
    assert (shallow.code, deep.code, deep.err) == (0, 1, "")
    assert "skipped the subfolders" in shallow.err


def test_what_helm_prints_is_read(cli):
    items = yaml.dump({"kind": "List", "items": [plain(container())]})
    text = (
        f"Pulled: example/chart:1\nDigest: sha256:0\n---\n# Source: off.yaml\n---\n# Source: a\n{items}---\n"
    )
    line = ("check", "-f", "-", "--image-config", CONFIG, *OFFLINE)
    assert [*map(eligible, cli(*line, stdin=text.encode()).json["workloads"])] == [["h100-new"]]
    assert "empty" in cli(*line).failure


@pytest.mark.parametrize(
    ("manifest", "path"),
    [
        (custom("ServingRuntime", **POD["spec"]), "spec"),
        (custom("InferenceService", predictor=POD["spec"]), "spec.predictor"),
        (custom("InferenceService", predictor={"model": container()}), "spec.predictor.model"),
        (
            custom("RayCluster", workerGroupSpecs=[{"template": POD}]),
            "spec.workerGroupSpecs[0].template.spec",
        ),
        (
            custom("LeaderWorkerSet", leaderWorkerTemplate={"workerTemplate": POD}),
            "spec.leaderWorkerTemplate.workerTemplate.spec",
        ),
    ],
)
def test_pods_are_found_in_any_kind(check, manifest, path):
    [workload] = check(manifest).json["workloads"]
    assert (workload["path"], eligible(workload)) == (path, ["h100-new"])


def test_each_pod_of_a_job_needs_a_node(check):
    stuck = {"spec": {"containers": [container()], **ON_V100}}
    replicas = {"Master": {"template": POD}, "Worker": {"template": stuck}}
    result = check(custom("PyTorchJob", pytorchReplicaSpecs=replicas))
    assert (result.code, [*map(eligible, result.json["workloads"])]) == (1, [["h100-new"], []])


def test_a_kserve_model_gets_the_image_of_its_runtime(check):
    model = {"runtime": "vllm", "resources": container()["resources"]}
    service = custom("InferenceService", predictor={"model": model, **ON_V100})
    runtime = custom("ServingRuntime", "vllm", containers=[container(gpus=0) | {"name": "kserve-container"}])
    assert "its image is not in the manifests" in check(service).err
    assert check(service, runtime).code == 1


def serving_runtime(name, image, gpus=0, **spec):
    containers = [container(image, gpus) | {"name": "kserve-container"}]
    return custom("ClusterServingRuntime", name, containers=containers, **spec)


@pytest.mark.parametrize(
    ("runtime", "version", "model", "judged"),
    [
        ("own", ":v1", {}, ":v1"),
        ("own", ":v1", {"runtimeVersion": "v2"}, ":v2"),
        ("kserve-huggingfaceserver", ":v1", {}, ":v1-gpu"),
        ("kserve-huggingfaceserver", ":v1-gpu", {}, ":v1-gpu"),
        ("kserve-huggingfaceserver", ":v1", {"runtimeVersion": "v2"}, ":v2"),
        ("kserve-huggingfaceserver", f"@sha256:{'0' * 64}", {"runtimeVersion": "v2"}, f"@sha256:{'0' * 64}"),
    ],
)
def test_a_kserve_model_gets_the_tag_that_kserve_would_give_it(check, runtime, version, model, judged):
    model = {"runtime": runtime, "resources": container()["resources"], **model}
    service = custom("InferenceService", predictor={"model": model})
    [workload] = check(service, serving_runtime(runtime, f"registry.invalid/a{version}")).json["workloads"]
    assert workload["image"]["reference"] == f"registry.invalid/a{judged}"


def test_a_kserve_model_gets_the_gpus_of_its_runtime(check):
    service = custom("InferenceService", predictor={"model": {"runtime": "own"}, **ON_V100})
    assert check(service, serving_runtime("own", "registry.invalid/a:v1", gpus=1)).code == 1


def test_what_was_skipped_is_not_said_to_be_absent(check):
    result = check(custom("InferenceService", predictor={"model": {"resources": container()["resources"]}}))
    assert (result.code, "nothing to judge" in result.err, "hold no" in result.err) == (0, True, False)


def test_an_odd_custom_kind_fails_no_pipeline(check):
    result = check(custom("HelmRelease", values={"app": container(), "serviceAccountName": {"create": True}}))
    assert (result.code, "skipped spec.values.app" in result.err) == (0, True)


@pytest.mark.parametrize("kind", ["DEPLOYMENT", "deployment", "Statefulset"])
def test_a_misspelt_kind_is_an_error(check, kind):
    manifest = plain(container(), kind=kind)
    assert "the kind is spelt" in check(manifest | {"apiVersion": "apps/v1"}).failure
    assert check(manifest | {"apiVersion": "example.com/v1"}).code == 0


@pytest.mark.parametrize(
    ("manifests", "code", "outcome", "nodes"),
    [
        ([plain(container())], 0, "Narrowed", ["h100-new"]),
        ([plain(container(), **ON_V100)], 1, "Narrowed", []),
        ([plain(container(), **ON_V100), policy(gate={"whenNoneFit": "Deny"})], 1, "Denied", []),
        ([plain(container(), nodeName="h100-old")], 1, "Denied", []),
        ([plain(container(), nodeSelector={"pool": "to-come"})], 0, "Narrowed", []),
        ([plain(container(), kind="DaemonSet", **ON_V100)], 0, "Allowed", ["v100"]),
    ],
)
def test_gate_fails_only_what_the_gate_would_stop(check, manifests, code, outcome, nodes):
    result = check(*manifests, flags=["--gate"])
    [workload] = result.json["workloads"]
    assert (result.code, workload["gate"]["outcome"], eligible(workload)) == (code, outcome, nodes)


def test_gate_allows_a_minor_version_that_the_default_refuses(check, save):
    newer, manifest = save(config("13.1")), plain(container())
    assert [check(manifest, image=newer, flags=flags).code for flags in ([], ["--gate"])] == [1, 0]


@pytest.mark.parametrize(("unknown", "code"), [("Allow", 0), ("Deny", 1)])
def test_gate_leaves_an_unreadable_image_to_the_policy(cli, save, closed_port, unknown, code):
    path = save(plain(container(f"{closed_port}/app")), policy(gate={"unknown": unknown}))
    assert cli("check", "-f", path, "--gate", "--nodes", NODES).code == code


@pytest.mark.parametrize(
    ("namespace", "listing", "outcome"),
    [
        ("ops", None, "Allowed"),
        ("ml", None, "Narrowed"),
        ("ops", 403, "Narrowed"),
        ("kube-system", 403, "Allowed"),
    ],
)
async def test_gate_spares_the_namespaces_that_the_webhook_does(
    api, cli_beside_servers, save, namespace, listing, outcome
):
    def hook(name, *excluded):
        expression = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": excluded}
        return {"webhooks": [{"name": name, "namespaceSelector": {"matchExpressions": [expression]}}]}

    hooks = [hook("pods.vllmfleet.io", "kube-system", "ops"), hook("pods.example.com", "ml")]
    api["/mutatingwebhookconfigurations"] = listing or {"items": hooks}
    manifest = plain(container())
    manifest["metadata"]["namespace"] = namespace

    line = ("check", "-f", save(manifest), "--gate", "--image-config", CONFIG, "-o", "json")
    result = await cli_beside_servers(*line)

    assert result.json["workloads"][0]["gate"]["outcome"] == outcome
    assert ("may not list mutatingwebhookconfigurations" in result.err) == bool(listing)
