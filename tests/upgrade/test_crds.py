"""Whatever the released CRDs accepted, today's accept, and it means the same."""

import re
from pathlib import Path

import pytest
import yaml

from vllm_fleet.api.crds import definitions

RELEASED = list(yaml.load_all((Path(__file__).parent / "released/crds.yaml").read_text(), yaml.CSafeLoader))
FREE_TO_CHANGE = {"description", "properties", "items", "additionalProperties"}


def narrowings(old, new, path=""):
    """A keyword that it does not know must stay as it was."""
    added = new.get("properties", {}).keys() - old.get("properties", {}).keys()
    for keyword in sorted((old.keys() | new.keys()) - FREE_TO_CHANGE):
        if not _is_as_wide(keyword, old.get(keyword), new.get(keyword), added):
            yield f"{path}: {keyword}"
    parts = _parts(new)
    for name, part in _parts(old).items():
        if name in parts:
            yield from narrowings(part, parts[name], path + name)
        else:
            yield f"{path}{name}: gone"
    # A default on a new field would change every stored object.
    yield from (f"{path}{name}: default" for name in parts.keys() - _parts(old) if "default" in parts[name])


def _parts(schema):
    nested = {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    fields = {f".{name}": part for name, part in schema.get("properties", {}).items()}
    return fields | {name: part for name, part in nested.items() if isinstance(part, dict)}


def _is_as_wide(keyword, old, new, added):
    if keyword == "required":
        return set(new or ()) <= set(old or ())
    if keyword == "x-kubernetes-validations":
        # A rule that speaks of a new field is the old one for every object that lacks the field.
        has_added = rf", has\(self\.({'|'.join(added)})\)"
        rules = {re.sub(has_added, "", each["rule"]) for each in new or ()}
        return rules <= {each["rule"] for each in old or ()}
    if keyword == "enum":
        return new is None or (old is not None and set(old) <= set(new))
    if keyword.startswith(("max", "min")):
        return new is None or (old is not None and (new >= old if keyword.startswith("max") else new <= old))
    return old == new


@pytest.mark.parametrize("released", RELEASED, ids=lambda crd: crd["spec"]["names"]["kind"])
def test_no_released_field_has_gone_or_narrowed(released):
    [today] = [
        crd["spec"] for crd in definitions() if crd["metadata"]["name"] == released["metadata"]["name"]
    ]
    assert (today["names"], today["scope"]) == (released["spec"]["names"], released["spec"]["scope"])
    for old in released["spec"]["versions"]:
        [new] = [version for version in today["versions"] if version["name"] == old["name"]]
        assert new["served"]
        assert old.get("subresources", {}).items() <= new["subresources"].items()
        assert list(narrowings(old["schema"]["openAPIV3Schema"], new["schema"]["openAPIV3Schema"])) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"properties": {"a": {}}}, {"properties": {"b": {}}}, [".a: gone"]),
        ({}, {"properties": {"a": {"default": 1}}}, [".a: default"]),
        ({"items": {"type": "number"}}, {"items": {"type": "integer"}}, ["[]: type"]),
        ({"enum": ["a", "b"]}, {"enum": ["a", "c"]}, [": enum"]),
        ({"maxLength": 9, "minimum": 0}, {"maxLength": 8, "minimum": 1}, [": maxLength", ": minimum"]),
        ({}, {"required": ["a"], "maxItems": 1}, [": maxItems", ": required"]),
        ({}, {"x-kubernetes-validations": [{"rule": "false"}]}, [": x-kubernetes-validations"]),
        ({"enum": ["a"], "maximum": 1, "required": ["a"]}, {"enum": ["a", "b"], "maximum": 2}, []),
    ],
)
def test_each_kind_of_narrowing_is_noticed(old, new, expected):
    assert list(narrowings(old, new)) == expected
