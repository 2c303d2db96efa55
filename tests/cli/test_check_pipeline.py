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
