"""What a revision computes for the built-in prompts, kept for when none of its pods can be asked."""

import base64
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import aiohttp
from pydantic import TypeAdapter

from vllm_fleet.checks.verify import results
from vllm_fleet.checks.verify.prompts import ADAPTER_PROMPTS, BUILT_IN
from vllm_fleet.checks.verify.results import Results
from vllm_fleet.checks.verify.tasks import ATTEMPTS
from vllm_fleet.clients.vllm.client import EngineClient, Kind, ServedModel
from vllm_fleet.clients.vllm.endpoint import Endpoint
from vllm_fleet.clients.vllm.failures import Broken, Disconnected, Hung, Refused

MAX_BYTES = 6000
# To be raised with any change to the built-in prompts, or to what is stored.
_FORMAT = "1:"
_MAX_UNPACKED_BYTES = 2**20
_MOST_ADAPTERS = 24


@dataclass(frozen=True)
class ReferenceOutputs:
    model: ServedModel
    answers_chats: bool
    results: Mapping[str, Results]
    """By adapter, and under "" for the base model."""


_JSON = TypeAdapter(ReferenceOutputs)


async def record_reference(session: aiohttp.ClientSession, endpoint: Endpoint) -> str:
    """Harmless to a serving pod. Raises `EngineError`."""
    engine = EngineClient(session, endpoint, attempts=ATTEMPTS)
    model = await engine.discover()
    found = {} if model.kind is Kind.UNKNOWN else {"": await results.record(engine, BUILT_IN)}
    for name in islice(model.adapters if found else (), _MOST_ADAPTERS):
        try:
            found[name] = await results.record(await engine.named(name), BUILT_IN[:ADAPTER_PROMPTS])
        except (Disconnected, Hung):
            raise
        except (Broken, Refused):
            continue  # One broken adapter must not cost the others their reference.
    reference = ReferenceOutputs(model, model.kind is Kind.GENERATES and await _answers_chats(engine), found)
    for smaller in _ever_smaller(reference):
        if len(text := _packed(smaller)) <= MAX_BYTES:
            return text
    raise Broken(endpoint.name, "gives answers that are too large to store")


def parse_reference(text: str) -> ReferenceOutputs | None:
    """None if it is damaged, or of another format."""
    if not text.startswith(_FORMAT):
        return None
    try:
        unpacker = zlib.decompressobj()
        document = unpacker.decompress(base64.b64decode(text.removeprefix(_FORMAT)), _MAX_UNPACKED_BYTES)
        return _JSON.validate_json(document) if unpacker.eof else None  # At its end is a checksum.
    except (ValueError, zlib.error):
        return None


async def _answers_chats(engine: EngineClient) -> bool:
    with suppress(Refused):
        return (await engine.stream(BUILT_IN[0], 1, chat=True)).tokens > 0
    return False


def _packed(reference: ReferenceOutputs) -> str:
    return _FORMAT + base64.b64encode(zlib.compress(_JSON.dump_json(reference), 9)).decode()


def _ever_smaller(reference: ReferenceOutputs) -> Iterator[ReferenceOutputs]:
    """Fewer prompts for each adapter, and then fewer adapters."""
    for prompts in range(ADAPTER_PROMPTS, 0, -1):
        kept = {name: each.first(prompts) if name else each for name, each in reference.results.items()}
        yield replace(reference, results=kept)
    while kept:
        adapters = {name: path for name, path in reference.model.adapters.items() if name in kept}
        model = replace(reference.model, names=(reference.model.name, *adapters), adapters=adapters)
        yield replace(reference, model=model, results=dict(kept))
        kept.popitem()
