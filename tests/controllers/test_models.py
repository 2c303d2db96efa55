import asyncio
from dataclasses import replace

import pytest
from aiohttp.test_utils import RawTestServer

from tests.clients.hub.mock import COMMIT, TOKEN, Hub, serving
from tests.manifests.samples import in_container, spec
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.controllers.deployment import models
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision, controller_revision, read_revision

OWNER = Metadata(name="chat")


class ConfigMaps:
    async def get(self, _kind, name, _namespace):
        maps = {"plain": {"TZ": "UTC"}, "token": {"HF_TOKEN": TOKEN}, "offline": {"OFFLINE": "1"}}
        maps |= {"mirror": {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_TOKEN": TOKEN}}
        return {"data": maps[name]} if name in maps else None


def with_env_from(name, prefix="", **options):
    source = {"prefix": prefix, "configMapRef": {"name": name, **options}}
    return Revision(spec(podTemplate=in_container(envFrom=[source])))


@pytest.fixture
async def hub(monkeypatch):
    async with serving(monkeypatch) as hub:
        yield hub


@pytest.fixture
async def consult(hub):
    woken = asyncio.Event()
    jobs = Jobs(lambda _: woken.set())
    async with HubClient() as client:
        adviser = models.Models(ConfigMaps(), client, jobs)

        async def until_answered(draft, *kept, **rules):
            while (outcome := adviser.consult(OWNER, draft, kept, Registries(**rules)))[1] is None:
                await asyncio.wait_for(woken.wait(), 5)
                woken.clear()
            return outcome

        yield until_answered
        jobs.cancel_all()


async def test_the_commit_reaches_the_pod_and_the_record_but_not_the_hash(hub, consult):
    hub.gated = True
    draft = Revision(
        spec(model={"name": "org/model", "revision": "v1"}, env=[{"name": "HF_TOKEN", "value": TOKEN}])
    )
    pinned, _ = await consult(draft)
    assert vllm_container(pod_template("chat", pinned))["args"] == ["org/model", "--revision", COMMIT]
    assert read_revision(controller_revision(OWNER, pinned)).commit == COMMIT
    assert pinned.hash == draft.hash


async def test_another_edit_does_not_pick_up_a_moved_branch(consult):
    serving_now = Revision(spec(), commit="a" * 40)
    assert (await consult(Revision(spec(image="other:1")), serving_now))[0].commit == "a" * 40
    assert (await consult(Revision(spec(model={"name": "org/next"})), serving_now))[0].commit == COMMIT


def with_arguments(line):
    return Revision(spec(model={"name": "org/model"}, engine={"extraArgs": line.split()}))


def arguments_of(revision):
    stored = read_revision(controller_revision(OWNER, revision))
    return " ".join(vllm_container(pod_template("chat", stored))["args"][1:]).replace(COMMIT, "C")


@pytest.mark.parametrize(
    ("written", "given", "asked"),
    [
        ("--revision v1 --seed 1", "--revision C --seed 1", ["org/model v1"]),
        ("--revis=v1", "--revision C", ["org/model v1"]),
        ("--tokenizer org/model", "--revision C --tokenizer org/model", ["org/model main"]),
        (
            "--tokenizer org/b --revision v1",
            "--revision C --tokenizer org/b --tokenizer-revision C",
            ["org/model v1", "org/b v1"],
        ),
        ("--tokenizer_rev v2", "--revision C --tokenizer-revision C", ["org/model main", "org/model v2"]),
        (
            "--tokenizer org/missing",
            "--revision C --tokenizer org/missing --tokenizer-revision main",
            ["org/model main", "org/missing main"],
        ),
        ("--hf-config-path /config", "--revision C --hf-config-path /config", ["org/model main"]),
        ("--hf-config-path org/b", "--hf-config-path org/b", ["org/model main"]),
    ],
)
async def test_each_repository_is_pinned_to_its_own_commit(hub, consult, written, given, asked):
    pinned, _ = await consult(draft := with_arguments(written))
    paths = (path.removeprefix("/api/models/").partition("?")[0] for path, _ in hub.requests)
    assert [path.replace("/revision/", " ") for path in paths if "/revision/" in path] == asked
    assert (arguments_of(pinned), pinned.hash) == (given, draft.hash)


async def test_a_commit_is_inherited_only_for_the_same_source(consult):
    old = replace(with_arguments("--revision v1 --tokenizer org/b"), commit="a", tokenizer_commit="b")
    for line, commits in {
        "--revision v1 --tokenizer org/b --seed 1": ("a", "b"),
        "--revision v1 --tokenizer org/c": ("a", COMMIT),
        "--revision v2 --tokenizer org/b": (COMMIT, COMMIT),
    }.items():
        pinned, _ = await consult(with_arguments(line), old)
        assert (pinned.commit, pinned.tokenizer_commit) == commits


@pytest.fixture
async def mirror():
    mirror = Hub()
    mirror.commit = "d" * 40
    async with RawTestServer(mirror.handle) as server:
        mirror.host = f"127.0.0.1:{server.port}"
        env = {"HF_ENDPOINT": f"http://{mirror.host}/", "HF_TOKEN": TOKEN}
        mirror.spec = spec(env=[{"name": name, "value": value} for name, value in env.items()])
        yield mirror


async def test_a_pods_own_hub_pins_it_and_gets_no_token(hub, mirror, consult):
    pinned, answer = await consult(
        Revision(mirror.spec), Revision(spec(), commit="a"), insecure=[mirror.host]
    )
    assert (pinned.commit, answer.code, hub.requests) == ("d" * 40, "ModelNotChecked", [])
    assert [token for _, token in mirror.requests] == [None]

    stored, mirror.commit = read_revision(controller_revision(OWNER, pinned)), "e" * 40
    edited = Revision(mirror.spec.model_copy(update={"image": "other:1"}))
    assert (await consult(edited, stored, insecure=[mirror.host]))[0].commit == "d" * 40
    assert (await consult(Revision(spec()), stored))[0].commit == COMMIT


@pytest.mark.parametrize("rules", [{}, {"allow": ["registry.example.com"], "insecure": ["127.0.0.1:*"]}])
async def test_a_pods_own_hub_is_asked_only_where_a_registry_would_be(mirror, consult, rules):
    pinned, _ = await consult(Revision(mirror.spec), **rules)
    assert (pinned.commit, mirror.requests) == (None, [])


async def test_a_slow_hub_is_not_waited_for(hub, consult, monkeypatch):
    hub.delay = 0.5
    monkeypatch.setattr(models, "HUB_WAIT_SECONDS", 0.05)
    pinned, answer = await consult(Revision(spec()))
    assert (pinned.commit, answer.code) == (None, "ModelNotChecked")


@pytest.mark.parametrize(("variable", "commit"), [("HF_HUB_OFFLINE", COMMIT), ("VLLM_USE_MODELSCOPE", None)])
async def test_going_offline_keeps_the_commit_that_filled_the_cache(hub, consult, variable, commit):
    draft = Revision(spec(env=[{"name": variable, "value": "1"}]))
    pinned, answer = await consult(draft, Revision(spec(), commit=COMMIT))
    assert (pinned.commit, answer.code, hub.requests) == (commit, "ModelNotChecked", [])


@pytest.mark.parametrize("draft", [with_env_from("plain"), with_env_from("absent", optional=True)])
async def test_a_pod_with_env_from_is_checked_and_pinned(consult, draft):
    pinned, answer = await consult(draft)
    assert (pinned.commit, answer.heads) == (COMMIT, 28)


async def test_a_token_from_env_from_opens_a_gated_model(hub, consult):
    hub.gated = True
    assert (await consult(with_env_from("token")))[0].commit == COMMIT


@pytest.mark.parametrize(
    ("draft", "commit"),
    [
        (with_env_from("mirror"), None),
        (with_env_from("offline", "HF_HUB_"), "a"),
        (with_env_from("absent"), "a"),
    ],
)
async def test_our_hub_is_not_asked_if_env_from_may_lead_elsewhere(hub, consult, draft, commit):
    pinned, answer = await consult(draft, Revision(spec(), commit="a"))
    assert (pinned.commit, answer.code, hub.requests) == (commit, "ModelNotChecked", [])
