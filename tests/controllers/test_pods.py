from itertools import count

from tests.cli import samples
from vllm_fleet.controllers.pods import PodWatch


def test_replicas_share_a_record_and_each_listener_hears_only_of_its_part():
    heard, versions = [], count(1)
    watch = PodWatch(None, lambda *_: heard.append("pod"), lambda: heard.append("subject"))

    def show(name, gpus=1, status=None, **spec):
        heard.clear()
        metadata = {"name": name, "namespace": "ml", "resourceVersion": str(next(versions))}
        pod = samples.plain(samples.container(gpus=gpus), kind="Pod", **spec)
        watch.observe(pod | {"metadata": metadata, "status": status})
        return heard

    assert show("no-gpu", gpus=0) == []
    assert show("a") == ["subject"]
    assert show("a", nodeName="n") == ["pod", "subject"]
    assert show("a", nodeName="n", status={"podIP": "10.0.0.1"}) == []
    show("b")
    one, other = watch.audited()
    assert one.pod is other.pod
    assert [pod.name for pod in watch.values()] == ["a"]
