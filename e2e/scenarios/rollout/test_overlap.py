import time

import pytest

from e2e.framework.balancer import SlowBalancer
from e2e.framework.lossless import lossless
from e2e.framework.rollouts import NEW, OLD, answers, outcome, roles, wait_for_only
from e2e.lab import wait_for

PROPAGATION = 8
BALANCER_DELAY = 5


@pytest.mark.slow
def test_a_swap_overlaps_for_propagation_also_across_a_restart(lab, operator, chat, old_image, image):
    lab.add_node("node", "h100")
    drain = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}
    chat.apply(old_image.reference, replicas=2, drain=drain, rollout={"steps": []})
    old = chat.wait_phase("Healthy")["stable"]
    assert chat.ask()

    with lossless(chat.url, "a swap and a return to warm pods", propagation=PROPAGATION) as load:
        chat.edit(image=image.reference)
        new = chat.wait_phase("Healthy", timeout=240)["stable"]
        assert roles(chat) == {(new["revision"], "serving"): 2, (old["revision"], "warm"): 2}

        began = time.monotonic()
        chat.edit(image=old_image.reference)
        both = {(new["revision"], "serving"): 2, (old["revision"], "serving"): 2}
        wait_for("both revisions to serve", lambda: roles(chat) == both)
        operator.kill()
        assert roles(chat) == both
        operator.start()
        wait_for("the new pods to leave traffic", lambda: roles(chat) != both)
        assert time.monotonic() - began >= PROPAGATION

        outcome(chat, "Healthy")
        chat.edit(rollout={"keepPrevious": "0s"})
        wait_for_only(chat, old, 2)

    assert answers(load.counts).keys() == {OLD, NEW}


@pytest.mark.slow
def test_a_balancer_that_is_slow_to_add_pods_loses_nothing_to_a_swap(lab, chat, old_image, image):
    lab.add_node("node", "h100")
    drain = {"propagation": f"{PROPAGATION}s", "timeout": "10m"}
    chat.apply(old_image.reference, replicas=2, drain=drain, rollout={"steps": []}).wait_phase("Healthy")
    assert chat.ask()

    with (
        SlowBalancer(chat, BALANCER_DELAY) as balancer,
        lossless(balancer.url, "a swap and a return behind a slow balancer", propagation=PROPAGATION) as load,
    ):
        for each in (image, old_image):
            chat.edit(image=each.reference)
            assert outcome(chat, "Healthy")["stable"]["image"] == each.reference

    assert answers(load.counts).keys() == {OLD, NEW}
