"""One whole migration with a real vLLM in every pod."""

from e2e.framework.load import Load
from e2e.real_vllm.cpu_build import VERSION, model_path

LOAD_SECONDS = 900
PROPAGATION_SECONDS = 3


def test_a_migration_cuts_no_stream(lab, namespace, chat):
    lab.add_node("old", pool="h100-r575", card="H100", driver="575.57.08")
    lab.add_node("new", pool="h100-r580", card="H100", driver="580.65.06")
    repository = f"{namespace}/vllm/vllm-openai"
    old = lab.registry.push(f"{repository}:v{VERSION}-cu129", cuda="12.9.1", version=VERSION)
    new = lab.registry.push(f"{repository}:v{VERSION}", cuda="13.0.2", version=VERSION)
    verify = {"timeout": "10m", "benchmark": {"concurrency": 2, "requests": 8, "maxTokens": 8}}
    chat.apply(
        old.reference,
        model={"name": str(model_path("chat")), "servedName": "chat"},
        engine={"dtype": "float32", "maxModelLen": 1024, "extraArgs": ["--enforce-eager"]},
        placement={"pools": ["h100-r575"]},
        drain={"propagation": f"{PROPAGATION_SECONDS}s", "timeout": "10m"},
        rollout={
            "steps": [{"verify": verify}, {"weight": 50}, {"pause": {"duration": "10s"}}],
            "thresholds": {"maxLatencyIncrease": 10},  # The servers share their cores with everything else.
            "keepPrevious": "0s",
        },
    )
    before = chat.wait_phase("Healthy", timeout=LOAD_SECONDS)["stable"]["revision"]
    assert chat.ask(model="chat")
    [old_pod] = chat.pods()

    load = Load(chat.url, "chat", clients=2, long_streams=2, long_tokens=200, deadline=600, max_seconds=3600)
    with load:
        load.wait_until(lambda counts: counts.lost or counts.reused, timeout=300)
        chat.edit(image=new.reference, placement={"pools": ["h100-r580"]})
        checks = {}

        def has_ended(status):
            checks.update({check["name"]: check for check in status.get("rollout", {}).get("checks", ())})
            pods = {pod["metadata"]["uid"] for pod in chat.children("Pod")}
            return status["phase"] == "RolledBack" or old_pod["metadata"]["uid"] not in pods

        status = chat.wait_status("to leave its old pod", has_ended, timeout=2 * LOAD_SECONDS)
        whole = load.counts.whole
        load.wait_until(lambda counts: counts.lost or counts.whole >= whole + 10, timeout=300)

    counts = load.counts
    print(counts, *checks.values(), sep="\n")
    assert status["stable"]["revision"] != before, status
    assert [pod["spec"]["nodeName"] for pod in chat.pods()] == ["new"]
    assert [checks[name]["result"] for name in ("smoke", "outputs", "generation")] == ["Pass"] * 3
    assert (counts.lost, counts.whole) == (0, counts.sent), counts.causes
    assert counts.longest_stream > PROPAGATION_SECONDS
