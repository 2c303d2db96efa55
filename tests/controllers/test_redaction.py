import base64
from types import SimpleNamespace

import pytest

from tests.manifests.samples import spec
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.status import RevisionStatus, Status
from vllm_fleet.clients.kube.errors import KubeError, error_for
from vllm_fleet.controllers.deployment.redaction import REREAD_SECONDS, StatusRedactor
from vllm_fleet.diagnosis.crashes import crash_of

FORBIDDEN = object()
BEFORE, STARTED, AFTER = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))
MOUNTED = {"name": "login", "secret": {"secretName": "keys"}}
FROM_A_VAULT = {"name": "login", "csi": {"driver": "secrets-store.csi.k8s.io"}}


class Site:
    def __init__(self, **fields):
        self.now, self.reads, self.key = 0.0, 0, "first-key\n"
        self.metadata = {"creationTimestamp": BEFORE}
        deployment = VLLMDeployment(
            metadata=Metadata(name="chat", namespace="production"), spec=spec(**fields)
        )
        self._world = SimpleNamespace(
            deployment=deployment, spec=deployment.spec, status=Status(), revisions={}
        )
        self._redactor = StatusRedactor(self, lambda: self.now)

    async def get(self, *_):
        self.reads += 1
        if self.key is FORBIDDEN:
            raise error_for(403, "forbidden")
        if self.key is None:
            raise error_for(500, "failed to decrypt DEK")
        data = {"key": base64.b64encode(self.key.encode()).decode()}
        return {"metadata": self.metadata, "data": data} if self.key else None

    def crash(self, run, message):
        crash = crash_of(
            {"name": "vllm", "state": {"terminated": {"exitCode": 1, "containerID": run, "message": message}}}
        )
        revision = SimpleNamespace(revision=SimpleNamespace(content={}))
        self._world.revisions["a"] = SimpleNamespace(
            resolved=revision, pods=[SimpleNamespace(uid="1", crash=crash, created=STARTED)]
        )

    async def shown(self, message, **fields):
        return (await self._redactor.applied_to(Status(message=message, **fields), self._world)).message


async def test_a_secret_is_read_once_a_minute_and_stays_masked_after_a_rotation():
    site = Site(engine={"apiKeySecretRef": {"name": "keys", "key": "key"}})
    assert [await site.shown("said first-key.") for _ in range(2)] == ["said [redacted]."] * 2
    assert site.reads == 1
    site.key, site.now = "second-key", REREAD_SECONDS
    assert await site.shown("first-key, second-key") == "[redacted], [redacted]"


async def test_a_literal_is_masked_unless_it_is_a_name_that_messages_need():
    site = Site(env=[{"name": "STAGE", "value": "production"}, {"name": "LOGIN", "value": "correct-horse"}])
    assert await site.shown("correct-horse in production") == "[redacted] in production"
    assert site.reads == 0


async def test_a_variable_may_repeat_the_digest_which_is_read_back_from_a_message():
    digest = f"sha256:{'ab' * 32}"
    site = Site(env=[{"name": "IMAGE_DIGEST", "value": digest}])
    stable = RevisionStatus(revision="abc", image="vllm", digest=digest)
    assert await site.shown(f"pods stay on {digest}", stable=stable) == f"pods stay on {digest}"


async def test_a_secret_that_cannot_be_read_again_does_not_hold_up_a_rollback():
    site = Site(engine={"apiKeySecretRef": {"name": "keys", "key": "key"}})
    await site.shown("Healthy")
    site.key, site.now = None, REREAD_SECONDS
    assert await site.shown("crashed on first-key") == "crashed on [redacted]"


async def test_nothing_is_shown_until_a_secret_has_been_read_once():
    site = Site(engine={"apiKeySecretRef": {"name": "keys", "key": "key"}})
    site.key = None
    with pytest.raises(KubeError):
        await site.shown("crashed on first-key")


async def test_a_crash_right_after_a_rotation_does_not_show_the_new_value():
    site = Site(podTemplate={"spec": {"volumes": [MOUNTED]}})
    await site.shown("Healthy")
    site.key = "second-key"
    site.crash("first", "ValueError: bad second-key")
    assert [await site.shown("bad second-key") for _ in range(2)] == ["bad [redacted]"] * 2
    assert site.reads == 2


@pytest.mark.parametrize("volume", [MOUNTED, FROM_A_VAULT])
async def test_a_pod_with_secrets_that_we_cannot_read_is_quoted_by_its_exceptions_type(volume):
    site = Site(podTemplate={"spec": {"volumes": [volume]}})
    site.key = FORBIDDEN
    site.crash("first", "ValueError: bad fakevalue")
    assert await site.shown("It said: ValueError: bad fakevalue.") == "It said: ValueError: [redacted]."


@pytest.mark.parametrize(
    ("metadata", "shown"),
    [
        ({"managedFields": [{"time": AFTER, "fieldsV1": {"f:data": {}}}]}, "[redacted]"),
        ({"managedFields": [{"time": AFTER, "fieldsV1": {"f:stringData": {}}}]}, "[redacted]"),
        ({"creationTimestamp": AFTER}, "[redacted]"),
        (None, "[redacted]"),
        ({"managedFields": [{"time": AFTER, "fieldsV1": {"f:metadata": {}}}]}, "bad older-key"),
        ({"managedFields": [{"time": BEFORE, "fieldsV1": {"f:data": {}}}]}, "bad older-key"),
    ],
)
async def test_a_pod_that_is_older_than_its_secrets_value_is_quoted_by_its_exceptions_type(metadata, shown):
    site = Site(podTemplate={"spec": {"volumes": [MOUNTED]}})
    site.key, site.metadata = site.key if metadata else "", site.metadata | (metadata or {})
    site.crash("first", "ValueError: bad older-key")
    assert await site.shown("It said: ValueError: bad older-key.") == f"It said: ValueError: {shown}."
