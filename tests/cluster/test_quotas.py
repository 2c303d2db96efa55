import pytest

from vllm_fleet.cluster.quotas import as_quantity, quota_use, read_quota

GPU = "nvidia.com/gpu"


def container(requests=None, limits=None, **fields):
    return {"resources": {"requests": requests, "limits": limits}, **fields}


def charge(pod, *names, **spec):
    status = {"hard": dict.fromkeys(names, "100")}
    quota = read_quota({"metadata": {"namespace": "ml", "name": "team"}, "spec": spec, "status": status})
    return {name: as_quantity(amount) for name, amount in quota.charge(quota_use(pod)).items()}


def test_every_spelling_that_kubernetes_charges_and_no_other():
    pod = {
        "containers": [
            container({"cpu": "500m"}, {"cpu": 2, "memory": "1Gi", GPU: 2, "hugepages-2Mi": "4Mi"})
        ]
    }
    charged = {
        "cpu": "500m",
        "limits.cpu": "2",
        "requests.memory": "1Gi",
        f"requests.{GPU}": "2",
        "hugepages-2Mi": "4Mi",
        "count/pods": "1",
    }
    assert charge(pod, *charged, GPU, f"limits.{GPU}", "requests.storage", "services") == charged


@pytest.mark.parametrize(
    ("fields", "cpu"),
    [
        ({"initContainers": [container({"cpu": 3})]}, "3"),
        ({"initContainers": [container({"cpu": 3}, restartPolicy="Always")]}, "4"),
        ({"overhead": {"cpu": "250m"}}, "1250m"),
        ({"resources": {"requests": {"cpu": 5}}}, "5"),
        ({"resources": {"limits": {"cpu": 5}}}, "1"),
    ],
    ids=str,
)
def test_a_pod_costs_more_than_its_containers(fields, cpu):
    assert charge({"containers": [container({"cpu": 1})], **fields}, "cpu") == {"cpu": cpu}


@pytest.mark.parametrize(
    ("scope", "fields"),
    [
        ("Terminating", {"activeDeadlineSeconds": 60}),
        ("NotBestEffort", {"containers": [container({"cpu": 1})]}),
        ("PriorityClass", {"priorityClassName": "high"}),
        (
            "CrossNamespacePodAffinity",
            {
                "affinity": {
                    "podAntiAffinity": {"preferred": [{"podAffinityTerm": {"namespaceSelector": {}}}]}
                }
            },
        ),
    ],
)
def test_scopes(scope, fields):
    plain = {"containers": [container(limits={GPU: 1})]}
    assert charge(plain, "pods", scopes=["BestEffort", "NotTerminating"])
    assert not charge(plain, "pods", scopes=[scope])
    assert charge(plain | fields, "pods", scopes=[scope])


@pytest.mark.parametrize(
    "fields", [{"overhead": 3}, {"resources": "all"}, {"affinity": {"podAffinity": [1]}}], ids=str
)
def test_a_malformed_template_is_left_to_the_api_server(fields):
    assert charge({"containers": [], **fields}, "pods") == {}
