import asyncio

import pytest

from tests.clients.hub.mock import COMMIT, TOKEN, serving
from tests.manifests.samples import in_container, spec
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.clients.hub.client import HubClient
from vllm_fleet.controllers.deployment import models
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.pod import pod_template, vllm_container
from vllm_fleet.manifests.revision import Revision, controller_revision, read_revision

OWNER = Metadata(name="chat")


class ConfigMaps:
    async def get(self, _kind, name, _namespace):
        maps = {"plain": {"TZ": "UTC"}, "token": {"HF_TOKEN": TOKEN}, "offline": {"OFFLINE": "1"}}
        maps |= {"mirror": {"HF_ENDPOINT": "https://hub.example.com", "HF_TOKEN": TOKEN}}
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

        async def until_answered(draft, *kept):
            while (outcome := adviser.consult(OWNER, draft, kept))[1] is None:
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


@pytest.mark.parametrize("arguments", [["--revision", "v1"], ["--tokenizer", "org/other"]])
async def test_no_pin_where_it_would_change_what_the_arguments_mean(consult, arguments):
    pinned, answer = await consult(Revision(spec(engine={"extraArgs": arguments})))
    assert (pinned.commit, answer.heads) == (None, 28)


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
