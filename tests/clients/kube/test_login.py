import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import kopf
import pytest

from tests.clients.kube.mock import write_kubeconfig
from vllm_fleet.clients.kube import kopf_runtime
from vllm_fleet.clients.kube.client import Kube


@pytest.fixture
async def logins(server, tmp_path):
    """Runs kopf with a watch on Pods, and collects what its login handler returned."""
    (tmp_path / "token").write_text("first")
    server.token = "first"
    registry, settings, stop, logins = kopf.OperatorRegistry(), kopf.OperatorSettings(), asyncio.Event(), []
    settings.scanning.disabled = True
    settings.watching.reconnect_backoff = 0

    @kopf.on.login(registry=registry)
    async def log_in(**_):
        logins.append(await kopf_runtime.connection_info(kube))
        return logins[-1]

    @kopf.on.event("v1", "pods", registry=registry)
    async def ignore(**_):
        pass

    path = write_kubeconfig(tmp_path / "config", server.url, user={"tokenFile": "token"})
    async with Kube.connect(kubeconfig=path) as kube:
        # Not kopf.operator(), which at exit waits for and cancels every task, the mock server's too.
        tasks = await kopf.spawn_tasks(
            registry=registry, settings=settings, standalone=True, clusterwide=True, stop_flag=stop
        )
        yield logins
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def test_kopf_picks_up_a_rotated_token(server, logins, tmp_path):
    watch = await server.next_watch()
    (tmp_path / "token").write_text("second")
    server.token = "second"
    watch.end()
    assert (await server.next_watch()).headers["Authorization"] == "Bearer second"
    assert "second" not in repr(logins)


async def test_kopf_survives_a_stray_401_with_an_unchanged_token(server, logins):
    watch = await server.next_watch()
    server.failures = [401]
    watch.end()
    assert (await server.next_watch()).headers["Authorization"] == "Bearer first"
    assert len(logins) == 2


async def test_kopf_accepts_the_same_token_again_after_expiry(server, logins, monkeypatch):
    watch = await server.next_watch()

    class Later(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return super().now(tz) + kopf_runtime.LOGIN_LIFETIME

    monkeypatch.setattr("datetime.datetime", Later)
    monkeypatch.setattr(kopf_runtime, "datetime", Later)
    watch.end()
    assert (await server.next_watch()).headers["Authorization"] == "Bearer first"
    assert len(logins) == 2


async def test_only_the_first_login_is_at_once_so_that_a_lasting_401_does_not_spin(kube, monkeypatch):
    pauses = []
    monkeypatch.setattr(kopf_runtime, "asyncio", SimpleNamespace(sleep=AsyncMock(side_effect=pauses.append)))
    [handler] = kopf_runtime.kopf_registry(kube)._activities.get_all_handlers()[-1:]

    for _ in range(3):
        assert (await handler.fn()).server == kube.transport.profile.server

    assert pauses == [0, 1, 1]
