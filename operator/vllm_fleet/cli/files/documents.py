"""Reads JSON and YAML, however users' tools and editors saved them."""

import json
import re
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from yaml.constructor import ConstructorError

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli.errors import CommandError
from vllm_fleet.util.bounded_yaml import load_documents
from vllm_fleet.util.text import decode

STDIN = "-"

_GAP = re.compile(r"[\s\ufeff]*")

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader  # Ten times as fast, which a large cluster's nodes need.

_TAG = "tag:yaml.org,2002:"


class ManifestLoader(SafeLoader):
    """Yields only what JSON can hold, as kubectl does."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):  # These quote the value.
            problem = "a value does not suit its type; put it in quotes"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None

    def construct_document(self, node: yaml.Node) -> Any:
        # Objects appended to one file without a separator would otherwise leave only the last.
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if (name := str(key.value)) in seen:
                problem = f"{name} appears twice; put --- between objects"
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_document(node)


class VerbatimLoader(ManifestLoader):
    """For labels, where an unquoted 06, 12.10 or true is text."""


def _as_written(_: ManifestLoader, node: yaml.Node) -> str:
    return str(node.value)


for _type in ("timestamp", "value", "binary"):
    ManifestLoader.add_constructor(_TAG + _type, _as_written)
for _type in ("int", "float", "bool"):
    VerbatimLoader.add_constructor(_TAG + _type, _as_written)


class FileError(CommandError):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{source_name(path)}: {problem}")


def source_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_objects(path: str, *, may_be_empty: bool = False) -> list[Manifest]:
    """The objects in a JSON or YAML file, lists unpacked."""
    with text_of(path) as text:
        return parse_objects(text, may_be_empty=may_be_empty)


def parse_objects(text: str, *, verbatim: bool = False, may_be_empty: bool = False) -> list[Manifest]:
    """`verbatim` keeps numbers as they are spelled."""
    documents = [document for document in _parse(text, verbatim) if document is not None]
    if not documents and not may_be_empty:
        raise ValueError("it is empty")
    return [item for document in documents for item in _unpack(document)]


@contextmanager
def text_of(path: str) -> Iterator[str]:
    """A failure to read the file, or to parse it in the block, becomes a FileError."""
    try:
        yield _read_text(path)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except RecursionError as error:
        raise FileError(path, "it is nested too deeply") from error
    except ValueError as error:
        raise FileError(path, str(error)) from error


def _read_text(path: str) -> str:
    text = decode(sys.stdin.buffer.read() if path == STDIN else Path(path).expanduser().read_bytes())
    if "\0" in text:
        raise ValueError("it is not a text file")
    # Joining files leaves a BOM at the start of each.
    return re.sub("^\ufeff", "", text, flags=re.MULTILINE)


def _parse(text: str, verbatim: bool) -> list[Any]:
    problem = None
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_json_documents(text, verbatim))
        except json.JSONDecodeError as error:  # It may yet be YAML in flow style.
            problem = f"invalid JSON at line {error.lineno}: {error.msg.removesuffix(' at')}"
    try:
        return load_documents(text, VerbatimLoader if verbatim else ManifestLoader)
    except yaml.YAMLError as error:
        raise ValueError(problem or _yaml_problem(error, text)) from error


def _json_documents(text: str, verbatim: bool) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str) if verbatim else json.JSONDecoder()
    position = 0
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        document, position = decoder.raw_decode(text, gap.end())
        yield document


def _yaml_problem(error: yaml.YAMLError, text: str) -> str:
    """Without the parser's excerpt, which could quote a Secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark or error.context_mark):
        return "it has control characters, which YAML does not allow"
    line = mark.line
    is_tabbed = re.match(" *\t", "".join(text.splitlines()[line : line + 1]))
    # A password that starts with ! or * is read as a tag or an alias.
    problem = re.sub("(tag|handle|alias) ['\"].*", r"\1; put the value in quotes", error.problem or "")
    return f"invalid YAML at line {line + 1}: {'indent with spaces, not tabs' if is_tabbed else problem}"


def _unpack(document: Any) -> Iterator[Manifest]:
    if isinstance(document, list):
        for item in document:
            yield from _unpack(item) if item is not None else ()
    elif not isinstance(document, dict):
        raise ValueError("it holds plain text where JSON or YAML objects belong; kubectl needs -o json")
    elif "items" in document and (kind := str(document.get("kind", "List"))).endswith("List"):
        # The items of a typed list, such as a NodeList, leave their type to it.
        implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
        for item in _unpack(document["items"] or []):
            yield item if kind == "List" else implied | item
    else:
        yield document
