"""A CUDAMigration as the operator leaves it, and an API server that holds it."""

from copy import deepcopy

from tests.cli.cluster import NEW, OLD, SPEC, Cluster

KIND = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "CUDAMigration"}
OLD_IMAGE, OLD_DIGEST = "vllm/vllm-openai:v0.33.0-cu129", f"sha256:{'a' * 64}"


def member(name="chat", state="Moved", **more):
    before = {"image": OLD_IMAGE, "revision": OLD, "digest": OLD_DIGEST, "cuda": "12.9"}
    after = {"image": SPEC["image"], "revision": NEW, "cuda": "13.0", "pools": ["h100-r580"]}
    return {
        "namespace": "ml",
        "name": name,
        "state": state,
        "before": before | {"pools": ["h100-r575"], "drivers": ["575.57.08"]},
        "after": after,
        "patch": {"image": SPEC["image"]},
        "revert": {"image": OLD_IMAGE},
        **more,
    }


def progress(*members, phase="Progressing", **more):
    return {"phase": phase, "message": "Under way.", "deployments": list(members or [member()]), **more}


def migration(status, name="cuda-13", **spec):
    metadata = {"name": name, "uid": "the-uid", "generation": 1, "resourceVersion": "1"}
    spec = {"images": [{"fromCUDA": "12", "to": SPEC["image"]}], **spec}
    return deepcopy(
        KIND | {"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1, **status}}
    )


class MigrationCluster(Cluster):
    collection, name = "/apis/vllmfleet.io/v1alpha1/cudamigrations", "cuda-13"

    def __init__(self):
        super().__init__()
        self.chat = migration(progress())
