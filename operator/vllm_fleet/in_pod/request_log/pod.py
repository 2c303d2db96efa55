"""What a pod knows of itself: from the downward API, its command line and its environment."""

import hashlib
import hmac
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .asgi import Headers, Json


class Pod:
    def __init__(self, files: Path, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        self._files = files
        flags = _flags(argv)
        keys = flags.get("api-key") or [environ.get("VLLM_API_KEY", "")]
        self.keys = [key.encode(errors="surrogateescape") for key in keys if key]
        self.stores_responses = environ.get("VLLM_ENABLE_RESPONSES_API_STORE", "0") != "0"
        # Adapters are written as NAME=PATH, or in JSON.
        adapters = re.findall(r'([^\s=]+)=|"name": *"(.*?)"', " ".join(flags.get("lora-modules", ())))
        self.models = {"", *(flags.get("served-model-name") or flags[""][-1:]), *map("".join, adapters)}
        self.setups: set[int] = set()
        self.unanswered: dict[Any, None] = {}
        """This process's exchanges that may still stand in the engine's queue, oldest first."""

    def read(self, name: str) -> bytes:
        """Empty for an annotation that is not set."""
        with suppress(OSError):
            return (self._files / name).read_bytes()
        return b""

    def has_uid(self, uid: bytes) -> bool:
        return bool(uid) and hmac.compare_digest(uid, self.read("uid"))

    def grants_access(self, token: bytes) -> bool:
        digest = hashlib.sha256(token).hexdigest().encode()
        return bool(token) and hmac.compare_digest(digest, self.read("access"))

    def has_key(self, authorization: bytes) -> bool:
        scheme, _, key = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and any(hmac.compare_digest(key, each) for each in self.keys)

    def with_key(self, headers: Headers) -> Headers:
        if not self.keys:
            return headers
        others = [header for header in headers if header[0] != b"authorization"]
        return [*others, (b"authorization", b"Bearer " + self.keys[0])]

    def lends_key(self) -> bool:
        """To copies, across a rotation. A pod that serves clients with the current key never does."""
        return self.read("traffic") != b"serving" or bool(self.read("access"))

    def copy_setting(self) -> Json:
        setting: Json = json.loads(self.read("copy") or "{}")
        return setting if setting.get("to") else {}


def _flags(argv: Sequence[str]) -> dict[str, list[str]]:
    """The values of each flag. The words before the first are under the empty name."""
    values: list[str] = []
    flags = {"": values}
    for word in argv:
        if word.startswith("-"):
            name, _, value = word.lstrip("-").partition("=")
            values = flags[name.replace("_", "-")] = [value] if value else []
        else:
            values.append(word)
    return flags
