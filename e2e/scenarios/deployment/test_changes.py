from e2e.lab import wait_for


def test_a_changed_driver_a_moved_tag_and_an_expired_pin_are_reported_and_restart_nothing(
    lab, operator, chat, image
):
    lab.add_node("node", "h100", spelling="current")
    pin = {"owner": "ml-platform", "until": "2999-01-01", "reason": "V100 pool"}
    chat.apply(image.reference, pin=pin).wait_phase("Healthy")
    wait_for("the pod's driver", lambda: "vllmfleet.io/driver" in chat.pods()[0]["metadata"]["annotations"])
    processes, kinds = chat.processes(), ("DriverChanged", "TagMoved", "PinExpired")
    assert [chat.condition(kind) for kind in kinds] == [{}] * 3

    operator.stop()
    older = {"nvidia.com/cuda.driver-version.major": "575", "nvidia.com/cuda.runtime-version.major": "12"}
    lab.api.patch("Node", "node", None, {"metadata": {"labels": older}})
    moved = lab.registry.push(image.reference.partition("/")[2], cuda="13.2.1")
    chat.edit(pin={"until": "2020-01-01"})
    operator.start()

    wait_for("an Event for each", lambda: set(kinds) <= {event["reason"] for event in chat.events()})
    assert "from 580.65.06 to 575.65.06" in chat.condition("DriverChanged")["message"]
    assert moved.digest in chat.condition("TagMoved")["message"]
    assert "ml-platform" in chat.condition("PinExpired")["message"]
    assert chat.wait_phase("Healthy")["stable"]["digest"] == image.digest
    assert chat.processes() == processes

    chat.edit(pin=None)
    wait_for("the pin's condition to clear", lambda: chat.condition("PinExpired")["status"] == "False")
