import json

import pytest
import yaml

from e2e.lab import wait_for
from e2e.lab.isolation import PROJECT_ROOT

FOLDER = PROJECT_ROOT / "examples"
ARGO_CD_PATCH = FOLDER / "argocd" / "health.yaml"
MANIFESTS = sorted(path for path in FOLDER.rglob("*") if path.is_file() and path != ARGO_CD_PATCH)

# The lab has no KEDA. This stand-in has no schema, so it shows only that the example is a well-formed object.
SCALED_OBJECTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "scaledobjects.keda.sh"},
    "spec": {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def stand_ins(lab):
    lab.api.apply(SCALED_OBJECTS)
    wait_for("the stand-in to be served", lambda: "ScaledObject" in lab.api.discover())


@pytest.mark.usefixtures("installation", "stand_ins")
@pytest.mark.parametrize("example", MANIFESTS, ids=lambda path: path.name)
def test_the_api_server_accepts_the_example(lab, example):
    result = lab.kubectl("apply", "--dry-run=server", "-f", example)

    assert yaml.safe_load(example.read_text())["metadata"]["name"] in result.stdout


def test_the_patch_for_argo_cd_adds_its_checks_and_keeps_the_rest(lab, namespace):
    metadata = {"name": "argocd-cm", "namespace": namespace}
    lab.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"url": "kept"}})

    patch = ("--type", "merge", "--patch-file", ARGO_CD_PATCH, "-o", "json")
    patched = json.loads(lab.kubectl("-n", namespace, "patch", "configmap", "argocd-cm", *patch).stdout)

    checks = (f"resource.customizations.health.vllmfleet.io_{k}" for k in ("VLLMDeployment", "CUDAMigration"))
    assert set(patched["data"]) == {"url", *checks}
