import pytest

from e2e.framework import proxy
from e2e.framework.load import http_status
from e2e.framework.lossless import lossless
from e2e.framework.rollouts import through_gateway
from e2e.lab import wait_for


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields", [{}, {"lifecycle": {"postStart": {"sleep": {"seconds": 1}}}}], ids=["native", "beside"]
)
def test_every_request_passes_a_proxy_and_none_is_lost_when_its_pod_stops(lab, chat, image, fields):
    lab.add_node("first", "h100")
    chat.apply(
        image.reference,
        replicas=2,
        drain={"propagation": "2s", "timeout": "10m"},
        podTemplate={"spec": {"containers": [proxy.sidecar(image.reference) | fields]}},
        traffic=through_gateway(lab) | {"service": {"targetPort": proxy.PORT_NAME}},
    ).wait_phase("Healthy")
    for url in (chat.url, lab.start_gateway().url):
        assert chat.ask(url=url, api_key=proxy.KEY)
        assert http_status(f"{url}/v1/models") == 401
    for pod in chat.children("Pod"):
        direct = f"http://{pod['status']['podIP']}:8000"
        assert [http_status(direct + path) for path in ("/v1/models", "/metrics")] == [403, 200]

    key = {"Authorization": f"Bearer {proxy.KEY}"}
    with lossless(chat.url, "scale-down behind a proxy", propagation=2, headers=key):
        chat.edit(replicas=1)
        wait_for("a pod to go", lambda: len(chat.children("Pod")) == 1, 60)
