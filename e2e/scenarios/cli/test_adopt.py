import json
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.framework import plain
from e2e.framework.deployment import MODEL, QUICK_DRAIN, Deployment, is_ready
from e2e.framework.lossless import lossless
from e2e.lab import wait_for

OLD_PORT = 8080
OUR_SELECTOR = {"vllmfleet.io/deployment": plain.NAME, "vllmfleet.io/traffic": "serving"}


@pytest.fixture
def new(lab, namespace, operator):
    return Deployment(lab, namespace, plain.NAME)


def create_old(lab, namespace, image):
    """Two pods that a shell starts on another port, behind port 80. Returns the Service."""
    deployment, service = plain.deployment(namespace, image.reference, 2), plain.service(namespace)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    container |= {
        "command": ["/bin/sh", "-c"],
        "args": [f"exec vllm serve $MODEL --port={OLD_PORT} --max_model_len 4096"],
        "env": [{"name": "MODEL", "value": MODEL}],
    }
    container["readinessProbe"]["httpGet"]["port"] = OLD_PORT
    service["spec"] |= {"type": "NodePort", "ports": [{"name": "web", "port": 80, "targetPort": OLD_PORT}]}
    lab.api.create(deployment)
    return lab.api.create(service)


def old_pods(new):
    return new.lab.api.list("Pod", new.namespace, plain.SELECTOR)


def the_service(new):
    return new.lab.api.get("Service", plain.NAME, new.namespace)


def adopt(new):
    manifest = json.loads(new.cli("adopt", "-o", "json").stdout)
    manifest["spec"]["drain"] = QUICK_DRAIN
    new.lab.kubectl("apply", "-f", "-", input=json.dumps(manifest))


def total(pods, metric):
    def samples(pod):
        with urlopen(f"http://{pod['status']['podIP']}:{OLD_PORT}/metrics", timeout=10) as reply:
            return [s for f in text_string_to_metric_families(reply.read().decode()) for s in f.samples]

    return sum(sample.value for pod in pods for sample in samples(pod) if sample.name == metric)


def test_a_service_is_adopted_when_all_pods_are_ready_and_can_be_given_back(lab, new, image):
    lab.add_node("first", "h100", gpus=1)
    before = create_old(lab, new.namespace, image)
    lab.api.patch("Deployment", plain.NAME, new.namespace, {"spec": {"replicas": 0}})
    adopt(new)
    new.edit(replicas=2)
    new.wait_status("to have one pod of two", lambda s: (s["readyReplicas"], s["phase"]) == (1, "Blocked"))
    assert the_service(new) == before

    new.edit(replicas=1)
    new.wait_phase("Healthy")
    ports = [before["spec"]["ports"][0] | {"targetPort": "http"}]
    adopted = before["spec"] | {"selector": OUR_SELECTOR, "ports": ports}
    assert the_service(new)["spec"] == adopted
    assert "ownerReferences" not in the_service(new)["metadata"]
    assert new.ask(url=lab.service_url(new.namespace, plain.NAME, 80))

    lab.api.patch("Service", plain.NAME, new.namespace, {"spec": before["spec"]})  # As a Helm upgrade does.
    wait_for("the repair", lambda: the_service(new)["spec"] == adopted)

    new.edit(traffic={"service": {"adopt": False}})
    new.wait_phase("Blocked", "ServiceConflict")
    way_back = the_service(new)["metadata"]["annotations"]["vllmfleet.io/way-back"]
    lab.kubectl("patch", "service", plain.NAME, "-n", new.namespace, "--type=json", "-p", way_back)
    assert the_service(new)["spec"] == before["spec"]
    assert not new.children("Service")


def test_a_pod_with_the_servers_defaults_filled_in_is_accepted_again(lab, new, image):
    lab.add_node("first", "h100")
    mount = {"name": "data", "mountPath": "/data"}
    helper = {"image": image.reference, "volumeMounts": [mount], "resources": {"requests": {"cpu": 0.5}}}
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    old = plain.deployment(
        *(new.namespace, image.reference, 0),
        pre_stop=5,
        nodeName="first",
        volumes=[{"name": "data", "emptyDir": {}}],
        initContainers=[helper | {"name": "fetch"}],
        topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": plain.LABELS}}],
    )
    old["spec"]["template"]["spec"]["containers"].append(helper | {"name": "sidecar"})
    before = lab.api.create(old)["spec"]["template"]["spec"]

    adopt(new)

    new.wait_phase("Healthy")
    after = new.children("ReplicaSet")[0]["spec"]["template"]["spec"]
    sidecar = before["containers"][1] | {"restartPolicy": "Always"}
    assert after["initContainers"] == [*before["initContainers"], sidecar]
    assert "automountServiceAccountToken" not in after


def test_a_service_that_another_controller_owns_is_never_adopted(lab, new, image):
    owner = lab.api.create(plain.deployment(new.namespace, image.reference, 0))
    service = plain.service(new.namespace)
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": plain.NAME, "controller": True}
    service["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    theirs = lab.api.create(service)

    new.apply(image.reference, traffic={"service": {"adopt": True}})

    new.wait_phase("Blocked", "ServiceNotAdoptable")
    assert the_service(new) == theirs


@pytest.mark.slow
def test_no_request_is_lost_to_an_adoption(lab, new, image):
    lab.add_node("first", "h100")
    before = create_old(lab, new.namespace, image)
    wait_for("the old pods", lambda: sum(map(is_ready, old_pods(new))) == 2, 90)
    url, old = lab.service_url(new.namespace, plain.NAME, 80), old_pods(new)
    assert new.ask(url=url)

    with ExitStack() as first_clients:
        first_clients.enter_context(lossless(url, "the switch", propagation=1))
        adopt(new)
        new.wait_phase("Healthy")
        # Kept-alive connections stay with the old pods, until their clients are restarted.
        served = total(old, "vllm:request_success_total")
        wait_for("pooled requests", lambda: total(old, "vllm:request_success_total") > served + 200, 90)

        with lossless(url, "the old pods' end", propagation=1):
            first_clients.close()
            wait_for("the old pods to idle", lambda: total(old, "vllm:num_requests_running") == 0)
            lab.api.delete("Deployment", plain.NAME, new.namespace)
            wait_for("the old pods to go", lambda: not old_pods(new), 60)

    lab.kubectl("delete", "vllm", plain.NAME, "-n", new.namespace, "--cascade=foreground")
    assert the_service(new)["spec"]["clusterIP"] == before["spec"]["clusterIP"]
