"""What the plan makes of each deployment, and of a spec that matches nothing."""

import json
from dataclasses import replace

import pytest

from tests.cluster.fleet import BAD, NEW, OLD
from tests.migration.samples import EAGER, MISSING, PIN, migration_input, override, single, wave
from vllm_fleet.api.checks import Check, Result
from vllm_fleet.migration.machine import decide
from vllm_fleet.migration.state import MOST_DEPLOYMENTS
from vllm_fleet.migration.tracking import figures


@pytest.mark.parametrize(
    ("deployment", "migration", "state", "words"),
    [
        ({}, {}, "Ready", ""),
        ({}, {"images": []}, "Ready", ""),
        ({}, {"images": [{"fromCUDA": "12", "to": NEW}]}, "Ready", ""),
        ({}, {"pools": [{"from": "a", "to": "c"}]}, "NeedsPool", "pool c"),
        ({}, {"pools": []}, "NeedsPool", "The image runs on b"),
        ({"replicas": 3}, {}, "NeedsGPUs", "1 nvidia.com/gpu short"),
        ({"replicas": 1, "gpus": {"count": 4}}, {}, "NeedsGPUs", "4"),
        ({"replicas": 0}, {}, "NeedsChange", "At 0 replicas"),
        ({}, {"overrides": [override("x", replicsa=1)]}, "NeedsChange", "replicsa"),
        ({}, {"images": [{"from": OLD, "to": MISSING}]}, "NeedsChange", "does not exist"),
        ({}, {"images": [{"from": OLD, "to": "not an image"}]}, "NeedsChange", "not an image"),
        ({"rollout": {"maxSurge": 0, "maxUnavailable": "1%"}}, {}, "NeedsChange", "maxSurge"),
        ({"pin": PIN}, {}, "Pinned", "search has pinned it until 2027-06-01"),
        ({"placement": {"pools": ["v"]}}, {}, "Impossible", "spec.pin"),
    ],
)
def test_each_state_comes_with_its_cause(deployment, migration, state, words):
    [item] = migration_input(deployment=deployment, **migration).items
    assert item.member.state == state
    assert words in item.member.message


def test_an_edit_that_was_rolled_back_is_not_carried_along(cluster):
    fleet = single(cluster)
    fleet["x"].edit(image=BAD.replace("cu13", "cu12"), engine=EAGER)
    fleet.until(lambda: fleet["x"].status.phase == "RolledBack").start().run()
    assert "would carry that edit along" in fleet.status.message


def test_it_warns_when_the_way_back_can_no_longer_be_pulled(cluster):
    fleet = single(cluster)
    [digest] = fleet["x"].digests
    cluster.registry.delete(f"{OLD}@{digest}")
    assert [finding.code for finding in fleet.start(paused=True).run().status.findings] == ["NoWayBack"]


@pytest.mark.parametrize(
    ("fields", "words", "moves"),
    [
        (wave(tier="none"), "select no VLLMDeployment", False),
        (
            {"images": [{"from": "*:typo", "to": NEW}]},
            f"spec.images[0] (*:typo) matches none of {OLD}",
            False,
        ),
        ({"pools": [{"from": "a", "to": "b"}, {"from": "q", "to": "b"}]}, "spec.pools[1] leaves q", True),
        ({"waves": [wave(tier="none")]}, "spec.waves[0] selects none", True),
        ({"overrides": [override("typo")]}, "spec.overrides names default/typo", True),
    ],
)
def test_whatever_matches_nothing_says_so(fields, words, moves):
    status = decide(migration_input(**fields))
    [finding] = status.findings
    assert words in finding.message
    assert (status.phase, words in status.message) == (("Progressing", False) if moves else ("Blocked", True))


def test_more_deployments_than_a_status_holds_are_refused():
    situation = migration_input()
    [item], items = situation.items, []
    for index in range(MOST_DEPLOYMENTS + 1):
        deployment = item.view.deployment
        metadata = deployment.metadata.model_copy(update={"name": f"x{index}"})
        view = replace(item.view, deployment=deployment.model_copy(update={"metadata": metadata}))
        items.append(replace(item, view=view))
    status = decide(replace(situation, items=items))
    assert (status.reason, status.deployments) == ("TooManyDeployments", [])


def test_the_largest_status_fits_in_an_object(cluster):
    """With long names, digests everywhere, and every rollout failed on three of its twelve checks."""
    member = single(cluster).start().until_phase("Completed").member("x")
    image = f"{'r' * 80}/vllm:v0.33.0-cu130@{member.after.digest}"
    results = [Result.FAIL] * 3 + [Result.PASS] * 9
    checks = [
        Check(
            name="time-to-first-token", result=result, stable="123.4 ms", target="234.5 ms", message="m" * 999
        )
        for result in results
    ]
    side = member.after.model_copy(update={"image": image, "pools": ["p" * 30] * 2})
    patch = {"image": image, "placement": {"pools": side.pools}}
    names = {"namespace": "n" * 30, "name": "d" * 40, "uid": "u" * 36, "message": "m" * 400}
    rest = {"before": side, "after": side, "patch": patch, "revert": patch, "checks": figures(checks)}
    size = len(json.dumps(member.model_copy(update=names | rest).manifest(), separators=(",", ":")))
    assert size * MOST_DEPLOYMENTS < 1_200_000, size
