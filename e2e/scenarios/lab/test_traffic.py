import contextlib
import http.client
import urllib.request
from collections import Counter
from urllib.parse import urlsplit

import pytest

from e2e.lab import wait_for
from e2e.lab.services import uses_kube_proxy
from e2e.lab.testing import Pods


def who_answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2) as reply:
            return reply.read().decode()
    except (OSError, http.client.HTTPException):
        return None


@pytest.mark.parametrize("proxy", ["kube-proxy", "traefik"])
def test_a_service_follows_its_endpoints_but_open_connections_stay(lab, namespace, proxy, monkeypatch):
    if proxy == "kube-proxy" and not uses_kube_proxy():
        pytest.skip("kube-proxy needs nft, and LAB_SERVICES not set to traefik")
    monkeypatch.setenv("LAB_SERVICES", proxy)
    pods = Pods(lab, namespace)
    pods.serve("blue")
    pods.serve("green")
    url = lab.service_url(namespace, "blue")
    assert url.startswith("http://127.0.0.1" if proxy == "traefik" else "http://10.96.")
    wait_for("blue to answer", lambda: who_answers(url) == "blue")

    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as kept_alive:
        kept_alive.request("GET", "/")
        assert kept_alive.getresponse().read() == b"blue"
        lab.api.patch("Service", "blue", namespace, {"spec": {"selector": {"app": "green"}}})
        wait_for("green to answer", lambda: who_answers(url) == "green")

        kept_alive.request("GET", "/")
        assert kept_alive.getresponse().read() == b"blue"


def test_the_gateway_accepts_a_route_and_splits_exactly(lab, namespace):
    pods = Pods(lab, namespace)
    pods.serve("blue")
    pods.serve("green")
    gateway = lab.start_gateway()
    parent = {
        "group": "gateway.networking.k8s.io",
        "kind": "Gateway",
        "name": gateway.name,
        "namespace": gateway.namespace,
    }
    backends = [
        {"group": "", "kind": "Service", "name": name, "port": 8000, "weight": weight}
        for name, weight in {"blue": 90, "green": 10}.items()
    ]
    rule = {"matches": [{"path": {"type": "PathPrefix", "value": "/v1"}}], "backendRefs": backends}
    lab.api.apply(
        {
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "HTTPRoute",
            "metadata": {"name": "split", "namespace": namespace},
            "spec": {"parentRefs": [parent], "rules": [rule]},
        }
    )

    def true_conditions():
        parents = lab.api.get("HTTPRoute", "split", namespace).get("status", {}).get("parents", [])
        return {c["type"] for entry in parents for c in entry["conditions"] if c["status"] == "True"}

    def split():
        return Counter(who_answers(f"{gateway.url}/v1") for _ in range(100))

    wait_for("the route to be accepted", lambda: true_conditions() >= {"Accepted", "ResolvedRefs"})
    wait_for("both pods to get traffic", lambda: split().keys() == {"blue", "green"})
    assert split() == {"blue": 90, "green": 10}
    assert who_answers(f"{gateway.url}/metrics") is None
