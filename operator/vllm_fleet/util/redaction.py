"""What looks like a secret, by its name or by its shape, and how it is kept out of what we print or store.

A manifest that we print has to stay usable, so only what is plainly a secret goes. With `strict`, as in
status and in any prose, whatever may be one goes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

MASK = "[redacted]"
REDACTED = "REDACTED"
"""The mask in manifests, where brackets would mean a list."""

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
_FLAG = re.compile(rf"(?i)--(?:[\w-]*[-_])?(?:key|{_WORD})")
# Diagnoses quote these, so their values stay readable.
_SETTING = re.compile(r"(?:VLLM|HF|NCCL|CUDA|NVIDIA|(?:PY)?TORCH|TRITON|FLASHINFER|OMP|LD|UCX|GLOO)_\w+")
_SWITCH_OR_REFERENCE = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|\$\(\w+\)")
_KEY_FILE = re.compile(r"(/[\w.-]+)+\.(json|pem|key)")
_PATHS = re.compile(r"(?:/[-\w.]*)+(?::(?:/[-\w.]*)+)*")

# A token starts a word, or follows an escape that ends in a letter or a digit.
_START = r"(?:\b|(?<=\\[nrt])|(?<=%\w\w)|(?<=%25\w\w)|(?<=\\x\w\w)|(?<=\\u\w{4}))"
_PREFIX = r"(?:hf_(?!hub_|overrides|config|token\b|transfer|xet\b)|sk-|nvapi-|glpat-)"
_VALUE = r"""(\[[^\]]{0,2000}\]|\\?"[^"]{0,2000}"|'[^']{0,2000}'|[^\s&]+)"""
_LOOSE_FLAG = r"--[-\w]{0,40}(?:key|token|secret|password)"
# Each has one group: the secret. None matches a reference, which starts with a dollar sign.
_SHAPES = (
    rf"{_START}({_PREFIX}(?=[-\w]{{0,200}}[A-Z0-9])[-\w]{{16,}}|gh[pousr]_\w{{20,}}|github_pat_\w+)",
    rf"{_START}((?:AKIA|ASIA)[A-Z0-9]{{16}}|eyJ[-\w]{{8,}}\.[-\w.]+|AIza[-\w]{{10,}}|ya29\.[-\w.]+)",
    r"(\bhf_[A-Za-z0-9]{20,}|hf_[A-Za-z0-9]{30,})",
    r"://[^/\s:@]{0,200}:([^/\s@$][^/\s@]{0,200})@",
    r"\bhttps?://([^/\s:@$]{8,})@",
    r"(?i)[?&](?:sig|[\w-]{0,40}signature)=([^\s\"'&$]+)",
    r"\bcurl\b[^\n;|]{0,2000}? (?:-u|--user) *[\"']?[^\s:]+:([^\s\"'$][^\s\"']*)",
    r"(?:\bBearer|(?i:authorization[:=] *(?:basic|token)|api-key:|configure set \w*key))"
    r" +([^\s\"'$][^\s\"']*)",
    r"(?s)PRIVATE KEY-----\s*(.{1,20000}?)\s*-----END",
    rf"(?i)(?:--(?:[\w-]{{0,40}}[-_])?{_WORD} +|(?:{_WORD}|_(?:{_SUFFIX}))(?:=|\": *))"
    r"[\"']?([^\s\"'$-][^\s\"'&]*)",
)
_LOOSE_SHAPES = (
    rf"{_START}({_PREFIX}[-\w]+)",
    r"://([^/\s]+|[^/\s:]{1,200}:(?!\d+/)\S{1,200}?)@",
    # A flag may take several values, so all go up to the next flag: in a list, then in a command line.
    rf"""{_LOOSE_FLAG}\\?["'],\s*(\\?["'](?!--)[^"']*["'](?:,\s*\\?["'](?!--)[^"']*["'])*)""",
    rf"{_LOOSE_FLAG}(?:=|\s+)((?!--)\S+(?:\s+(?!--)\S+)*)",
    rf"""(?xi)(?:
        \bbearer\s+ | authorization["']?:\s*["']?(?:basic|token)\s+
      | (?:key|token|secret|password|passwd|signature|credential|\bsig|_(?:{_SUFFIX}))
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


def is_secret(name: str, value: str, *, strict: bool = False) -> bool:
    """Of a variable. With `strict` any value counts, unless it is known to be a setting or a path."""
    if _SWITCH_OR_REFERENCE.fullmatch(value):
        return False
    if strict and not (value.isdigit() and len(value) < 5):
        is_named = _LOOSE_NAME.search(name) or not (_SETTING.fullmatch(name) or _PATHS.fullmatch(value))
    else:
        is_named = bool(_NAME.search(name)) and name != "PWD" and not _KEY_FILE.fullmatch(value)
    return bool(is_named) or any(_spans(value, strict))


def traceable(secrets: Iterable[str], *, strict: bool = False) -> set[str]:
    """A short one, such as "test", also turns up where it is no secret. More so if it only may be one."""
    return {secret for secret in map(str.strip, secrets) if len(secret) >= (8 if strict else 6)}


class Redactor:
    """Learns the secrets of manifests, and hides them there and in any text that quotes them."""

    def __init__(self, *manifests: Any, strict: bool = False) -> None:
        self._strict = strict
        self.secrets: set[str] = set()
        self.paths: list[str] = []
        """Where `manifest` has hidden something."""
        for each in manifests:
            self.manifest(each)

    def text(self, text: str) -> str:
        return redact(text, REDACTED, traceable(self.secrets))

    def manifest(self, value: Any, path: str = "") -> Any:
        if isinstance(value, list):
            return list(self._items(value, path))
        if isinstance(value, dict):
            return {key: self._field(value, key, path) for key in value}
        if not isinstance(value, str) or path.endswith(".image"):
            return value
        found = (value[start:end].strip("\"'") for start, end in _spans(value, self._strict))
        self.secrets.update(each for each in found if not _SWITCH_OR_REFERENCE.fullmatch(each))
        shown = redact(value, REDACTED, traceable(self.secrets), strict=self._strict)
        self.paths += [path] * (shown != value)
        return shown

    def _field(self, parent: dict[str, Any], key: str, path: str) -> Any:
        """A variable is a name and a value, or in a migration's override a key under `env`."""
        value, name = parent[key], parent.get("name") if key == "value" else path.endswith(".env") and key
        shown = self.manifest(value, f"{path}.{key}")
        is_variable = isinstance(name, str) and isinstance(value, str)
        if is_variable and is_secret(str(name), value, strict=self._strict):
            return self._hide(value, f"{path}.{key}")
        return shown

    def _items(self, items: list[Any], path: str) -> Iterator[Any]:
        """vLLM's --api-key takes several values, so all go up to the next flag."""
        is_hiding = False
        for index, item in enumerate(items):
            flag, equals, value = str(item).partition("=")
            if flag.startswith("-") or isinstance(item, dict):
                is_hiding = bool(_FLAG.fullmatch(flag))
            if not is_hiding or (flag.startswith("-") and not equals):
                yield self.manifest(item, f"{path}[{index}]")
            elif flag.startswith("-"):
                yield f"{flag}={self._hide(value, f'{path}[{index}]')}"
            else:
                yield self._hide(item, f"{path}[{index}]")

    def _hide(self, value: Any, path: str) -> Any:
        if str(value).startswith("$("):
            return value
        self.secrets.add(str(value))
        self.paths.append(path)
        return REDACTED
