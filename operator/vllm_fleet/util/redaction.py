"""What looks like a secret, by its name or by its shape, and how it is kept out of what we print or store."""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

MASK = "[redacted]"
REDACTED = "REDACTED"
"""The mask in manifests, where brackets would mean a list."""


class Strictness(IntEnum):
    """Each level hides all that the one before does."""

    USABLE = 0
    """What is plainly a secret, in a manifest that has to work when it is applied."""
    PRINTED = 1
    """Also whatever has the shape of one."""
    STATUS = 2
    """Also the value of any variable that is not known to be a setting or a path."""
    PUBLISHED = 3
    """Every variable but switches and small numbers."""


_TOKEN = r"(?<![be]os_)(?<!pad_)(?<!end_)(?<!start_)token"
_WORD = rf"(?:{_TOKEN}|(?:api|access|account|secret)[-_]?key|password|secret)"
_SUFFIX = "pat|pass|pwd|auth"
_NAME = re.compile(
    rf"(?i)(^|[-_])(token|(api)?key|api_keys|key_id|secret|passw(or)?d|credentials?|{_SUFFIX})$"
    r"|(^|_)(hf_token|(access|auth|api)_token|api_?key|secret|password)_(?!\w*(file|path|dir|name)$)\w+$"
)
_LOOSE_NAME = re.compile(
    rf"(?i)(?:(?:^|[-_])(?:key|{_SUFFIX})|token|apikey|secret|passw(?:or)?d|credentials?)(?:$|[-_\d])"
)
_FLAG = re.compile(rf"(?i)--(?:[\w-]*[-_])?{_WORD}")
_LOOSE_FLAG_NAME = re.compile(r"(?i)--.*(?:token|(?:key|secret|password)s?)")
# Diagnoses quote these, so their values stay readable.
_SETTING = re.compile(r"(?:VLLM|HF|NCCL|CUDA|NVIDIA|(?:PY)?TORCH|TRITON|FLASHINFER|OMP|LD|UCX|GLOO)_\w+")
_SWITCH = "[01]|true|false|yes|no|on|off|none|enabled|disabled|optional|required|basic|oidc|oauth2?|jwt"
_SWITCH_OR_REFERENCE = re.compile(rf"(?i)|{_SWITCH}|\$\(\w+\)")
_KEY_FILE = re.compile(r"(/[\w.-]+)+\.(json|pem|key)")
_PATHS = re.compile(r"(?:/[-\w.]*)+(?::(?:/[-\w.]*)+)*")

# A token starts a word, or follows an escape that ends in a letter or a digit.
_START = r"(?:\b|(?<=\\[nrt])|(?<=%\w\w)|(?<=%25\w\w)|(?<=\\x\w\w)|(?<=\\u\w{4}))"
_PREFIX = "(?:sk-|nvapi-|glpat-)"
_VALUE = r"""(\[[^\]]{0,2000}\]|\\?"[^"]{0,2000}"|'[^']{0,2000}'|[^\s&]+)"""
_LOOSE_FLAG = r"--[-\w]{0,40}(?:key|token|secret|password)"
# Each has one group: the secret. None matches a reference, which starts with a dollar sign.
_SHAPES = (
    rf"{_START}({_PREFIX}(?=[-\w]{{0,200}}[A-Z0-9])[-\w]{{16,}}|gh[pousr]_\w{{20,}}|github_pat_\w+)",
    rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}}|eyJ[-\w]{{8,}}\.[-\w.]+|AIza[-\w]{{10,}}|ya29\.[-\w.]+)",
    r"(\bhf_[A-Za-z0-9]{20,}|hf_[A-Za-z0-9]{30,})",
    r"://[^/\s:@]*+:([^/\s@$][^/\s@]*+)@",
    r"\bhttps?://([^/\s:@$]{8,})@",
    r"(?i)[?&](?:sig|[\w-]{0,40}signature)=([^\s\"'&$]+)",
    r"\bcurl\b(?:(?!\bcurl\b)[^\n;|])*? (?:-u|--user) *[\"']?[^\s:]+:([^\s\"'$][^\s\"']*)",
    r"(?:\bBearer|(?i:authorization[:=] *(?:basic|token)|api-key:|configure set \w*key))"
    r" +([^\s\"'$][^\s\"']*)",
    r"(?s)PRIVATE KEY-----\s*+((?:(?!PRIVATE KEY-----).)+?)-----END",
    rf"(?i)(?:--(?:[\w-]{{0,40}}[-_])?{_WORD} +|{_WORD}(?:=|\": *))"
    r"[\"']?([^\s\"'$-][^\s\"'&]*)",
    rf"_(?:{_SUFFIX.upper()})=[\"']?(?!(?i:{_SWITCH})\b)([^\s\"'$-][^\s\"'&;]*)",
)
_LOOSE_SHAPES = (
    rf"{_START}({_PREFIX}[-\w]+|hf_(?!hub_|overrides|config|token\b|transfer|xet\b)\w+)",
    r"://([^/\s]+|[^/\s:]{1,200}:(?!\d+/)\S{1,200}?)@",
    # A flag may take several values, so all go up to the next flag: in a list, then in a command line.
    rf"""{_LOOSE_FLAG}\\?["'],\s*(\\?["'](?!--)[^"']*["'](?:,\s*\\?["'](?!--)[^"']*["'])*)""",
    rf"{_LOOSE_FLAG}(?:=|\s+)((?!--)\S+(?:\s+(?!--)\S+)*)",
    rf"""(?xi)(?:
        \bbearer\s+ | authorization["']?:\s*["']?(?:basic|token)\s+
      | (?:key|token|secret|password|passwd|signature|credential|\bsig|(?-i:_(?:{_SUFFIX.upper()})))
        \\?["']?(?:=|%3D|:\ ?(?=[\\"'\[]))
      | (?:[-_]key|apikey|[-_]token|secret|password|passwd)(?::\s*|\s+=\s+)
        # A variable whose name goes on, such as HF_TOKEN_RO, and not vLLM's token_ids.
      | (?-i:(?:KEY|TOKEN|SECRET|PASSWORD)(?:_[A-Z0-9_]{{1,30}}|\d{{1,3}}))\\?["']?(?:=|:\s*)
        # After a bare word, only what is no word itself: long, with a letter and a digit.
      | \b(?:token|password|secret|api[-_\ ]?key)\s+(?:is\s+)?
        (?=["']?(?![-\w+=]{{0,200}}[./:]\w)(?=[-\w+=]{{0,200}}\d)(?=[-\w+=]{{0,200}}[a-z])
           (?!(?-i:[a-z0-9]{{1,12}}(?:-[a-z0-9]{{1,12}})+)(?![-\w]))[-\w+=]{{12}})
        # Prose goes on with a short word, as in "Invalid user token: see ...".
      | token:\s+(?!(?-i:[a-z]{{1,5}})\ )
    ){_VALUE}""",
)


def _spans(text: str, strict: bool) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES + _LOOSE_SHAPES * strict:
        yield from (match.span(1) for match in re.finditer(shape, text))


def redact(text: str, mask: str = MASK, known: Iterable[str] = (), *, strict: bool = True) -> str:
    """Hides what has the shape of a secret, and the `known` ones."""
    spans = [match.span() for secret in known for match in re.finditer(re.escape(secret), text)]
    parts, shown_from = [], 0
    for start, end in sorted([*spans, *_spans(text, strict)]):
        if start >= shown_from:
            parts += [text[shown_from:start], mask]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def is_secret(name: str, value: str, strictness: Strictness = Strictness.USABLE) -> bool:
    """Of a variable."""
    if _SWITCH_OR_REFERENCE.fullmatch(value):
        return False
    if strictness >= Strictness.STATUS and not (value.isdigit() and len(value) < 5):
        is_readable = not _LOOSE_NAME.search(name) and (_SETTING.fullmatch(name) or _PATHS.fullmatch(value))
        if strictness is Strictness.PUBLISHED or not is_readable:
            return True
    is_named = _NAME.search(name) and name != "PWD" and not _KEY_FILE.fullmatch(value)
    return bool(is_named) or any(_spans(value, strictness > Strictness.USABLE))


def traceable(secrets: Iterable[str], strictness: Strictness) -> set[str]:
    """A short one, such as "test", also turns up where it is no secret. In what must work, that does harm."""
    shortest = 8 if strictness in (Strictness.USABLE, Strictness.STATUS) else 6
    return {secret for secret in map(str.strip, secrets) if len(secret) >= shortest}


class Redactor:
    """Learns the secrets of manifests, and hides them there and in any text that quotes them."""

    def __init__(self, *manifests: Any, strictness: Strictness = Strictness.PRINTED) -> None:
        self._strictness, self._is_strict = strictness, strictness > Strictness.USABLE
        self.secrets: set[str] = set()
        self.paths: list[str] = []
        """Where `manifest` has hidden something."""
        for each in manifests:
            self.manifest(each)

    def text(self, text: str) -> str:
        return redact(text, REDACTED, traceable(self.secrets, self._strictness), strict=self._is_strict)

    def manifest(self, value: Any, path: str = "") -> Any:
        if isinstance(value, list):
            return list(self._items(value, path))
        if isinstance(value, dict):
            return {key: self._field(value, key, path) for key in value}
        if not isinstance(value, str) or path.endswith(".image"):
            return value
        for start, end in _spans(value, self._is_strict):
            secret = value[start:end].strip("\"'")
            password = secret.partition(":")[2] if value.endswith("://", 0, start) else ""
            self.secrets.update(
                each for each in (secret, password) if not _SWITCH_OR_REFERENCE.fullmatch(each)
            )
        shown = self.text(value)
        self.paths += [path] * (shown != value)
        return shown

    def _field(self, parent: dict[str, Any], key: str, path: str) -> Any:
        """A variable is a name and a value, or in a migration's override a key under `env`."""
        value, name = parent[key], parent.get("name") if key == "value" else path.endswith(".env") and key
        shown = self.manifest(value, f"{path}.{key}")
        if isinstance(name, str) and isinstance(value, str) and is_secret(name, value, self._strictness):
            return self._hide(value, f"{path}.{key}")
        return shown

    def _items(self, items: list[Any], path: str) -> Iterator[Any]:
        """vLLM's --api-key takes several values, so when strict all go up to the next flag."""
        is_hiding = False
        for index, item in enumerate(items):
            place, (flag, equals, value) = f"{path}[{index}]", str(item).partition("=")
            if flag.startswith("--" if self._is_strict else "-") or isinstance(item, dict):
                is_hiding = bool(
                    _LOOSE_FLAG_NAME.fullmatch(flag) if self._is_strict else _FLAG.fullmatch(str(item))
                )
                yield (
                    f"{flag}={self._hide(value, place)}"
                    if is_hiding and equals
                    else self.manifest(item, place)
                )
            else:
                yield self._hide(item, place) if is_hiding else self.manifest(item, place)
                is_hiding &= self._is_strict

    def _hide(self, value: Any, path: str) -> Any:
        if str(value).startswith("$(" if self._is_strict else "$"):
            return value
        self.secrets.add(str(value))
        self.paths.append(path)
        return REDACTED
