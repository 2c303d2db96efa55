"""Promise 5, with the real controller, checks and middleware, on the default steps and thresholds.

PROMOTION_SEED=N draws other traffic. No row may depend on it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.promotion import features, further, interplay, lookalikes, reported, surprises, undecided
from tests.promotion.row import HELD, ROLLED_BACK
from tests.promotion.scene import played

ROOT = Path(__file__).parents[2]
SEED = int(os.environ.get("PROMOTION_SEED", 0))
TABLE = [
    *(pytest.param(row, id=row.name) for row in reported.ROWS),
    *(
        pytest.param(row, id=row.name, marks=pytest.mark.slow)
        for row in reported.LONG
        + further.BAD
        + further.GOOD
        + interplay.ROWS
        + lookalikes.ROWS
        + features.ROWS
        + surprises.ROWS
        + undecided.ROWS
    ),
]


@pytest.mark.parametrize("row", TABLE)
def test_a_bad_build_is_never_promoted_and_a_good_one_is_never_rolled_back(row):
    with played(row, SEED) as (scene, outcome):
        print(scene.account())

        assert outcome == row.outcome
        assert_evidence(scene, row.evidence)
        assert_clients_were_spared(scene, row)
        if row.also:
            row.also(scene)


def assert_evidence(scene, evidence):
    status, checks = scene.status, scene.rollout.get("checks", [])
    if evidence.reason:
        assert scene.reason in evidence.reason.split("|")
    for names, result in evidence.checks.items():
        assert result in [check["result"] for check in checks if check["name"] in names.split("|")], names
    exclusions = (f"node {each['node']}: {each['evidence']}" for each in status.get("learned") or ())
    messages = [status["message"], *(check.get("message", "") for check in checks), *exclusions]
    assert re.search(evidence.says, "\n".join(messages))


def assert_clients_were_spared(scene, row):
    answers = scene.stage.clients.answers
    of_new_pods = [each for each in answers if each.revision not in (None, scene.old_revision)]
    failed = [each for each in (of_new_pods if row.old_fails else answers) if each.problem]
    assert answers or not row.clients
    if row.harmed is not None:
        assert len(failed) <= row.harmed
    if row.harmed == 0 and row.outcome == ROLLED_BACK:
        assert len(of_new_pods) == 0
    if row.outcome != HELD:
        serving = scene.old_revision if row.outcome == ROLLED_BACK else scene.rollout["revision"]
        assert scene.serving == [serving] * scene.chat.get()["spec"]["replicas"]


@pytest.mark.slow
def test_a_row_plays_the_same_in_any_process():
    """Each interpreter orders its sets of strings differently."""
    program = (
        "from tests.promotion import reported, scene\n"
        "[row] = (each for each in reported.LONG if 'with a share of the traffic' in each.name)\n"
        "with scene.played(row) as (played, _):\n"
        "    print(played.account(), played.status, played.stage.clients.answers)"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )

    assert b"RolledBack" in first
    assert first == second
