"""Following a pinned image's tag."""

from types import SimpleNamespace

import pytest

from tests.clients.kube.mock import until
from vllm_fleet.api.deployment import Metadata
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.registry.credentials import Keychain
from vllm_fleet.clients.registry.resolver import ImageResolver
from vllm_fleet.controllers.deployment.images import ImagePinner
from vllm_fleet.controllers.jobs import Jobs
from vllm_fleet.manifests.revision import ImagePin, Revision

OLD, NEW = (f"sha256:{digit * 64}" for digit in "01")


@pytest.mark.parametrize(
    ("points_to", "had_moved", "news"), [(OLD, False, None), (NEW, False, NEW), (OLD, True, OLD)]
)
async def test_a_namespace_asks_once_and_only_news_wakes(points_to, had_moved, news):
    asked, woken = [], []

    async def digest_of(reference, *_):
        asked.append(reference)
        return points_to

    async def no_credentials(_):
        return Keychain()

    jobs = Jobs(woken.append)
    images = ImagePinner(ImageResolver(SimpleNamespace(digest_of=digest_of), no_credentials), jobs)
    inputs = PodInputs.model_validate({"image": "example.com/vllm:1", "model": {"name": "/model"}})
    revision = Revision(inputs, pin=ImagePin(digest=OLD))
    owners = [Metadata(namespace=space, name=name, uid=name) for space, name in ("xa", "xb", "yc")]

    def follow():
        return [images.tag_digest(owner, revision, Registries(), had_moved=had_moved) for owner in owners]

    follow()
    await until(lambda: len(asked) >= 2)
    assert (len(asked), follow(), len(woken)) == (2, [news] * 3, 3 if news else 0)
    jobs.cancel_all()
