"""A deployment's backup, which comes back as Velero restores it: no status, new UIDs, no owner references."""

from tests.cluster.objects import DEPLOYMENT, label, name_of

_KINDS = ("ReplicaSet", "ControllerRevision", "HTTPRoute", "PodDisruptionBudget", "Service")
_KEPT = ("name", "namespace", "labels", "annotations")


def back_up(api, deployment):
    """The deployment comes last."""
    found = (each for kind in _KINDS for each in api.list(kind, deployment["metadata"]["namespace"]))
    return [
        {key: value for key, value in each.items() if key != "status"}
        | {"metadata": {key: value for key, value in each["metadata"].items() if key in _KEPT}}
        for each in (*(each for each in found if label(each, DEPLOYMENT) == name_of(deployment)), deployment)
    ]


def lose(stage, deployment):
    """With its children and its pods."""
    api, name, namespace = stage.api, name_of(deployment), deployment["metadata"]["namespace"]

    def pods():
        return [pod for pod in api.list("Pod", namespace) if label(pod, DEPLOYMENT) == name]

    for each in reversed(back_up(api, deployment)):  # The last restore may have left some without an owner.
        api.delete(each["kind"], name_of(each), namespace)
    stage.run(1)
    stage.wait_for("the pods to go", lambda: not pods())


def orphan(api, backup):
    """As `kubectl delete --cascade=orphan` does."""
    for each in backup:
        address = each["kind"], name_of(each), each["metadata"]["namespace"]
        api.patch(*address, {"metadata": {"ownerReferences": None}})
    api.delete(*address)


def restore(api, backup):
    """What is still there is left as it is."""
    for each in backup:
        if not api.get(each["kind"], name_of(each), each["metadata"]["namespace"]):
            api.apply(each)
