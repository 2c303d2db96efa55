import pytest

from tests.cluster.deployment import STEPS, serving
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.traffic import GatewayOptions
from vllm_fleet.manifests.routers.httproute import http_route, read_route

GATEWAY = {"gateway": {"parentRefs": [{"name": "public"}]}}


def weights(chat):
    return {chat.image_of(revision): weight for revision, weight in chat.weights.items()}


def test_weights_are_exact_whatever_the_pod_count(cluster):
    chat = serving(
        cluster, {"a1": 8}, replicas=2, traffic=GATEWAY, rollout={"steps": [{"weight": 3}, {"pause": {}}]}
    )

    chat.edit(image="new")

    assert weights(chat.until_phase("Paused")) == {"old": 97, "new": 3}


def test_a_step_counts_only_once_the_route_is_accepted(cluster):
    chat = serving(cluster, {"a1": 8}, traffic=GATEWAY)
    chat.edit(image="new")
    cluster.set_gateway(works=False)

    chat.until_phase("Blocked", "RouteNotAccepted").run(3000)
    assert chat.status.rollout.step == 1

    cluster.set_gateway(works=True)
    chat.until_step(4)


def test_a_route_that_was_never_accepted_moves_no_traffic_at_all(cluster):
    chat = serving(cluster, {"a1": 8}, rollout={"steps": [{"weight": 50}]})
    cluster.set_gateway(works=False)

    chat.edit(image="new", traffic=GATEWAY)
    chat.run(200)

    assert (chat.status.reason, chat.serving, chat.pods("new")) == (
        "RouteNotAccepted",
        {"old": 4},
        [],
    )


def test_a_revisions_last_pods_outlive_its_weight(cluster):
    chat = serving(
        cluster, {"a1": 8}, traffic=GATEWAY, drain={"propagation": "25s"}, rollout={"steps": STEPS}
    )
    chat.edit(image="new")
    chat.until_step(4)

    chat.command("abort")

    assert weights(chat) == {"old": 100}
    elapsed = cluster.loop.unix_time() - chat.status.route.changed_at.timestamp()
    assert len(chat.run(24.9 - elapsed).pods("new")) == 2
    assert chat.run().pods("new") == []


def route_with(*conditions, namespace="default"):
    route = http_route(Metadata(name="chat"), GatewayOptions.model_validate(GATEWAY["gateway"]), {"abc": 100})
    route["metadata"]["generation"] = 2
    fields = ("type", "status", "observedGeneration")
    report = {
        "parentRef": {"name": "public", "namespace": namespace},
        "conditions": [dict(zip(fields, condition, strict=True)) for condition in conditions],
    }
    return read_route(route | {"status": {"parents": [report]}})


@pytest.mark.parametrize(
    ("route", "attached", "accepted", "is_refused"),
    [
        (route_with(("Accepted", "True", 2), ("ResolvedRefs", "True", 2)), True, True, False),
        (route_with(("Accepted", "True", 1)), True, False, False),
        (route_with(("Accepted", "True", 2), ("ResolvedRefs", "False", 2)), True, False, True),
        (route_with(("Accepted", "False", 2)), False, False, True),
        (route_with(("Accepted", "True", 2), namespace="other"), False, False, False),
    ],
)
def test_a_route_is_accepted_only_by_its_own_gateway_in_its_current_version(
    route, attached, accepted, is_refused
):
    assert route.weights == {"abc": 100}
    assert (route.attached, route.accepted, route.problem is not None) == (attached, accepted, is_refused)


def test_every_pod_that_the_gateway_reaches_counts_as_serving(cluster):
    chat = serving(cluster, {"a1": 8}, traffic=GATEWAY)
    chat.edit(image="new")

    chat.until_step(4)

    assert (chat.serving, chat.status.replicas) == ({"new": 2, "old": 4}, 6)
