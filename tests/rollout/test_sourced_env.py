"""Variables from `envFrom` and `valueFrom` count for the verdict, as literal ones do."""

import base64

import pytest

from tests.cluster.deployment import Deployment
from tests.manifests.samples import in_container
from vllm_fleet.manifests.pod import literal_env

SWITCH, PATH = "VLLM_ENABLE_CUDA_COMPATIBILITY", "LD_LIBRARY_PATH"
FROM_CONFIG_MAP = {"podTemplate": in_container(envFrom=[{"configMapRef": {"name": "settings"}}])}
FROM_SECRET = {"env": [{"name": PATH, "valueFrom": {"secretKeyRef": {"name": "settings", "key": PATH}}}]}


def store(cluster, data, kind="ConfigMap"):
    if kind == "Secret":
        data = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    metadata = {"name": "settings", "namespace": "default"}
    cluster.api.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data})


def deployed(cluster, **spec):
    """The libraries give error 803 on b1, which the scheduler prefers."""
    cluster.hardware["b"] = {"driver": "590.48.01"}
    cluster.add_nodes({"a1": 1, "b1": 8})
    return Deployment(cluster, replicas=1, **spec).until_phase("Healthy")


def eligible(chat):
    return [pool.name for pool in chat.status.pools if pool.eligible_nodes]


@pytest.mark.parametrize(
    ("kind", "data", "spec"),
    [
        ("ConfigMap", {SWITCH: "1"}, FROM_CONFIG_MAP),
        ("Secret", {PATH: "/hunter2/cuda/compat:/hunter2"}, FROM_SECRET),
    ],
)
def test_libraries_that_a_source_switches_on_keep_the_pod_off_a_newer_driver(cluster, kind, data, spec):
    store(cluster, data, kind)

    chat = deployed(cluster, **spec)

    assert [pod.node for pod in chat.pods()] == ["a1"]
    assert "hunter2" not in str([chat.get(), chat.children("ControllerRevision")])
    cluster.assert_idle()


def test_an_edit_of_the_source_changes_where_new_pods_go_and_restarts_none(cluster):
    store(cluster, {SWITCH: "1"})
    chat = deployed(cluster, **FROM_CONFIG_MAP)
    pods, writes = chat.run().pods(), len(cluster.writes)
    cluster.stop_operator()
    chat.run()
    cluster.start_operator()
    assert (eligible(chat.run(10)), len(cluster.writes)) == (["a"], writes)

    store(cluster, {SWITCH: "0"})

    assert (eligible(chat.run(70)), chat.pods()) == (["a", "b"], pods)


def test_a_literal_variable_wins_over_a_source(cluster):
    store(cluster, {SWITCH: "1"})

    assert eligible(deployed(cluster, env=[{"name": SWITCH, "value": "0"}], **FROM_CONFIG_MAP)) == ["a", "b"]


def test_forward_compat_keeps_a_library_path_from_a_source(cluster):
    store(cluster, {PATH: "/mine"})
    cluster.hardware["a"] = {"driver": "570.86.15"}
    cluster.add_nodes({"a1": 1})
    cluster.registry.push(image := "vllm/vllm-openai:v0.32.0")
    cluster.oldest_drivers |= dict.fromkeys(cluster.oldest_drivers, 0)
    policy = {"allow": ["ForwardCompat"]}

    chat = Deployment(cluster, image=image, replicas=1, compatibility=policy, **FROM_CONFIG_MAP).until_phase(
        "Healthy"
    )

    [container] = chat.children("Pod")[0]["spec"]["containers"]
    assert literal_env(container)[PATH] == f"/usr/local/cuda/compat:$({PATH})"


@pytest.mark.parametrize("source", [{"secretRef": "settings"}, {"configMapRef": {}}, {"prefix": {}}])
def test_a_malformed_source_stops_no_reconcile(cluster, source):
    cluster.add_nodes({"a1": 1})

    assert Deployment(cluster, podTemplate=in_container(envFrom=[source])).run().status.phase
