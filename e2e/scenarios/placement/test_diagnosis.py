import json

from e2e.lab.hardware import discovery_labels, find_card


def test_a_node_whose_labels_lie_is_diagnosed_and_avoided_until_retry(lab, chat, image):
    lies = discovery_labels(find_card("H100"), "580.95.05", 8, "both")
    lab.add_node("liar", "mislabelled", driver="575.57.08", labels=lies)

    chat.apply(image.reference)
    status = chat.wait_status("to blame the node", lambda s: s.get("learned") and s["phase"] == "Blocked")

    assert all(part in status["message"] for part in ("DriverTooOld", "found version 12090", "driver 580"))
    assert "Learned from a crash" in lab.run("vllm-fleet", "check", image.reference).stdout

    lab.add_node("honest", "h100-r580")
    status = chat.wait_phase("Healthy")
    (pod,), processes = chat.pods(), chat.processes()

    assert pod["spec"]["nodeName"] == "honest"
    assert {pool["name"]: pool["verdict"] for pool in status["pools"]} == {
        "h100-r580": "Native",
        "mislabelled": "Incompatible",
    }
    chat.cli("retry")
    assert "learned" not in chat.status
    assert chat.processes() == processes


def test_diagnose_reads_a_crashed_pods_log(lab, chat, image):
    lab.add_node("gpu")
    chat.apply(image.reference, env=[{"name": "LAB_FAULT", "value": "crash"}]).wait_phase("Degraded")
    pod = chat.pods()[0]["metadata"]["name"]

    result = lab.run("vllm-fleet", "diagnose", pod, "-n", chat.namespace, "-o", "json", check=False)

    assert (result.returncode, json.loads(result.stdout)["cause"]) == (1, "TorchABIMismatch")
    assert "cannot read" not in result.stderr
