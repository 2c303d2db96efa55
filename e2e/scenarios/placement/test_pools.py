from e2e.lab import wait_for


def describe_by_slice(lab, node, driver):
    attributes = {"productName": {"string": "NVIDIA H100 80GB HBM3"}, "driverVersion": {"version": driver}}
    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0", "attributes": attributes}],
    }
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
    lab.api.create(kind | {"metadata": {"name": node}, "spec": spec})


def test_a_pool_at_zero_gets_a_pending_pod_that_only_the_declared_node_takes(lab, chat, image, policy):
    policy(pools=[{"name": "spot", "product": "H100", "driver": "580.65.06", "autoscaled": True}])
    chat.apply(image.reference)
    [first] = wait_for("a pending pod", chat.pods)

    describe_by_slice(lab, "stray", "535.230.2")
    lab.add_node(
        "stray",
        "spot",
        driver="535.230.02",
        spelling="none",
        taints=[{"key": "booting", "effect": "NoSchedule"}],
    )
    chat.wait_status(
        "to report the node", lambda status: "PoolDeclarationContradicted" in str(status["pools"])
    )
    wait_for("a pod that avoids it", lambda: first["metadata"]["uid"] not in str(chat.pods()))
    lab.kubectl("taint", "node", "stray", "booting-")
    lab.add_node("declared", "spot", spelling="none", gpus=1)

    status = chat.wait_phase("Healthy")

    assert [pod["spec"]["nodeName"] for pod in chat.pods()] == ["declared"]
    assert status["stable"]["enforcement"] == "PoolLabel"
    wait_for("an Event", lambda: any(e["reason"] == "PoolDeclarationContradicted" for e in chat.events()))
    lab.api.delete("ResourceSlice", "stray")
