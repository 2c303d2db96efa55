"""The load under which a planned change must lose nothing, and the verdict on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from e2e.framework.deployment import MODEL
from e2e.framework.load import Counts, Load

LEAST_REQUESTS = 2000

_CLIENTS = 16
_SHORT_TOKENS = 2
_TOKEN_SECONDS = 0.02  # The simulated engine's default, which load only slows.


@contextmanager
def lossless(
    url: str, what: str, *, propagation: float, keeps_alive: bool = True, **options: Any
) -> Iterator[Load]:
    """Runs the block under load, then asserts that no request of at least 2,000 was lost.

    Half of the clients are busy on one connection, and none retries. Four more stream for over twice
    `propagation`, which is the deployment's drain.propagation in seconds. `url` must answer already.
    Unless the server `keeps_alive`, few connections need be reused. `options` override fields of the Load.
    """
    long_tokens = math.ceil((2 * propagation + 1) / _TOKEN_SECONDS)
    shape = {"clients": _CLIENTS, "tokens": _SHORT_TOKENS, "long_streams": 4, "long_tokens": long_tokens}
    load = Load(url, **{"model": MODEL, "max_requests": 1_000_000, **shape, **options})
    try:
        with load:
            load.wait_until(lambda counts: counts.lost or counts.reused >= 2 * _CLIENTS)
            yield load
            # Some must follow the change, to show that the clients got over it.
            enough = max(LEAST_REQUESTS, load.counts.sent + 10 * _CLIENTS)
            load.wait_until(lambda counts: counts.lost or counts.sent >= enough, timeout=180)
    finally:
        print(f"{what}: {describe(load.counts)}")
    assert_lossless(load.counts, propagation, keeps_alive=keeps_alive)


def assert_lossless(counts: Counts, propagation: float, *, keeps_alive: bool = True) -> None:
    summary = describe(counts)
    assert counts.lost == 0, summary
    assert counts.whole == counts.sent >= LEAST_REQUESTS, summary
    assert counts.longest_stream > propagation, summary
    # Less than half, because connections turn over, and a pod out of traffic closes each at once.
    assert counts.reused >= counts.sent / 4 or not keeps_alive, summary


def describe(counts: Counts) -> str:
    causes = "".join(f"\n  {count} x {cause}" for cause, count in counts.causes.most_common())
    return (
        f"{counts.lost} lost of {counts.sent}, {counts.reused} on reused connections, "
        f"longest stream {counts.longest_stream:.1f} s{causes}"
    )
