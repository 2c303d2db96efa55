"""The model and its settings are judged before a GPU is spent, and never afterwards."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e.framework.deployment import Deployment
from e2e.framework.installation import HUB_PORT
from e2e.lab import wait_for

COMMIT = "c0" * 20


@pytest.fixture
def hub(lab):
    """The config.json of the model on the hub that the operator asks."""
    config = {"model_type": "qwen2", "num_attention_heads": 28, "num_key_value_heads": 4}
    listing = {"sha": COMMIT, "siblings": [{"rfilename": "model.safetensors", "size": 15 * 10**9}]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            config["requests"] = config.get("requests", 0) + 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(listing if self.path.startswith("/api/") else config).encode())

    with ThreadingHTTPServer(("127.0.0.1", HUB_PORT), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield config
        server.shutdown()


def test_the_hub_may_stop_a_start_but_not_what_has_started(lab, operator, chat, image, hub):
    lab.add_node("eight", "h100", gpus=8)
    # A name of its own, since the operator remembers the hub's answer for a while.
    model = {"name": f"{chat.namespace}/model"}
    chat.apply(image.reference, model=model, gpus={"count": 8})

    blocked = chat.wait_phase("Blocked", "TensorParallelIndivisible")
    assert "These sizes work: 1, 2, 4, 28." in blocked["findings"][0]["message"]
    version = chat.get()["metadata"]["resourceVersion"]
    asked = hub["requests"]
    operator.restart()
    wait_for("the hub to be asked again", lambda: hub["requests"] >= 2 * asked)
    Deployment(lab, chat.namespace, "marker").apply("not an image").wait_phase("Blocked")
    assert chat.get()["metadata"]["resourceVersion"] == version
    assert chat.children("Pod") == []

    chat.edit(gpus={"count": 4}, env=[{"name": "VLLM_USE_V1", "value": "1"}])
    healthy = chat.wait_phase("Healthy")
    assert [finding["code"] for finding in healthy["findings"]] == ["VariableRemoved"]
    assert COMMIT in chat.pods()[0]["spec"]["containers"][0]["args"]

    hub["num_attention_heads"] = 27
    processes = chat.processes()
    operator.restart()
    chat.edit(disruption={"maxUnavailable": 2})
    after = chat.wait_phase("Healthy")
    assert (after["findings"], after["stable"]) == (healthy["findings"], healthy["stable"])
    assert chat.processes() == processes
