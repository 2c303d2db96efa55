import uvloop


def pytest_asyncio_loop_factories():
    """The loop that the operator and the webhook run on. Its timers and sockets differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}
