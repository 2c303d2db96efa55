from tests.compat.samples import fleet
from vllm_fleet.cluster.capacity import Capacity, GpuRequest
from vllm_fleet.cluster.pods import PodInfo
from vllm_fleet.cluster.usage import GpuUsage

GPU = "nvidia.com/gpu"


def capacity_with(*pods):
    usage = GpuUsage()
    for pod in pods:
        usage.replace(None, pod)
    return Capacity(fleet(), usage)


def test_a_replica_gets_room_for_all_of_its_pods_or_for_none():
    capacity, request = capacity_with(), GpuRequest(GPU, 4, {"a": 4, "b": 4, "c": 4}, pods=2)

    first, second = (capacity.reserve(request, capacity.first_fit(request)) for _ in range(2))

    assert (first.gpus, second) == ({("a", GPU): 4, ("b", GPU): 4}, None)
    assert capacity.free(request, "c") == 4


def test_free_gpus_come_before_those_being_freed_and_a_new_node_last():
    capacity = capacity_with(PodInfo("old", node="a", devices=((GPU, 1),), terminating=True))
    request = GpuRequest(GPU, 1, {"a": 1, "b": 1}, elastic=True)
    candidates = capacity.soonest_first(request)

    placements = [capacity.reserve(request, candidates) for _ in range(3)]

    assert [(each.gpus, each.is_free) for each in placements] == [
        ({("b", GPU): 1}, True),
        ({("a", GPU): 1}, False),
        ({}, True),
    ]


def test_a_copy_keeps_its_reservations_to_itself():
    capacity, request = capacity_with(), GpuRequest(GPU, 1, {"a": 1, "b": 3})
    copy = capacity.copy_for(())

    assert copy.reserve(request, copy.emptiest_first(request)).gpus == {("b", GPU): 1}
    assert (copy.free(request, "b"), capacity.free(request, "b")) == (2, 3)
