import json

import pytest

from tests.compat.samples import fleet, labels, node
from tests.manifests.samples import DIGEST, spec
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.affinity.selectors import parse_terms, selects
from vllm_fleet.manifests.resolved_revision import resolved
from vllm_fleet.manifests.revision import ImagePin, Revision
from vllm_fleet.manifests.warmup import needs_prefetch, prefetch_job

CACHED = {"name": "org/model", "cache": {"hostPath": "/models"}}
OWNER = Metadata(name="c" * 63, uid="1")


def plan(digest=DIGEST, **fields):
    revision = Revision(spec(**{"model": CACHED, **fields}), pin=ImagePin(digest=digest))
    return resolved(OWNER.name, revision, PolicySpec(), fleet(node("a", labels())))


@pytest.mark.parametrize(
    ("fields", "needed"),
    [
        ({}, True),
        ({"model": CACHED | {"name": "gpt2"}}, True),
        ({"model": {"name": "org/model"}}, False),
        *[({"model": CACHED | {"name": name}}, False) for name in ("/m", "./m", "s3://b/m", "org/m:Q4_K_M")],
        ({"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]}, False),
    ],
)
def test_only_a_cached_hub_model_is_prefetched(fields, needed):
    assert needs_prefetch(plan(**fields).revision) is needed


def test_the_pod_is_placed_and_trusted_like_the_target_but_has_no_gpu_and_no_traffic():
    shared = {"imagePullSecrets": [{"name": "pull"}], "securityContext": {"runAsUser": 2000}}
    theirs = {"metadata": {"labels": {"app": "chat"}}, "spec": shared | {"containers": [{"name": "proxy"}]}}
    target = plan(podTemplate=theirs)
    pod = prefetch_job(OWNER, target, None)["spec"]["template"]
    (container,) = pod["spec"]["containers"]

    for field in (*shared, "affinity", "tolerations", "volumes"):
        assert pod["spec"][field] == target.template["spec"][field]
    assert container["image"] == target.revision.image
    assert "nvidia.com" not in json.dumps(container["resources"])
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]
    assert pod["metadata"]["labels"].keys().isdisjoint(target.template["metadata"]["labels"])


def test_a_node_narrows_the_verdict_and_has_a_job_of_its_own():
    jobs = [prefetch_job(OWNER, plan(), name) for name in ("a", "b", None)]
    assert len({job["metadata"]["name"] for job in jobs}) == 3
    assert max(len(job["metadata"]["name"]) for job in jobs) <= 63
    (required,) = jobs[0]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"].values()
    terms = parse_terms(required["nodeSelectorTerms"])
    assert selects(terms, "a", labels())
    assert not selects(terms, "b", labels())
    assert not selects(terms, "a", labels(cuda="12.2", driver="535.104.05"))


def test_the_script_gets_the_flags_that_decide_what_to_fetch_unexpanded():
    target = plan(engine={"extraArgs": ["--load_format=mistral", "--revision", "$(HF_TOKEN)"]})
    (container,) = prefetch_job(OWNER, target, None)["spec"]["template"]["spec"]["containers"]
    request = json.loads(*container["args"])
    assert (request["load_format"], request["revision"]) == ("mistral", "$$(HF_TOKEN)")


def test_the_compile_cache_is_kept_for_each_build():
    def root(**fields):
        env = plan(**fields).template["spec"]["containers"][0]["env"]
        return next(variable["value"] for variable in env if variable["name"] == "VLLM_CACHE_ROOT")

    assert root().startswith("/model-cache/")
    assert root() == root(engine={"maxModelLen": 1024})
    assert len({root(), root(digest="sha256:" + "cd" * 32), root(placement={"pools": ["l4"]})}) == 3


def test_a_meshs_proxy_does_not_keep_the_job_from_completing():
    annotations = prefetch_job(OWNER, plan(), None)["spec"]["template"]["metadata"]["annotations"]
    assert annotations["sidecar.istio.io/nativeSidecar"] == "true"
