"""The one redactor, which keeps secrets out of what we print or store."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from vllm_fleet.util.command_lines import doubts_in_script, operands_in_doubt, values_in_doubt
from vllm_fleet.util.decoding import decoded_runs, unescaped
from vllm_fleet.util.secret_patterns import (
    ASSIGNMENT,
    ENGINE_VARIABLE,
    HEX_KEY,
    KEY_FILE,
    LOOSE_SECRET_FLAG,
    LOOSE_SECRET_NAME,
    PARAMETER,
    PATHS,
    SECRET_FLAG,
    SECRET_NAME,
    SWITCH_OR_REFERENCE,
    Span,
    fields_in_doubt,
    is_setting,
    shapes_in,
)

MASK = "[redacted]"
REDACTED = "REDACTED"
"""The mask in manifests, where brackets would mean a list."""

# Maps whose keys name their values. Elsewhere a variable or a header is an object with a name and a value.
_BY_NAME = (".env", ".setEnv", ".annotations", ".volumeAttributes", ".options")
_NO_VARIABLE = re.compile(r"\.(?:annotations\.|volumeAttributes\.|options\.|httpHeaders\[)")
# So much of a known secret is hidden even where the rest is missing. Prose shares shorter runs with files.
_FRAGMENT = 16
_NO_TEXT = "\ufffd"
_STUB = rf"[-\w+/]{{1,{_FRAGMENT - 1}}}"
_FIELD = re.compile(r"""(?<![-\w.])[-A-Za-z_.]++["']? ?[:=](?!=|$)|([^\s"',;:=@&<>{}\[\]]+)""")


class Strictness(IntEnum):
    """Each level hides all that the one before does."""

    USABLE = 0
    """For a manifest that has to work: plain secrets, and flags, annotations and headers in doubt."""
    PRINTED = 1
    """Also whatever has the shape of one, and each variable or flag that is not known to be a setting."""
    STATUS = 2
    """Also every variable but the engine's own and paths, and all of these wherever a message quotes them."""
    PUBLISHED = 3
    """Every variable but switches and small numbers."""


def redact(text: str, mask: str = MASK, known: Iterable[str] = (), *, strict: bool = True) -> str:
    """Hides what has the shape of a secret, and the `known` ones."""
    return _masked(text, mask, known, [*shapes_in(text, strict), *(_in_doubt(text) if strict else ())])


def _in_doubt(text: str) -> Iterator[Span]:
    """What a message can do without, and a manifest cannot."""
    yield from (match.span() for match in HEX_KEY.finditer(text))
    for match in (*ASSIGNMENT.finditer(text), *PARAMETER.finditer(text)):
        if not is_setting(match[1], match[2].strip("\\\"'.,;)}")):
            yield match.span(2)


def excerpt(text: str, start: int, end: int) -> str:
    """`text[start:end]`, less any piece of a cut word that is too short to recognize a secret by."""
    part = text[start:end]
    if start > 0 and re.fullmatch(r"\S\S", text[start - 1 : start + 1]):
        part = re.sub(rf"^{_STUB}(?![-\w+/])", "", part)
    if end < len(text) and re.fullmatch(r"\S\S", text[end - 1 : end + 1]):
        part = re.sub(rf"(?<![-\w+/]){_STUB}$", "", part)
    return part


def _masked(text: str, mask: str, known: Iterable[str], shapes: Iterable[Span]) -> str:
    spans = [match.span() for secret in known for match in re.finditer(re.escape(secret), text)]
    parts: list[str] = []
    shown_from = 0
    for start, end in sorted([*spans, *shapes]):
        if start > shown_from or not parts:
            parts += [text[shown_from:start], mask]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def is_secret(name: str, value: str, strictness: Strictness = Strictness.USABLE) -> bool:
    """Of a variable."""
    return _is_secret(name, value, strictness, shapes_in(value, strictness > Strictness.USABLE))


def _is_secret(name: str, value: str, strictness: Strictness, shapes: Iterable[Span]) -> bool:
    if SWITCH_OR_REFERENCE.fullmatch(value):
        return False
    if strictness >= Strictness.STATUS and not (value.isdigit() and len(value) < 5):
        is_readable = not LOOSE_SECRET_NAME.search(name) and (
            ENGINE_VARIABLE.fullmatch(name) or PATHS.fullmatch(value)
        )
        if strictness is Strictness.PUBLISHED or not is_readable:
            return True
    is_named = SECRET_NAME.search(name) and name != "PWD" and not KEY_FILE.fullmatch(value)
    return bool(is_named) or any(shapes)


def traceable(secrets: Iterable[str], strictness: Strictness) -> set[str]:
    """A short one, such as "test", also turns up where it is no secret. In what must work, that does harm."""
    shortest = 8 if strictness in (Strictness.USABLE, Strictness.STATUS) else 6
    return {secret for secret in map(str.strip, secrets) if len(secret) >= shortest}


def secrets_in(*manifests: Any, strictness: Strictness) -> set[str]:
    leaves = (leaf for each in manifests for leaf in _leaves([each], 0, "", strictness))
    return {secret for leaf in leaves for secret in leaf.secrets()}


def spellings(content: bytes) -> set[str]:
    """How a program may print a Secret's value: whole, in one case, by line, or one field of a file."""
    text = content.decode(errors="replace").strip()
    lines = [line.strip() for line in text.splitlines()]
    fields = (match[1] or "" for line in lines if not line.startswith("#") for match in _FIELD.finditer(line))
    cased = (text.lower(), text.upper()) if len(lines) == 1 else ()
    # Other encodings are undone in the message, which works only for text.
    binary = (
        (base64.b64encode(content).decode(), content.hex(), repr(content)[2:-1]) if _NO_TEXT in text else ()
    )
    found = traceable((*lines, *fields, *cased, *binary), Strictness.STATUS)
    return found | ({text} if len(text) >= 4 and not SWITCH_OR_REFERENCE.fullmatch(text) else set())


class KnownSecrets:
    """Hides values that are known, also where a message has encoded, cut or respaced one."""

    def __init__(self, secrets: Iterable[str], public: Iterable[str] = ()) -> None:
        """`public` are names that messages cannot do without, even if a secret repeats them."""
        names = [*public, MASK]
        spaced = {" ".join(each.split()) for each in secrets}
        self._public = "\0".join(names)
        self._secrets = [each for each in spaced if each not in self._public]
        self._short = [each for each in self._secrets if len(each) < _FRAGMENT // 2]
        self._joined = "\0".join(self._secrets)
        for name in sorted(traceable(names, Strictness.STATUS), key=len, reverse=True):
            self._joined = self._joined.replace(name, "\0")

    def hidden_in(self, text: str) -> str:
        spans: list[Span] = []
        for plain, places in unescaped(text):
            spans += ((places[start][0], places[end - 1][1]) for start, end in self._spans(plain))
            runs = (span for span, decoded in decoded_runs(plain) if self._is_in(decoded))
            spans += ((places[start][0], places[end - 1][1]) for start, end in runs)
        return _masked(text, MASK, (), spans)

    def _spans(self, text: str) -> Iterator[Span]:
        for secret in (each for each in self._secrets if each in text):
            is_long = traceable([secret], Strictness.STATUS)
            pattern = re.escape(secret) if is_long else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
            yield from (match.span() for match in re.finditer(pattern, text))
        yield from self._fragments(text)

    def _is_in(self, decoded: str) -> bool:
        """Noise matches nothing by chance, so half a fragment is enough."""
        half = _FRAGMENT // 2
        for part in re.findall(rf"[^\0-\x1f{_NO_TEXT}]{{4,}}", decoded):
            pieces = (part[start : start + half] for start in range(len(part) - half + 1))
            if any(each in part for each in self._short) or any(each in self._joined for each in pieces):
                return True
        return False

    def _fragments(self, text: str) -> Iterator[Span]:
        """Each fragment covers one aligned half, so most of a text costs one search for eight characters."""
        half = _FRAGMENT // 2
        for aligned in range(0, len(text) - half + 1, half):
            if text[aligned : aligned + half] in self._joined:
                for start in range(max(aligned - half + 1, 0), min(aligned, len(text) - _FRAGMENT) + 1):
                    fragment = text[start : start + _FRAGMENT]
                    if fragment in self._joined and fragment not in self._public:
                        yield start, start + _FRAGMENT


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
    shapes: Sequence[Span] = ()
    whole: str | None = None
    """The end of the text, if its variable or its flag says that all of that is a secret."""
    is_traced: bool = True
    """Whether `whole` is hidden elsewhere too. One that is merely in doubt may be a label's value as well."""
    doubts: Sequence[Span] = ()
    """The values in a script or in a setting that are not known to be settings."""
    operands: Sequence[Span] = ()
    """The same for a command's words that follow no flag."""

    def secrets(self) -> Iterator[str]:
        for start, end in self.shapes:
            secret = self.text[start:end].strip("\"'")
            password = secret.partition(":")[2] if self.text.endswith("://", 0, start) else ""
            yield from (each for each in (secret, password) if not SWITCH_OR_REFERENCE.fullmatch(each))
        if self.is_traced:
            yield from (self.text[start:end].strip("\"'") for start, end in self.doubts)
            yield from () if self.whole is None else (self.whole,)
            # Most are words of prose, as after `echo`, without which a message would make no sense.
            operands = (self.text[start:end].strip("\"'") for start, end in self.operands)
            yield from (each for each in operands if not re.fullmatch(r"[A-Za-z]?[a-z]{0,11}[.,:!]*", each))

    def shown(self, known: Iterable[str]) -> str:
        if self.whole is not None:
            return self.text.removesuffix(self.whole) + REDACTED
        return _masked(self.text, REDACTED, known, [*self.shapes, *self.doubts, *self.operands])


def _leaves(
    parent: Any, key: str | int, path: str, strictness: Strictness, name: object = None
) -> Iterator[_Leaf]:
    """Those in `parent[key]`, each scanned once. `name` is that of the variable, header or annotation."""
    value = parent[key]
    if isinstance(value, list) and key in ("command", "args"):
        yield from _command_leaves(parent, key, path, strictness)
    elif isinstance(value, list):
        yield from _argument_leaves(value, path, strictness)
    elif isinstance(value, dict):
        for field in value:
            variable = value.get("name") if field == "value" else path.endswith(_BY_NAME) and field
            yield from _leaves(value, field, f"{path}.{field}", strictness, variable)
    elif isinstance(value, str):
        shapes = list(shapes_in(value, strictness > Strictness.USABLE))
        is_variable = not _NO_VARIABLE.search(path)
        level = strictness if is_variable else Strictness.USABLE
        is_whole = isinstance(name, str) and _is_secret(name, value, level, shapes)
        # `adopt` moves a variable in doubt to a Secret itself.
        may_be_doubted = strictness > Strictness.USABLE or not is_variable
        is_in_doubt = isinstance(name, str) and may_be_doubted and not is_setting(name, value)
        whole = value if (is_whole or is_in_doubt) and not _is_reference(value, strictness) else None
        if not path.endswith(".image"):
            doubts = [*fields_in_doubt(value), *(doubts_in_script(value) if " " in value else ())]
            is_traced = is_whole or strictness >= Strictness.STATUS
            yield _Leaf(parent, key, path, value, shapes, whole, is_traced, doubts)
        elif whole is not None:
            yield _Leaf(parent, key, path, value, whole=whole)


def _command_leaves(container: Any, key: str | int, path: str, strictness: Strictness) -> Iterator[_Leaf]:
    """`args` go on where `command` ends, or else follow the image's entrypoint."""
    items, command = container[key], container.get("command") if key == "args" else None
    before = list(map(str, command)) if isinstance(command, list) else []
    # An entrypoint that takes -c is most likely a shell.
    entrypoint = ["sh"] if key == "args" and not before else []
    words, operands = [*entrypoint, *before, *map(str, items)], defaultdict(list)
    for index, span in operands_in_doubt(words):
        operands[index - len(words) + len(items)].append(span)
    for leaf in _argument_leaves(items, path, strictness, before):
        yield leaf._replace(operands=operands[int(leaf.key)]) if leaf.parent is items else leaf


def _argument_leaves(
    items: list[Any], path: str, strictness: Strictness, before: Sequence[str] = ()
) -> Iterator[_Leaf]:
    """vLLM's --api-key takes several values, so when strict all go up to the next flag."""
    is_strict, is_hiding, last_flag = strictness > Strictness.USABLE, False, ""
    words = [*before, *(item if isinstance(item, str) else "" for item in items)]
    doubts = {index - len(before): start for index, start in values_in_doubt(words)}
    for index, item in enumerate(items):
        place, text = f"{path}[{index}]", str(item)
        flag, equals, value = text.partition("=")
        if flag.startswith("--" if is_strict else "-") or isinstance(item, dict):
            is_hiding = bool(LOOSE_SECRET_FLAG.fullmatch(flag) and is_strict) or bool(
                SECRET_FLAG.fullmatch(flag)
            )
            last_flag = "" if isinstance(item, dict) else flag
            whole = value if is_hiding and equals else None
        else:
            value, whole = text, text if is_hiding else None
            is_hiding &= is_strict
        if whole is not None:
            if not _is_reference(whole, strictness):
                yield _Leaf(items, index, place, text, whole=whole)
        elif is_strict and last_flag and not value.startswith("-") and not is_setting(last_flag, value):
            shapes = list(shapes_in(text, is_strict))
            yield _Leaf(items, index, place, text, shapes, value, strictness >= Strictness.STATUS)
        elif index in doubts:
            shapes, value = list(shapes_in(text, is_strict)), text[doubts[index] :]
            yield _Leaf(items, index, place, text, shapes, value, strictness >= Strictness.STATUS)
        else:
            yield from _leaves(items, index, place, strictness)


def _is_reference(value: str, strictness: Strictness) -> bool:
    return value.startswith("$(" if strictness > Strictness.USABLE else "$")


def _copied(value: Any) -> Any:
    """Not deepcopy, which keeps YAML aliases shared: a value may be a secret in one place only."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value
