"""What looks like a secret, by its name or by its shape, and how it is kept out of what we print or store."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

MASK = "[redacted]"
REDACTED = "REDACTED"
"""The mask in manifests, where brackets would mean a list."""


_Span = tuple[int, int]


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


def _spans(text: str, strict: bool) -> Iterator[_Span]:
    for shape in _SHAPES + _LOOSE_SHAPES * strict:
        yield from (match.span(1) for match in re.finditer(shape, text))


def redact(text: str, mask: str = MASK, known: Iterable[str] = (), *, strict: bool = True) -> str:
    """Hides what has the shape of a secret, and the `known` ones."""
    return _masked(text, mask, known, _spans(text, strict))


def _masked(text: str, mask: str, known: Iterable[str], shapes: Iterable[_Span]) -> str:
    spans = [match.span() for secret in known for match in re.finditer(re.escape(secret), text)]
    parts, shown_from = [], 0
    for start, end in sorted([*spans, *shapes]):
        if start >= shown_from:
            parts += [text[shown_from:start], mask]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def is_secret(name: str, value: str, strictness: Strictness = Strictness.USABLE) -> bool:
    """Of a variable."""
    return _is_secret(name, value, strictness, _spans(value, strictness > Strictness.USABLE))


def _is_secret(name: str, value: str, strictness: Strictness, shapes: Iterable[_Span]) -> bool:
    if _SWITCH_OR_REFERENCE.fullmatch(value):
        return False
    if strictness >= Strictness.STATUS and not (value.isdigit() and len(value) < 5):
        is_readable = not _LOOSE_NAME.search(name) and (_SETTING.fullmatch(name) or _PATHS.fullmatch(value))
        if strictness is Strictness.PUBLISHED or not is_readable:
            return True
    is_named = _NAME.search(name) and name != "PWD" and not _KEY_FILE.fullmatch(value)
    return bool(is_named) or any(shapes)


def traceable(secrets: Iterable[str], strictness: Strictness) -> set[str]:
    """A short one, such as "test", also turns up where it is no secret. In what must work, that does harm."""
    shortest = 8 if strictness in (Strictness.USABLE, Strictness.STATUS) else 6
    return {secret for secret in map(str.strip, secrets) if len(secret) >= shortest}


def secrets_in(*manifests: Any, strictness: Strictness) -> set[str]:
    leaves = (leaf for each in manifests for leaf in _leaves([each], 0, "", strictness))
    return {secret for leaf in leaves for secret in leaf.secrets()}


class Redactor:
    """Learns the secrets of manifests, and hides them there and in any text that quotes them."""

    def __init__(self, *manifests: Any, strictness: Strictness = Strictness.PRINTED) -> None:
        self._strictness = strictness
        self.secrets = secrets_in(*manifests, strictness=strictness)
        self.paths: list[str] = []
        """Where `manifest` has hidden something."""

    def text(self, text: str) -> str:
        known = traceable(self.secrets, self._strictness)
        return redact(text, REDACTED, known, strict=self._strictness > Strictness.USABLE)

    def manifest(self, value: Any, path: str = "") -> Any:
        copy = _copied([value])
        # All are found first: a variable is told by its name, which may be redacted too.
        for leaf in list(_leaves(copy, 0, path, self._strictness)):
            self.secrets.update(leaf.secrets())
            shown = leaf.shown(traceable(self.secrets, self._strictness))
            self.paths += [leaf.path] * (leaf.whole is not None or shown != leaf.text)
            leaf.parent[leaf.key] = shown
        return copy[0]


class _Leaf(NamedTuple):
    """A value of a manifest that may hold a secret."""

    parent: Any
    key: str | int
    path: str
    text: str
    shapes: Sequence[_Span] = ()
    whole: str | None = None
    """The end of the text, if its variable or its flag says that all of that is a secret."""

    def secrets(self) -> Iterator[str]:
        for start, end in self.shapes:
            secret = self.text[start:end].strip("\"'")
            password = secret.partition(":")[2] if self.text.endswith("://", 0, start) else ""
            yield from (each for each in (secret, password) if not _SWITCH_OR_REFERENCE.fullmatch(each))
        if self.whole is not None:
            yield self.whole

    def shown(self, known: Iterable[str]) -> str:
        if self.whole is not None:
            return self.text.removesuffix(self.whole) + REDACTED
        return _masked(self.text, REDACTED, known, self.shapes)


def _leaves(
    parent: Any, key: str | int, path: str, strictness: Strictness, name: object = None
) -> Iterator[_Leaf]:
    """Those in `parent[key]`, each scanned once. `name` is that of the variable whose value it is."""
    value = parent[key]
    if isinstance(value, list):
        yield from _argument_leaves(value, path, strictness)
    elif isinstance(value, dict):
        for field in value:
            # A variable is a name and a value, or in a migration's override a key under `env`.
            variable = value.get("name") if field == "value" else path.endswith(".env") and field
            yield from _leaves(value, field, f"{path}.{field}", strictness, variable)
    elif isinstance(value, str):
        shapes = list(_spans(value, strictness > Strictness.USABLE))
        is_whole = isinstance(name, str) and _is_secret(name, value, strictness, shapes)
        whole = value if is_whole and not _is_reference(value, strictness) else None
        if not path.endswith(".image"):
            yield _Leaf(parent, key, path, value, shapes, whole)
        elif whole is not None:
            yield _Leaf(parent, key, path, value, whole=whole)


def _argument_leaves(items: list[Any], path: str, strictness: Strictness) -> Iterator[_Leaf]:
    """vLLM's --api-key takes several values, so when strict all go up to the next flag."""
    is_strict, is_hiding = strictness > Strictness.USABLE, False
    for index, item in enumerate(items):
        place, text = f"{path}[{index}]", str(item)
        flag, equals, value = text.partition("=")
        if flag.startswith("--" if is_strict else "-") or isinstance(item, dict):
            is_hiding = bool(_LOOSE_FLAG_NAME.fullmatch(flag) if is_strict else _FLAG.fullmatch(text))
            whole = value if is_hiding and equals else None
        else:
            whole = text if is_hiding else None
            is_hiding &= is_strict
        if whole is None:
            yield from _leaves(items, index, place, strictness)
        elif not _is_reference(whole, strictness):
            yield _Leaf(items, index, place, text, whole=whole)


def _is_reference(value: str, strictness: Strictness) -> bool:
    return value.startswith("$(" if strictness > Strictness.USABLE else "$")


def _copied(value: Any) -> Any:
    """Not deepcopy, which keeps YAML aliases shared: a value may be a secret in one place only."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value
