import base64
from types import SimpleNamespace

from tests.manifests.samples import spec
from vllm_fleet.api.deployment import Metadata, VLLMDeployment
from vllm_fleet.api.status import Status
from vllm_fleet.controller.discretion import REREAD_SECONDS, Discretion


class Site:
    def __init__(self, **fields):
        self.now, self.reads, self.key = 0.0, 0, "first-key\n"
        deployment = VLLMDeployment(
            metadata=Metadata(name="chat", namespace="production"), spec=spec(**fields)
        )
        self._world = SimpleNamespace(
            deployment=deployment, spec=deployment.spec, status=Status(), revisions={}
        )
        self._discretion = Discretion(self, lambda: self.now)

    async def get(self, *_):
        self.reads += 1
        return {"data": {"key": base64.b64encode(self.key.encode()).decode()}}

    async def shown(self, message):
        return (await self._discretion.applied_to(Status(message=message), self._world)).message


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
