"""The texts on which two builds are compared: ours, or the user's from a ConfigMap."""

import json
import re
from itertools import takewhile

import yaml

from vllm_fleet.util.bounded_yaml import load_documents

BUILT_IN = (
    "The capital of France is Paris, and the river that runs through it is called",
    "Once upon a time, in a small village between two mountains, there lived",
    'def fibonacci(n: int) -> int:\n    """Return the n-th Fibonacci number."""\n    if n < 2:\n',
    "Question: A train travels 180 km in 2.5 hours. What is its average speed?\nAnswer:",
    '{"name": "Ada Lovelace", "born": 1815, "fields": ["mathematics",',
    "Der schnellste Weg von München nach Berlin führt über",
    "日本の首都は東京です。中国的首都是",
    "Photosynthesis is the process by which plants turn light into chemical energy. It takes place in the "
    "chloroplasts, where chlorophyll absorbs sunlight and splits water. The oxygen is released, and the "
    "hydrogen is used to turn carbon dioxide into sugar. In one sentence, the text above says that",
)

ADAPTER_PROMPTS = 4
"""Each adapter is compared on only the first few."""

MAX_PROMPTS = 64
_MAX_TEXT = 1024 * 1024  # What a ConfigMap holds.
_MAX_PROMPT = 4000  # Only a prompt's first tokens are scored.
_FIELDS = ("prompt", "text", "input")
_FENCE = "```"
_LINE_END = re.compile(r"\r\n|\r|\n")
_JSON_LIST = re.compile(r"""\[\s*(["'{\[\]]|$)""")
_JSON_OBJECT = re.compile(r"""\{\s*("|$)""")
_YAML_ITEM = re.compile(r"-(\s|$)")
_YAML_KEY = re.compile(r"prompts\s*:")


def parse_prompts(text: str) -> list[str]:
    """One prompt a line, or a JSON, JSON Lines or YAML list. An error names a place, never a prompt."""
    if len(text) > _MAX_TEXT:
        raise ValueError("the prompts take more than 1 MiB")
    if "\0" in text:
        raise ValueError("the prompts are binary or UTF-16; save them as UTF-8")
    items = _items(_LINE_END.split(text.removeprefix("\ufeff")))
    if not items:
        raise ValueError("there is no prompt")
    if len(items) > MAX_PROMPTS:
        raise ValueError(f"there are {len(items)} prompts, and at most {MAX_PROMPTS} are allowed")
    return [_prompt(number, item) for number, item in enumerate(items, 1)]


def _items(lines: list[str]) -> list[object]:
    body = _unwrapped(lines)
    first = next((line.strip() for line in body if line.strip()), "")
    if first == "---" or _YAML_ITEM.match(first) or _YAML_KEY.match(first):
        return _listed(_yaml("\n".join(body)))
    if _is_json(first) and first[0] != "[" and '"prompts"' not in first:
        return _json_lines(body, strict=first[0] == "{")
    if _JSON_LIST.match(first) or _JSON_OBJECT.match(first):
        return _listed(_json("\n".join(body), first_line=1))
    return [line.strip() for line in lines if line.strip() and not line.startswith(_FENCE)]


def _unwrapped(lines: list[str]) -> list[str]:
    """Blanks opening comments and a Markdown fence, so that line numbers stay."""
    wrapping = (not line.strip() or line.lstrip().startswith(("#", "//", _FENCE)) for line in lines)
    start = len(list(takewhile(bool, wrapping)))
    return [""] * start + ["" if line.rstrip() == _FENCE else line for line in lines[start:]]


def _json_lines(lines: list[str], *, strict: bool) -> list[object]:
    """A file that opens with a quoted line may still be plain text."""
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if not strict and not all(_is_json(line) for _, line in filled):
        return [line for _, line in filled]
    return [_json(line, first_line=number) for number, line in filled]


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), str | dict | list)
    except (ValueError, RecursionError):
        return False


def _json(text: str, *, first_line: int) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {first_line + error.lineno - 1} is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _yaml(text: str) -> object:
    try:
        # The base loader leaves every scalar a string, so that "no" and "1.10" stay as written.
        documents = [document for document in load_documents(text, yaml.BaseLoader) if document]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{f'line {mark.line + 1}' if mark else 'the list'} is not valid YAML") from None
    if len(documents) > 1:
        raise ValueError("there are several YAML documents; give one list")
    return documents[0] if documents else []


def _listed(document: object) -> list[object]:
    items = document.get("prompts", [document]) if isinstance(document, dict) else document
    if not isinstance(items, list):
        raise ValueError("the prompts are not a list")
    return items


def _prompt(number: int, item: object) -> str:
    if isinstance(item, dict):
        item = next((item[field] for field in _FIELDS if field in item), None)
    if not isinstance(item, str):
        raise ValueError(
            f"item {number} is neither a string nor an object with a string under prompt, text or input; "
            "in YAML, quote a prompt that has a colon"
        )
    if not item[:_MAX_PROMPT].strip():
        raise ValueError(f"item {number} is empty")
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    return item[:_MAX_PROMPT].encode(errors="replace").decode()
