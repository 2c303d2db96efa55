from datetime import UTC, datetime

from tests.cluster.deployment import serving
from vllm_fleet.controllers.deployment.images import TAG_CHECK_SECONDS

MOVED = "sha256:" + "cd" * 32


def condition(chat, kind):
    return next((condition.status for condition in chat.status.conditions if condition.type == kind), None)


def test_a_pin_holds_through_its_last_day_and_asks_to_be_woken_after_it(cluster):
    chat = serving(cluster, {"a1": 4}, pin={"owner": "ml", "until": "2027-01-15"})
    midnight = datetime(2027, 1, 16, tzinfo=UTC).timestamp()
    assert condition(chat.run(midnight - cluster.loop.unix_time() - 0.5), "PinExpired") is None

    assert (condition(chat.run(), "PinExpired"), chat.status.phase) == ("True", "Healthy")


def test_a_moved_tag_is_remembered_until_the_registry_says_otherwise(cluster):
    chat = serving(cluster, {"a1": 4})
    [pinned], seen = chat.digests, []

    for answer in (pinned, MOVED, None, pinned):
        if answer:
            cluster.registry.push("old", answer)
        else:  # A new operator, which has had no answer.
            cluster.registry.delete("old")
            cluster.stop_operator()
            cluster.start_operator()
        seen.append(condition(chat.run(max(TAG_CHECK_SECONDS)), "TagMoved"))

    assert seen == [None, "True", "True", "False"]
