"""A CUDAMigration that is wrong says where."""

import pytest

from e2e.framework.migration import findings
from e2e.lab.api import ApiError

IMAGES = [{"fromCUDA": "12", "to": "vllm/vllm-openai:v0.33.0"}]
REFUSED = [
    ({}, "set images, pools or both"),
    ({"images": [{"to": "new"}]}, "set exactly one of from and fromCUDA"),
    ({"images": [{"from": "old", "fromCUDA": "12", "to": "new"}]}, "set exactly one of from and fromCUDA"),
    ({"images": [{"from": "old"}]}, "spec.images[0].to: Required value"),
    ({"images": [{"fromCUDA": "cu129", "to": "new"}]}, "spec.images[0].fromCUDA: Invalid value"),
    ({"pools": [{"from": "old", "to": "not a pool"}]}, "spec.pools[0].to: Invalid value"),
    (
        {"images": IMAGES, "maxConcurrent": 0},
        "spec.maxConcurrent in body should be greater than or equal to 1",
    ),
    ({"images": IMAGES, "onFailure": "Stop"}, 'supported values: "Pause", "Continue", "RollBack"'),
    ({"images": IMAGES, "maxConcurent": 2}, "maxConcurent"),
    (
        {
            "images": IMAGES,
            "waves": [{"selector": {"matchExpressions": [{"key": "tier", "operator": "In"}]}}],
        },
        "In and NotIn need values",
    ),
]


def refusal(lab, manifest):
    with pytest.raises(ApiError) as refused:
        lab.api.apply(manifest)
    return str(refused.value)


def test_the_api_server_refuses_a_bad_spec_and_names_the_fault(lab, migration):
    for spec, complaint in REFUSED:
        assert complaint in refusal(lab, migration.manifest(**spec))

    lab.api.apply(migration.manifest(images=IMAGES))
    complaint = refusal(lab, migration.manifest(images=IMAGES, specChanges="External"))
    assert "spec.specChanges" in complaint
    assert "cannot be changed" in complaint


def test_a_selector_or_a_pattern_that_matches_nothing_says_so(lab, migration, chat, old_image, image):
    lab.add_node("node", "h100")
    chat.apply(old_image.reference, replicas=0).wait_phase("Healthy")
    images = [{"from": old_image.reference, "to": image.reference}]

    migration.apply(images=images, selector={"matchLabels": {"team": "nobody"}})
    assert "select no VLLMDeployment" in migration.wait_phase("Blocked", "NothingToMove")["message"]

    migration.edit(images=[{"from": "vllm/vllm-openai:*-cu128", "to": image.reference}], selector=None)
    status = migration.wait_phase("Blocked", "NothingToMove")
    assert "spec.images[0] (vllm/vllm-openai:*-cu128) matches none" in status["message"]
    assert old_image.reference in findings(status)["MatchesNothing"]
    assert chat.get()["metadata"]["generation"] == 1
