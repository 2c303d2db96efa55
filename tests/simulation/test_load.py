import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from e2e.framework.load import Load, LostRequestError, chat

RUNNING = "vllm:num_requests_running"
FINISHED = b'data: {"choices": [{"finish_reason": "stop"}]}\n\n'
DONE = b"data: [DONE]\n\n"


@contextmanager
def scripted_server(*replies):
    """Answers on kept-alive connections with these bodies in turn. None hangs up instead."""
    remaining = list(replies)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if (body := remaining.pop(0)) is None:
                self.close_connection = True
                return
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send(url, requests, clients=1, **options):
    with Load(url, "chat", clients=clients, max_requests=requests, **options) as load:
        load.wait_until(lambda counts: counts.sent == requests)
    return load.counts


def test_a_healthy_engine_loses_nothing(engine):
    counts = send(engine.url, 40, clients=4, long_streams=1, long_tokens=100, name="forty")
    state = engine.json("/lab/state")

    assert (counts.sent, counts.whole, counts.lost) == (40, 40, 0)
    assert counts.fingerprints == {state["fingerprint"]: 40}
    assert state["clients"]["forty"] == 40
    assert 0 < counts.reused < 38
    assert counts.longest_stream > 100 * 0.002 * 0.9


def test_sigterm_cuts_streams_inside_http_200(start_engine):
    engine = start_engine()
    with Load(engine.url, "chat", clients=2, tokens=30_000, max_requests=2) as load:
        engine.wait_for_metric(RUNNING, 2)
        engine.process.terminate()

    assert load.counts.causes == {"error event in the stream": 2}
    assert engine.process.wait(10) == 0


def test_a_shutdown_timeout_lets_streams_finish(start_engine):
    engine = start_engine("--shutdown-timeout", "600")
    with Load(engine.url, "chat", clients=1, tokens=600, max_requests=1) as load:
        engine.wait_for_metric(RUNNING, 1)
        engine.process.terminate()
        engine.wait_for_log("Shutdown initiated")
        assert engine.request("/health").status == 200
        assert engine.request("/v1/completions", {"prompt": "Hi"}).status == 500

    assert load.counts.whole == 1
    assert engine.process.wait(10) == 0


def test_a_hung_engine_looks_healthy_until_the_deadline(start_engine):
    engine = start_engine(LAB_FAULT="hang")
    assert send(engine.url, 1, deadline=0.3).causes == {"deadline passed": 1}
    assert engine.request("/health").status == 200
    engine.wait_for_metric(RUNNING, 0)


def test_a_request_on_a_stale_connection_is_lost_and_not_retried():
    with scripted_server(FINISHED + DONE, None, FINISHED + DONE) as url:
        counts = send(url, 2)
    assert (counts.whole, counts.reused) == (1, 1)
    assert counts.causes == {"ServerDisconnectedError: Server disconnected": 1}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (FINISHED, "no [DONE]"),
        (DONE, "finish reason None"),
        (FINISHED.replace(b"stop", b"abort") + DONE, "finish reason abort"),
    ],
)
def test_only_a_properly_ended_stream_is_whole(body, cause):
    with scripted_server(body) as url:
        assert send(url, 1).causes == {cause: 1}


def test_chat_returns_the_answer_or_raises(engine):
    assert chat(engine.url, "chat", "Hello").split()
    with pytest.raises(LostRequestError, match="HTTP 404"):
        chat(engine.url, "other", "Hello")
