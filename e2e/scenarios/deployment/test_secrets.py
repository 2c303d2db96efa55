"""Marked secrets, the failures that might repeat them, and a search of all that the product writes."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e.framework.deployment import MODEL, Deployment
from e2e.framework.installation import HUB_PORT, Operator
from e2e.framework.migration import Migration
from e2e.framework.rollouts import SMOKE
from e2e.framework.webhook import Webhook, gpu_pod
from e2e.lab import wait_for

pytestmark = pytest.mark.slow

# None has the shape of a token, so no pattern can find one by itself.
HUB_TOKEN, API_KEY, PULL, LITERAL, FLAG, PROXY = MARKERS = [
    f"marked{word}" for word in ("hub", "api", "pull", "literal", "flag", "proxy")
]
DENIER = f"127.0.0.1:{HUB_PORT}"
LOGIN = {"name": "UPSTREAM_LOGIN", "value": LITERAL}
WITH_SECRETS = {
    "model": {"name": MODEL, "tokenSecretRef": {"name": "keys", "key": "hub"}},
    "engine": {"apiKeySecretRef": {"name": "keys", "key": "api"}},
    "env": [LOGIN],
    "rollout": {"steps": [SMOKE], "keepPrevious": "1s"},
}


def basic(password):
    return base64.b64encode(f"me:{password}".encode()).decode()


@pytest.fixture
def heard():
    """What reaches a hub, registry and proxy in one, which refuses every login and repeats it."""
    logins = []

    class Denier(BaseHTTPRequestHandler):
        def do_GET(self):
            login = self.headers["Authorization"] or self.headers["Proxy-Authorization"] or ""
            logins.append(login)
            body = json.dumps({"errors": [{"message": f"{login} is not welcome"}]}).encode()
            self.send_response(407 if self.command == "CONNECT" else 401, f"Not {login}")
            self.send_header("WWW-Authenticate", 'Basic realm="lab"')
            self.send_header("X-Error-Message", login)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_CONNECT = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", HUB_PORT), Denier) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield logins
        server.shutdown()


@pytest.fixture
def talkative(lab, installation):
    installation.stop()
    env = {"HTTPS_PROXY": f"http://me:{PROXY}@{DENIER}", "NO_PROXY": "127.0.0.1"}
    operator = Operator(lab, ("vllm-fleet", "operator", "--log-level=debug"), env)
    operator.start()
    yield operator
    operator.stop()
    Migration(lab).delete()


def plant(lab, namespace):
    config = json.dumps({"auths": {DENIER: {"auth": basic(PULL)}}})
    secrets = {
        "keys": {"stringData": {"hub": HUB_TOKEN, "api": API_KEY}},
        "pull": {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}},
    }
    for name, content in secrets.items():
        metadata = {"name": name, "namespace": namespace}
        lab.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **content})


def failures(image):
    """By name: a spec, and the words by which its status shows that the failure has happened."""
    keys = [{"name": k, "valueFrom": {"secretKeyRef": {"name": "keys", "key": k}}} for k in ("hub", "api")]
    script = "import os; raise RuntimeError(' and '.join(map(os.getenv, ('hub', 'api', 'UPSTREAM_LOGIN'))))"
    blabber = {"name": "login", "image": image, "command": ["python3", "-c", script], "env": [*keys, LOGIN]}
    pulling = {"spec": {"imagePullSecrets": [{"name": "pull"}]}}
    return {
        "denied": ({"image": f"{DENIER}/private:1", "podTemplate": pulling}, "denies access"),
        "proxied": ({"image": "registry.invalid/private:1"}, "registry.invalid"),
        "blabbing": ({"podTemplate": {"spec": {"initContainers": [blabber]}}}, "RuntimeError: "),
        "misspelt": ({"engine": {"extraArgs": ["--upstream-api-key", FLAG]}}, "unrecognized arguments"),
        "keyed": ({"engine": {"extraArgs": [f"--api-key={FLAG}"]}}, "may not set --api-key"),
        "refused": ({"podTemplate": {"spec": {"hostname": f"{LITERAL}!"}}}, "Invalid value"),
    }


def test_no_secret_reaches_a_log_status_event_or_report(lab, namespace, heard, talkative, old_image, image):
    lab.add_node("gpu")
    plant(lab, namespace)
    every_status = ("--all-namespaces", "--watch", "-o", "jsonpath={.status}")
    watches = [lab.spawn(kind, ["kubectl", "get", kind, *every_status]) for kind in ("vllm", "cudamigration")]
    chat = Deployment(lab, namespace).apply(old_image.reference, **WITH_SECRETS)
    failing = {
        Deployment(lab, namespace, name).apply(**{"image": image.reference} | WITH_SECRETS | spec): words
        for name, (spec, words) in failures(image.reference).items()
    }
    printed = []
    for deployment, words in failing.items():
        status = deployment.wait_status(words, lambda status, words=words: words in json.dumps(status), 120)
        print(deployment.name, status["message"])
        printed.append(deployment.cli("status", "-o", "json", check=False))
        if deployment.name == "blabbing":
            pod = deployment.pods()[0]["metadata"]["name"]
            said = (lab.pod_log(namespace, pod, previous, "login") for previous in (False, True))
            assert f"{HUB_TOKEN} and {API_KEY} and {LITERAL}" in "".join(said)
        lab.api.delete("VLLMDeployment", deployment.name, namespace)
    sent = {f"Bearer {HUB_TOKEN}", f"Basic {basic(PULL)}", f"Basic {basic(PROXY)}"}
    wait_for("each login to have been refused", lambda: sent <= set(heard))

    chat.wait_phase("Healthy")
    migration = Migration(lab).apply(
        images=[{"from": old_image.reference, "to": image.reference}],
        overrides=[{"namespace": namespace, "name": "chat", "edits": {"removeEnv": [LOGIN["name"]]}}],
    )
    migration.wait_phase("Completed", timeout=180)
    assert chat.get()["spec"]["env"] == []
    printed += [migration.cli("report", "-o", form) for form in ("markdown", "html")]
    printed += [migration.cli("status", "-o", "json"), migration.cli("undo")]
    migration.wait_phase("RolledBack", timeout=180)
    assert (chat.get()["spec"]["env"], chat.status["stable"]["digest"]) == ([LOGIN], old_image.digest)

    for watch in watches:
        watch.stop()
    events = [each for each in lab.api.list("Event") if each["source"].get("component") == "vllm-fleet"]
    written = {
        "the log": talkative.log,
        "the deployments' statuses": watches[0].log.read_text(),
        "the migration's statuses": watches[1].log.read_text(),
        "the Events": json.dumps(events),
        "the reports": "".join(each.stdout + each.stderr for each in printed),
    }
    assert all("chat" in text or "Healthy" in text for text in written.values())
    assert leaks(written) == []


@pytest.mark.usefixtures("installation")
def test_no_pull_secret_reaches_the_gates_log_or_its_warning(lab, namespace, heard):
    lab.add_node("gpu")
    plant(lab, namespace)
    pod = gpu_pod(namespace, f"{DENIER}/private:1")
    pod["spec"]["imagePullSecrets"] = [{"name": "pull"}]

    def warning():
        said = lab.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(pod)).stderr
        return "denies access" in said and said

    with Webhook(lab, replicas=1) as webhook:
        written = {"the warning": wait_for("the gate to be refused", warning), "the log": webhook.log}

    assert f"Basic {basic(PULL)}" in heard
    assert leaks(written) == []


def leaks(written):
    forms = [*MARKERS, basic(PULL), basic(PROXY)]
    return [(place, form) for place, text in written.items() for form in forms if form in text]
