import pytest

from tests.manifests.samples import spec
from tests.rollout.cluster import STEPS, serving
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.traffic import GatewayOptions
from vllm_fleet.manifests.routers.httproute import http_route, read_route
from vllm_fleet.manifests.workloads import workload_of

GATEWAY = {"gateway": {"parentRefs": [{"name": "public"}]}}


def weights(cluster):
    return {cluster.image_of(revision): weight for revision, weight in cluster.route.weights.items()}


def test_weights_are_exact_whatever_the_pod_count():
    cluster = serving(
        {"a1": 8}, replicas=2, traffic=GATEWAY, rollout={"steps": [{"weight": 3}, {"pause": {}}]}
    )

    cluster.edit(image="new")

    assert weights(cluster.until_phase("Paused")) == {"old": 97, "new": 3}


def test_a_step_counts_only_once_the_route_is_accepted():
    cluster = serving({"a1": 8}, traffic=GATEWAY)
    cluster.edit(image="new")
    cluster.gateway_works = False

    cluster.until_phase("Blocked", "RouteNotAccepted").run(300)
    assert cluster.status.rollout.step == 1

    cluster.gateway_works = True
    cluster.until(lambda: cluster.status.rollout.step == 4)


def test_a_route_that_was_never_accepted_moves_no_traffic_at_all():
    cluster = serving({"a1": 8}, rollout={"steps": [{"weight": 50}]})
    cluster.gateway_works = False

    cluster.edit(image="new", traffic=GATEWAY)
    cluster.run(20)

    assert (cluster.status.reason, cluster.serving, cluster.pods("new")) == (
        "RouteNotAccepted",
        {"old": 4},
        [],
    )


def test_a_revisions_last_pods_outlive_its_weight():
    cluster = serving({"a1": 8}, traffic=GATEWAY, drain={"propagation": "25s"}, rollout={"steps": STEPS})
    cluster.edit(image="new")
    cluster.until(lambda: cluster.status.rollout.step == 4)

    cluster.command("abort")

    assert weights(cluster) == {"old": 100}
    assert len(cluster.run(3).pods("new")) == 2
    assert cluster.run().pods("new") == []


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


def test_a_sole_canary_may_be_evicted_only_once_a_cordon_has_brought_a_second():
    cluster = serving({"a1": 8, "a2": 8}, traffic=GATEWAY, rollout={"steps": [{"weight": 10}, {"pause": {}}]})
    cluster.edit(image="new")
    [canary] = cluster.until_phase("Paused").pods("new")

    def evictable():
        want = cluster.decision.revisions[canary.revision]
        deployment = VLLMDeployment(metadata=Metadata(name="chat"), spec=spec())
        workload = workload_of(cluster._blueprint(canary.revision))
        budget = workload.disruption_budget(deployment, want.replicas if want.keeps_last_replica else None)
        return budget["spec"]["maxUnavailable"]

    assert evictable() == 0
    cluster.cordoned = frozenset([canary.node])

    assert (cluster.run(5).serving, evictable()) == ({"new": 2, "old": 4}, 1)


def test_every_pod_that_the_gateway_reaches_counts_as_serving():
    cluster = serving({"a1": 8}, traffic=GATEWAY)
    cluster.edit(image="new")

    cluster.until(lambda: cluster.status.rollout.step == 4)

    assert (cluster.serving, cluster.status.replicas) == ({"new": 2, "old": 4}, 6)
