"""The operator can die after any write: each story ends as if it had not."""

from functools import cache

import pytest

from tests.cluster.simulation import play
from tests.crash import stories

QUICK = [stories.install, stories.migration, stories.rollback]
LONG = [stories.fleet_migration, stories.migration_through_a_gateway, stories.migration_with_no_spare_gpu]


undisturbed = cache(play)


def end(stage):
    pods = sum(change.type == "ADDED" for change in stage.api.history["Pod"])
    return stories.end(stage) | {"models loaded": pods}


def test_a_rollout_says_that_it_waits_for_room_only_when_it_does():
    def has_waited(story):
        changes = undisturbed(story).api.history["VLLMDeployment"]
        return any("to make room" in each.object.get("status", {}).get("message", "") for each in changes)

    assert not has_waited(stories.migration)
    assert has_waited(stories.migration_with_no_spare_gpu)


@pytest.mark.parametrize("story", QUICK + [pytest.param(each, marks=pytest.mark.slow) for each in LONG])
def test_the_operator_can_die_after_every_write(story):
    stage = play(story, lambda _: True)

    assert stage.deaths == len(stage.writes) > 0
    assert end(stage) == end(undisturbed(story))


@pytest.mark.slow
@pytest.mark.parametrize("story", stories.ALL)
def test_the_operator_can_die_after_any_one_write(story):
    reference = undisturbed(story)
    for fatal, write in enumerate(reference.writes, 1):
        stage = play(story, fatal.__eq__)

        assert (stage.deaths, end(stage)) == (1, end(reference)), f"It died after write {fatal}: {write}"
