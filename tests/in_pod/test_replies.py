"""Replies in the shapes of vLLM 0.32.0."""

import gzip

import pytest

from tests.in_pod.rig import (
    BAD_REQUEST,
    CHAT,
    COMPLETIONS,
    DONE,
    GOOD,
    HANG,
    JSON,
    PROMPT,
    STREAM,
    answer,
    delta,
    encoded,
    event,
    in_virtual_time,
    whole,
)

RESPONSES, MESSAGES, COHERE = "/v1/responses", "/v1/messages", "/cohere/v2/chat"
SPEECH, EMBEDDINGS = "/v1/audio/transcriptions", "/v1/embeddings"
ROLE, WORD, STOP = delta(role="assistant", content=""), delta(content="word"), delta("stop", content="")
USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
CALL = [{"index": 0, "type": "function", "function": {"name": "go", "arguments": "{}"}}]
TRICKY = 'é\n"finish_reason":"error"\\ data: '


def failure(code):
    return {"error": {"message": "No", "type": "Error", "param": None, "code": code}}


def text(words, finish=None):
    return {"choices": [{"index": 0, "text": words, "logprobs": None, "finish_reason": finish}]}


def message(finish="stop", **fields):
    return {"choices": [{"index": 0, "message": {"role": "assistant", **fields}, "finish_reason": finish}]}


def named(kind, **fields):
    return b"event: %b\n%b" % (kind.encode(), event({"type": kind, **fields}))


def response(status, *output):
    usage = {"input_tokens": 7, "output_tokens": 3}
    return {
        "instructions": "Be brief",
        "tools": [{"name": "go"}],
        "output": output,
        "status": status,
        "usage": usage,
    }


OUTPUT = {"type": "message", "status": "completed", "content": [{"type": "output_text", "text": "word"}]}
RESPONDING = [
    named("response.created", response=response("in_progress")),
    named("response.output_text.delta", delta="word"),
    named("response.output_text.done", text="word"),
]
MESSAGING = [
    named("message_start", message={"content": [], "stop_reason": None, "usage": {"input_tokens": 7}}),
    named("content_block_delta", delta={"type": "thinking_delta", "thinking": "word"}),
]
COHERING = named("content-delta", delta={"message": {"content": {"text": "word"}}})

CASES = {
    "chat": (CHAT, answer(ROLE, WORD, WORD, STOP, DONE), "ok", 8),
    "text that looks like the protocol": (
        CHAT,
        answer(*[delta(content=TRICKY)] * 9, STOP),
        "ok",
        9 * len(TRICKY.encode()),
    ),
    "escapes": (CHAT, answer(*[delta(content='\n"é')] * 9, STOP), "ok", 36),
    "reasoning up to the limit": (CHAT, answer(ROLE, delta(reasoning="word"), delta("length")), "ok", 4),
    "a tool call alone": (CHAT, answer(ROLE, delta(tool_calls=CALL), delta("tool_calls")), "ok", 4),
    "keep-alive comments": (CHAT, answer(b": keep-alive\n\n", WORD, STOP), "ok", 4),
    "no content": (CHAT, answer(ROLE, STOP, DONE), "empty", 0),
    "no finish reason": (CHAT, answer(ROLE, WORD, DONE), "cut", 4),
    "only DONE": (CHAT, answer(DONE), "cut", 0),
    "an error event": (CHAT, answer(WORD, event(failure(500)), DONE), "error", 4),
    "an error among many tokens": (
        CHAT,
        answer(*[WORD] * 5, event(failure(500)), *[WORD] * 5, STOP),
        "error",
        40,
    ),
    "a refusal in a stream": (CHAT, answer(event(failure(400)), DONE), "rejected", 0),
    "aborted": (CHAT, answer(WORD, delta("abort"), DONE), "error", 4),
    "an event that is not JSON": (CHAT, answer(WORD, b"data: {oops\n\n", STOP), "error", 4),
    "whole": (CHAT, whole(message(content="word")), "ok", 4),
    "whole tool call": (CHAT, whole(message(content=None, tool_calls=CALL)), "ok", 4),
    "whole and empty": (CHAT, whole(message(content="", tool_calls=[])), "empty", 0),
    "whole and aborted": (CHAT, whole(message("abort", content="word")), "error", 4),
    "whole with no choices": (CHAT, whole({"choices": []}), "empty", 0),
    "400": (CHAT, BAD_REQUEST, "rejected", 0),
    "503": (CHAT, whole(failure(503), 503), "error", 0),
    "an old refusal in 200": (
        EMBEDDINGS,
        whole({"object": "error", "message": "No", "code": 400}),
        "rejected",
        0,
    ),
    "completion": (COMPLETIONS, answer(*[event(text("word"))] * 9, event(text("", "length"))), "ok", 36),
    "whole completion": (COMPLETIONS, whole(text("word", "stop")), "ok", 4),
    "responses": (
        RESPONSES,
        answer(*RESPONDING, named("response.completed", response=response("completed", OUTPUT))),
        "ok",
        4,
    ),
    "responses cut": (RESPONSES, answer(*RESPONDING), "cut", 4),
    "whole response": (RESPONSES, whole(response("incomplete", OUTPUT)), "ok", 4),
    "empty response": (RESPONSES, whole(response("completed")), "empty", 0),
    "cancelled response": (RESPONSES, whole(response("cancelled", OUTPUT)), "error", 4),
    "background response": (RESPONSES, whole(response("queued")), "ok", 0),
    "messages": (
        MESSAGES,
        answer(*MESSAGING, named("message_delta", delta={"stop_reason": "max_tokens"})),
        "ok",
        4,
    ),
    "messages cut": (MESSAGES, answer(*MESSAGING, named("message_stop")), "cut", 4),
    "messages error": (
        MESSAGES,
        answer(*MESSAGING, named("error", error={"type": "internal_error"})),
        "error",
        4,
    ),
    "whole message": (
        MESSAGES,
        whole({"content": [{"type": "tool_use", "name": "go"}], "stop_reason": "tool_use"}),
        "ok",
        2,
    ),
    "cohere": (
        COHERE,
        answer(COHERING, named("message-end", delta={"finish_reason": "COMPLETE"}), DONE),
        "ok",
        4,
    ),
    "cohere error": (
        COHERE,
        answer(COHERING, named("message-end", delta={"finish_reason": "ERROR"})),
        "error",
        4,
    ),
    "token ids": (
        "/inference/v1/generate",
        whole({"choices": [{"token_ids": [1, 2], "finish_reason": "stop"}]}),
        "ok",
        8,
    ),
    "transcription": (SPEECH, whole({"text": "word", "usage": {"type": "duration", "seconds": 3}}), "ok", 4),
    "transcription as text": (SPEECH, answer(b"word", kind="text/plain"), "ok", 0),
    "empty transcription": (SPEECH, whole({"text": ""}), "empty", 0),
    "embedding": (EMBEDDINGS, whole({"data": [{"index": 0, "embedding": [-0.1, 0.2]}]}), "ok", 0),
    "base64": (EMBEDDINGS, whole({"data": [{"index": 0, "embedding": "AAAA"}]}), "ok", 0),
    "bytes": (EMBEDDINGS, answer(b"\0\1", kind="application/octet-stream"), "ok", 0),
    "NaN": (EMBEDDINGS, whole({"data": [{"index": 0, "embedding": [None, None]}]}), "empty", 0),
    "one NaN": (EMBEDDINGS, whole({"data": [{"embedding": [0.1]}, {"embedding": [None]}]}), "empty", 0),
    "base64 NaN": (EMBEDDINGS, whole({"data": [{"embedding": "////f////3////9/"}]}), "empty", 0),
    "no vector": (EMBEDDINGS, whole({"data": []}), "empty", 0),
    "huge vectors": (
        EMBEDDINGS,
        answer(b'{"data":[{"embedding":[', b"0.1," * 2**21, b"0]}]}", kind=JSON),
        "ok",
        0,
    ),
    "cohere embed": ("/v2/embed", whole({"embeddings": {"float": [[0.1]]}}), "ok", 0),
    "pooling": ("/pooling", whole({"data": [{"index": 0, "data": [[0.1]]}]}), "ok", 0),
    "classify": ("/classify", whole({"data": [{"label": "a", "probs": [1.0]}]}), "ok", 0),
    "score": ("/v1/score", whole({"data": [{"index": 0, "score": 0.0}]}), "ok", 0),
    "rerank": ("/rerank", whole({"results": [{"document": {"text": "a"}, "relevance_score": 0.5}]}), "ok", 0),
    "invocation that chats": ("/invocations", whole(message(content="word")), "ok", 4),
    "invocation that embeds": ("/invocations", whole({"data": [{"embedding": [1]}]}), "ok", 0),
    "an unknown encoding": (CHAT, answer(b"\x8b\x03", kind=JSON, content_encoding="br"), "ok", 0),
    "no inference": ("/tokenize", whole({"count": 1}), "ok", 0),
}


@pytest.mark.parametrize(("path", "script", "outcome", "size"), CASES.values(), ids=CASES)
@in_virtual_time
async def test_the_outcome_is_what_the_client_got_and_the_reply_is_unchanged(
    network, path, script, outcome, size
):
    pod = network.start()
    pod.server.script = script
    _, body = await pod.ask(path=path)
    (record,) = await pod.records()
    assert (record.reply.outcome, record.reply.text_bytes) == (outcome, size)
    assert body == b"".join(step for step in script if isinstance(step, bytes))


@pytest.mark.parametrize("step", [1, 7, 10_000])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("streamed", [True, False])
@in_virtual_time
async def test_chunks_and_compression_change_nothing(network, step, encoding, streamed):
    data = encoded(message("length", content="é" * 20) | USAGE)
    if streamed:
        data = ROLE + delta(content="é") * 20 + delta("length") + event({"choices": []} | USAGE) + DONE
    data = gzip.compress(data) if encoding == "gzip" else data
    chunks = [data[at : at + step] for at in range(0, len(data), step)]
    script = answer(*chunks, content_encoding=encoding, **({} if streamed else {"kind": JSON}))
    reply = (await network.start().record(script)).reply
    assert (reply.outcome, reply.text_bytes, reply.truncated) == ("ok", 40, True)
    assert (reply.tokens, reply.tokens_are_exact, reply.prompt_tokens) == (3, True, 7)


@in_virtual_time
async def test_the_times_are_those_of_content_and_tokens_do_not_depend_on_chunks(network):
    pod = network.start()
    for chunks in ([WORD] * 12, [delta(content="word" * 4)] * 3):
        reply = (await pod.record(answer(ROLE, 1, b": keep-alive\n\n", 2, *chunks, 1, STOP, 0.5, DONE))).reply
        assert (reply.first_token, reply.seconds, reply.silent) == pytest.approx((3, 4.5, 1.5), abs=0.01)
        assert (reply.tokens, reply.tokens_are_exact, reply.called_tool) == (12, False, False)
        assert reply.chunks == len(chunks)
    assert (await pod.record(whole(message(tool_calls=CALL)))).reply.called_tool


THOUGHT = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "word"}]}
THINKING = named("response.reasoning_text.delta", delta="word")
SAYING = named("content_block_delta", delta={"type": "text_delta", "text": "word"})
TURN_ENDS = named("message_delta", delta={"stop_reason": "end_turn"})


@pytest.mark.parametrize(
    ("path", "script", "reasoning", "said"),
    [
        (CHAT, answer(ROLE, *[delta(reasoning="word")] * 9, STOP), 36, 0),
        (CHAT, answer(*[delta(reasoning_content="word")] * 5, *[WORD] * 9, STOP), 20, 36),
        (CHAT, answer(*[delta(content="thinking")] * 9, STOP), 0, 72),
        (CHAT, whole(message(reasoning="word", content=None)), 4, 0),
        (CHAT, whole(message(reasoning="word", content="word")), 4, 4),
        (COMPLETIONS, answer(*[event(text("reasoning"))] * 9, event(text("", "stop"))), 0, 81),
        (
            RESPONSES,
            answer(*[THINKING] * 9, named("response.completed", response=response("completed", THOUGHT))),
            4,
            0,
        ),
        (RESPONSES, whole(response("completed", THOUGHT, OUTPUT)), 4, 4),
        (MESSAGES, answer(*MESSAGING, *[MESSAGING[1]] * 9, TURN_ENDS), 40, 0),
        (MESSAGES, answer(*MESSAGING, *[MESSAGING[1]] * 4, *[SAYING] * 9, TURN_ENDS), 20, 36),
    ],
)
@in_virtual_time
async def test_reasoning_alone_is_no_answer(network, path, script, reasoning, said):
    pod = network.start()
    pod.server.script = script
    await pod.ask(path=path)
    (record,) = await pod.records()
    assert (record.reply.reasoning_bytes, record.reply.answer_bytes) == (reasoning, said)
    assert record.reply.outcome == ("ok" if said else "empty")


def arguments(*parts):
    return [delta(tool_calls=[{"function": {"arguments": part}}]) for part in parts]


def inputs(*parts):
    return [
        named("content_block_delta", delta={"type": "input_json_delta", "partial_json": part})
        for part in parts
    ]


def contents(*parts, index=0):
    return [delta(index=index, content=part) for part in parts]


FORMAT = {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("path", "fields", "script", "is_json"),
    [
        (CHAT, {}, whole(message(content="Let me look.", tool_calls=CALL)), True),
        (CHAT, {}, answer(WORD, *arguments('{"a"', ":1}", ' {"b":2}'), STOP), True),
        (CHAT, {}, answer(*arguments('{"a"', ":1}", "}"), STOP), False),
        (CHAT, {}, whole(message(content="{}")), False),
        (CHAT, FORMAT, whole(message(reasoning="word", content="{}")), True),
        (CHAT, FORMAT, whole(message(content="```json\n{}\n```")), False),
        (CHAT, FORMAT, answer(*contents("[", *['"é\\n",'] * 9, "1]"), STOP), True),
        (
            CHAT,
            FORMAT | {"n": 2},
            answer(*contents("["), *contents("{}", index=1), *contents("]"), STOP),
            True,
        ),
        (MESSAGES, {}, answer(SAYING, *inputs("[", *["1,"] * 9, "1]"), TURN_ENDS), True),
        (MESSAGES, {}, answer(SAYING, *inputs("[", *["1,"] * 9), TURN_ENDS), False),
    ],
)
@in_virtual_time
async def test_arguments_and_formats_are_checked_to_be_json(network, path, fields, script, is_json):
    assert (await network.start().record(script, STREAM | fields, path=path)).reply.is_json == is_json


@in_virtual_time
async def test_only_the_first_request_for_a_format_is_marked(network):
    pod, marks = network.start(), []
    for pattern in "aab":
        reply = (await pod.record(whole(message(content="a")), STREAM | {"guided_regex": pattern})).reply
        marks.append(reply.is_first_use)
    assert marks == [True, False, True]


@in_virtual_time
async def test_every_choice_must_finish(network):
    script = answer(WORD, delta(index=1, content="word"), STOP, DONE)
    assert (await network.start().record(script, STREAM | {"n": 2})).reply.outcome == "cut"


@pytest.mark.parametrize(
    ("script", "outcome", "silent"),
    [
        (whole({}, after=HANG), "abandoned", 10),
        (answer(ROLE, HANG), "abandoned", 10),
        (answer(WORD, 1, WORD, HANG), "abandoned", 9),
        (answer(*[WORD, 0.3] * 100), "abandoned", 0.1),
        (answer(WORD, STOP, HANG), "ok", 10),
    ],
)
@in_virtual_time
async def test_a_client_that_hangs_up_is_told_from_one_that_had_it_all(network, script, outcome, silent):
    reply = (await network.start().record(script, patience=10)).reply
    assert (reply.outcome, reply.silent) == (outcome, pytest.approx(silent, abs=0.01))


@pytest.mark.parametrize("before", [[], answer(WORD)])
@in_virtual_time
async def test_an_exception_is_an_error_and_goes_on_to_the_server(network, before):
    pod = network.start()
    pod.server.script = [*before, KeyError("a")]
    with pytest.raises(KeyError):
        await pod.ask()
    assert (await pod.records())[0].reply.outcome == "error"


@in_virtual_time
async def test_a_401_for_the_right_key_is_the_builds_fault(network):
    pod = network.start(key="right")
    script = whole({}, 401)
    outcomes = [
        (await pod.record(script, headers={"authorization": f"Bearer {key}"})).reply.outcome
        for key in ("wrong", "right")
    ]
    assert outcomes == ["unauthorized", "rejected"]


FORM = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'


@pytest.mark.parametrize(
    ("path", "body", "features"),
    [
        (
            CHAT,
            PROMPT
            | {"stream": False, "tools": [], "logprobs": False, "n": 1, "response_format": {"type": "text"}},
            "",
        ),
        (
            CHAT,
            STREAM | {"tools": [{}], "response_format": {"type": "json_object"}, "n": 2},
            "stream tools format many",
        ),
        (
            CHAT,
            PROMPT | {"messages": [{"content": [{"type": "input_audio"}]}], "logprobs": True},
            "media logprobs",
        ),
        (COMPLETIONS, {"model": "chat", "prompt": ["a", "b"], "logprobs": 0}, "logprobs many"),
        (COMPLETIONS, {"model": "chat", "prompt": [1, 2], "structured_outputs": {"regex": "a"}}, "format"),
        (COMPLETIONS, {"prompt": "a" * 2**22, "model": "chat", "stream": True}, "stream uncopyable"),
        (RESPONSES, {"model": "chat", "input": "a", "text": {"format": {"type": "json_schema"}}}, "format"),
        (
            SPEECH,
            FORM % (b"model", b"chat") + FORM % (b"stream", b"true") + FORM % (b"file", b"\xff"),
            "stream media",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
@in_virtual_time
async def test_the_kind_of_request_is_recorded(network, path, body, features):
    record = await network.start().record(BAD_REQUEST, body, "/llm" + path, root_path="/llm")
    assert (record.route, record.model, record.features) == (path, "chat", tuple(features.split()))
    assert record.size == len(body if isinstance(body, bytes) else encoded(body))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 100_000,
        b'{"model": 1, "messages": 2, "tools": 3, "text": 4}',
        b'{"model": "\\ud800", "prompt": "\\ud800"}',
    ],
    ids=lambda value: str(value)[:20],
)
@in_virtual_time
async def test_a_malformed_request_is_recorded_like_any_other(network, body, caplog):
    pod = network.start()
    assert [(await pod.record(script, body)).reply.outcome for script in (BAD_REQUEST, GOOD)] == [
        "rejected",
        "ok",
    ]
    assert caplog.messages == []
