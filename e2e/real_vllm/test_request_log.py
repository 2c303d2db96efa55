"""The request log against what a real vLLM's clients got."""

import json
from contextlib import closing
from http.client import HTTPConnection

from e2e.framework.pod_files import UID, PodFiles
from e2e.lab import wait_for
from e2e.lab.process import Processes
from e2e.real_vllm import cpu_build
from e2e.real_vllm.servers import serve
from vllm_fleet.api.names import POD_HEADER, PORT, REQUEST_LOG_PATH
from vllm_fleet.manifests.drain import copy_setting
from vllm_fleet.rollout.analysis.request_log import Page

KEY = {"Authorization": "Bearer the-key", "Content-Type": "application/json"}
CHAT = {"messages": [{"role": "user", "content": "Tell me a long story."}], "max_tokens": 4}
ROUTES = {
    "/v1/completions": {"prompt": "Once upon a time", "max_tokens": 4},
    "/v1/chat/completions": CHAT,
    "/v1/messages": CHAT,
    "/v1/responses": {"input": "Tell me a long story.", "max_output_tokens": 4},
    "/invocations": CHAT,
}


def ask(path, body=None, headers=KEY, lines=None):
    with closing(HTTPConnection("127.0.0.1", PORT, timeout=300)) as connection:
        payload = body and json.dumps({"model": "chat", "temperature": 0} | body)
        connection.request("POST" if body else "GET", path, payload, headers)
        with connection.getresponse() as response:
            return b"".join(response.readline() for _ in range(lines)) if lines else response.read()


def recorded(*arguments, **options):
    """What the client got, and the record of it."""

    def clients(after):
        page = Page.model_validate_json(ask(f"{REQUEST_LOG_PATH}?after={after}", headers={POD_HEADER: UID}))
        return page.last, [each for each in page.requests if each.source == "client"]

    last, _ = clients(0)
    reply = ask(*arguments, **options)
    return reply, wait_for("the record", lambda: clients(last)[1], 120)[0]


def text_of(path, document):
    if path == "/v1/responses":
        return document["output"][0]["content"][0]["text"]
    if path == "/v1/messages":
        return document["content"][0]["text"]
    (choice,) = document["choices"]
    return choice.get("text") or choice["message"]["content"]


def test_records_and_copies_agree_with_what_clients_got(tmp_path, monkeypatch):
    pod = PodFiles(tmp_path)
    # The server stands for its own peer, in the lab's network, where the pods' port is free.
    (pod.files / "copy").write_text(copy_setting("all", [("127.0.0.1", UID)]))
    monkeypatch.setenv("PYTHONPATH", str(pod.files))
    monkeypatch.setenv("VLLM_API_KEY", "the-key")
    flags = ("--dtype=float32", "--max-model-len=1024", *pod.flags)
    with serve(Processes(tmp_path / "logs"), "chat", cpu_build.model_path("chat"), *flags, port=PORT):
        found, wanted = {}, {}
        for path, body in ROUTES.items():
            reply, whole = recorded(path, body)
            size = len(text_of(path, json.loads(reply)).encode())
            _, streamed = recorded(path, body | {"stream": True})
            for record in (whole, streamed):
                for side, each in (("original", record.reply), ("copy", record.other)):
                    name = (record.route, record.features, side)
                    found[name] = each and (
                        each.outcome,
                        each.text_bytes,
                        each.truncated,
                        each.tokens if record is whole else each.chunks,
                    )
                    wanted[name] = ("ok", size, True, 4)
        chat = "/v1/chat/completions"
        long = CHAT | {"stream": True, "max_tokens": 40, "ignore_eos": True}
        for outcome, (_, record) in {
            "rejected": recorded(chat, CHAT | {"max_tokens": 10**6}),
            "unauthorized": recorded(chat, CHAT, headers={}),
            "abandoned": recorded(chat, long, lines=4),
        }.items():
            found[outcome], wanted[outcome] = record.reply.outcome, outcome
    assert found == wanted
    assert "request log met" not in (tmp_path / "logs" / "chat.log").read_text()
