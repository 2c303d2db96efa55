"""Promise 8. Secrets reach a pod by every route, the pod prints them all, and nothing of ours repeats one."""

import base64
import io
import json
import logging
import random
import string
from contextlib import ExitStack, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import yaml
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.cli import samples
from tests.cluster.api import RESOURCES, Transport
from tests.cluster.kubernetes import FAULT
from tests.cluster.objects import DEPLOYMENT, label, name_of
from tests.cluster.resource import Resource
from tests.cluster.simulation import Simulation, digest_of
from tests.compat.samples import env as image_env
from tests.crash.stories import deploy
from vllm_fleet.cli.main import run
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import NotFound
from vllm_fleet.manifests.revision import ImagePin

IN_SECRETS = (
    *("hub-token", "api-key", "key-ref", "env-from", "sidecar-key-ref", "init-env-from"),
    *("volume", "items", "sub-path", "projected", "sidecar-volume", "init-volume"),
)
IN_FILES = {
    "lines": "-----BEGIN FAKE-----\r\nfirstlineoffile\r\n{}\r\n-----END FAKE-----\r\n",
    "json": '{{"upstream": {{"phrase": "{}"}}}}',
    "ini": "[default]\nphrase = {}\n",
}
IN_THE_SPEC = (
    "variable",
    "sidecar-variable",
    "init-variable",
    "flag",
    "sidecar-flag",
    "annotation",
    "header",
)
ROUTES = (*IN_SECRETS, *IN_FILES, *IN_THE_SPEC)
TRACE = 8
"""So many characters of a secret in a row are a leak."""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def secret_objects(secrets):
    contents = {route: f"{secrets[route]}\n" for route in IN_SECRETS}
    contents |= {route: form.format(secrets[route]) for route, form in IN_FILES.items()}
    for name, content in contents.items():
        metadata = {"name": name, "namespace": "ml"}
        yield {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": encoded(content)}}


def spec_with(secrets, **variables):
    def literal(route):
        return {"name": "UPSTREAM_PHRASE", "value": secrets[route]}

    def key_ref(route):
        return {"name": "GREETING", "valueFrom": {"secretKeyRef": {"name": route, "key": "k"}}}

    def mounts(*routes):
        return [{"name": route, "mountPath": f"/run/{route}"} for route in routes]

    whole = ("volume", "sub-path", "sidecar-volume", "init-volume", *IN_FILES)
    volumes = [{"name": route, "secret": {"secretName": route}} for route in whole]
    volumes += [
        {"name": "items", "secret": {"secretName": "items", "items": [{"key": "k", "path": "file"}]}},
        {"name": "projected", "projected": {"sources": [{"secret": {"name": "projected"}}]}},
    ]
    one_file = {"name": "sub-path", "mountPath": "/etc/file", "subPath": "k"}
    probe = {"path": "/", "port": 9000, "httpHeaders": [{"name": "X-Greeting", "value": secrets["header"]}]}
    vllm = {
        "name": "vllm",
        "envFrom": [{"secretRef": {"name": "env-from"}}],
        "volumeMounts": [*mounts("volume", "items", "projected", *IN_FILES), one_file],
    }
    sidecar = {
        "name": "proxy",
        "image": "example.com/proxy",
        "args": [f"--upstream-login={secrets['sidecar-flag']}"],
        "env": [literal("sidecar-variable"), key_ref("sidecar-key-ref")],
        "volumeMounts": mounts("sidecar-volume"),
        "readinessProbe": {"httpGet": probe},
    }
    init = {
        "name": "fetch",
        "image": "example.com/fetch",
        "env": [literal("init-variable")],
        "envFrom": [{"secretRef": {"name": "init-env-from"}}],
        "volumeMounts": mounts("init-volume"),
    }
    others = ({"name": name, "value": value} for name, value in variables.items())
    return {
        "env": [literal("variable"), key_ref("key-ref"), *others],
        "engine": {
            "apiKeySecretRef": {"name": "api-key", "key": "k"},
            "extraArgs": ["--plugin-login", secrets["flag"]],
        },
        "podTemplate": {
            "metadata": {"annotations": {"example.com/greeting": secrets["annotation"]}},
            "spec": {"containers": [vllm, sidecar], "initContainers": [init], "volumes": volumes},
        },
    }


def as_a_deployment(spec):
    template = json.loads(json.dumps(spec["podTemplate"]))
    template["metadata"]["labels"] = {"app": "chat"}
    arguments = ["org/model", *spec["engine"]["extraArgs"]]
    template["spec"]["containers"][0] |= samples.container() | {"args": arguments, "env": spec["env"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "chat"},
        "spec": {"template": template},
    }


class OnlyOurKinds(Transport):
    async def request(self, method, path, *more, **options):
        if path != "/version" and not RESOURCES.keys() & set(path.split("/")[3:]) - {"namespaces"}:
            raise NotFound(path)
        return await super().request(method, path, *more, **options)


class Terminal(ExitStack):
    """Runs commands against the cluster in memory, and keeps all that they and the operator say."""

    def __init__(self, api):
        super().__init__()
        self.said, self._api = {}, api

    def __enter__(self):
        async def look_up_all(_kube, _settings, requests):
            env = image_env() | {"VLLM_IMAGE_TAG": "vllm/vllm-openai:v0.33.0"}
            pin = ImagePin(digest=digest_of("v0.33.0"), env={"amd64": env})
            return {key: dict.fromkeys(key[1].images, pin) for key in requests}

        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self.enter_context(
            patch.object(Kube, "connect", lambda **_: nullcontext(Kube(OnlyOurKinds(self._api))))
        )
        self.enter_context(patch("vllm_fleet.cli.plan.run.look_up_all", look_up_all))
        self.enter_context(patch.dict("os.environ", HF_HUB_OFFLINE="1"))
        self.log, logger = io.StringIO(), logging.getLogger("vllm_fleet")
        logger.addHandler(handler := logging.StreamHandler(self.log))
        self.callback(logger.removeHandler, handler)
        self.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG)
        return self

    def __call__(self, line):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = run(line.split())
        assert code in (0, 1), err.getvalue()
        self.said[f"{len(self.said)}: {line}"] = out.getvalue() + err.getvalue()
        return out.getvalue()

    def file(self, manifest):
        (path := self.folder / f"{manifest['kind']}.json").write_text(json.dumps(manifest))
        return path


def everything_said(secrets, log):
    with Simulation() as stage, Terminal(stage.api) as terminal:
        api = stage.api
        api.log = lambda *_, **__: log
        stage.add_node("gpu", "r580")
        for secret in secret_objects(secrets):
            api.create(secret)
        spec = spec_with(secrets, VLLM_USE_V1="1")
        chat = deploy(stage, "chat", 1, **spec)
        chat.edit(model={"tokenSecretRef": {"name": "hub-token", "key": "k"}})
        chat.wait_phase("Healthy")
        terminal(f"adopt -f {terminal.file(as_a_deployment(spec))}")
        for manifest in (chat.get(), as_a_deployment(spec)):
            offline = f"--image-config {samples.CONFIG} --nodes {samples.DATA / 'nodes.yaml'}"
            terminal(f"check -f {terminal.file(manifest)} {offline} -o json")

        plan = f"plan --to {stage.new_image} --image {stage.old_image}={stage.new_image} --name move"
        terminal(f"{plan} -o json")
        proposal = yaml.safe_load(terminal(f"{plan} -o yaml"))["spec"]
        proposal["overrides"][0]["edits"]["setEnv"] = {FAULT: "crash"}
        migration = Resource(stage, "CUDAMigration", "move", None, proposal | {"paused": True})
        migration.wait_phase("Paused")
        terminal("plan move")
        migration.edit(paused=False)

        def crashed():
            pods = (pod for pod in api.list("Pod") if label(pod, DEPLOYMENT) == "chat")
            return next((pod for pod in pods if "CrashLoopBackOff" in str(pod.get("status"))), None)

        assert "RuntimeError" in terminal(f"diagnose {name_of(stage.wait_for('a crash', crashed))} -n ml")
        chat.wait_phase("RolledBack")
        migration.wait_phase("Paused")
        for line in ("status chat -n ml -o json", "history chat -n ml", "plan move", "plan move -o json"):
            terminal(line)
        report = terminal("report move")

        written = {
            "status": [change.object.get("status") for change in api.history["VLLMDeployment"]],
            "Events": [change.object for change in api.history["Event"]],
            "migration": [change.object for change in api.history["CUDAMigration"]],
        }
        quoting = {name: json.dumps(objects) for name, objects in written.items()}
        quoting |= {"log": terminal.log.getvalue(), "report": report}
        assert [name for name, text in quoting.items() if "RuntimeError" not in text] == []
        return quoting | terminal.said


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate], database=None)
@given(
    seed=st.integers(),
    longest=st.sampled_from([10, 40, 600]),
    separator=st.sampled_from([" ", "', '", "\t\t", "|"]),
)
@example(seed=1, longest=40, separator=" ")
@example(seed=2, longest=600, separator="|")
def test_no_secret_is_repeated(seed, longest, separator):
    """They have no telling name or shape. The shortest all fit in one quote, and longer ones are cut."""
    draw = random.Random(seed)
    letters = {route: draw.choices(string.ascii_lowercase, k=draw.randint(8, longest)) for route in ROUTES}
    secrets = {route: f"fake{''.join(each)}" for route, each in letters.items()}
    printed = draw.sample(list(secrets.values()), len(secrets))
    said = everything_said(secrets, f"RuntimeError: cannot use {separator.join(printed)}\n")

    traces = {
        secret[start : start + TRACE]: route
        for route, secret in secrets.items()
        for start in range(len("fake"), len(secret) - TRACE + 1)
    }
    leaks = {
        (traces[text[start : start + TRACE]], place)
        for place, text in said.items()
        for start in range(len(text))
        if text[start : start + TRACE] in traces
    }
    assert sorted(leaks) == []
