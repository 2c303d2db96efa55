"""Aliases that multiply are refused at once, wherever a user's YAML is read."""

import time

import pytest
import yaml

from vllm_fleet.checks.verify.prompts import parse_prompts
from vllm_fleet.cli.files.documents import parse_objects
from vllm_fleet.cli.main import run
from vllm_fleet.util.bounded_yaml import MOST_ALIASED_VALUES, YamlTooLarge, load_documents


def multiplying(first, later, levels=12):
    rows = (f"a{n}: &a{n} {later.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, levels))
    return "\n".join([f"a0: &a0 {first}", *rows, ""])


LISTS = multiplying("[x]", "[{}]")
TOO_MANY = "aliases expand to more than 100,000 values or 1,000,000 characters"
REFUSED = {
    "lists": (LISTS, TOO_MANY),
    "empty lists": (multiplying("[]", "[{}]"), TOO_MANY),
    "merge keys": (multiplying("{k: v}", "{{<<: [{}]}}"), TOO_MANY),
    "long text": (multiplying("x" * 10_000, "[{}]", levels=4), TOO_MANY),
    "many documents": ("---\n".join([multiplying("[x]", "[{}]", levels=5)] * 50), TOO_MANY),
    "recursive alias": ("a: &a [*a]", "line 1 of the YAML, an alias refers to a value that contains it"),
    "recursive merge": ("b: 1\na: &a {<<: *a}", "line 2 of the YAML, an alias refers to a value that"),
    "deep": (f"a:\n{'- ' * 100_000}x", "nested too deeply"),
    "deep by aliases": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
        "nested too deeply",
    ),
}


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize("command", ["check -f", "plan -f", "report -f", "adopt -f", "inventory --nodes"])
def test_it_is_refused_within_a_second(command, kind, tmp_path, capsys):
    text, problem = REFUSED[kind]
    path = tmp_path / "bad.yaml"
    path.write_text("")
    run([*command.split(), str(path)])  # So that imports are not timed.
    path.write_text(f"{text}\n")
    capsys.readouterr()
    started = time.process_time()
    assert run([*command.split(), str(path)]) == 2
    assert time.process_time() - started < 1
    assert problem in capsys.readouterr().err


def test_a_kubeconfig_and_a_list_of_prompts_have_the_same_limit(tmp_path, capsys):
    (path := tmp_path / "kubeconfig").write_text(LISTS)
    assert run(["status", "--kubeconfig", str(path)]) == 2
    assert TOO_MANY in capsys.readouterr().err
    with pytest.raises(ValueError, match=TOO_MANY):
        parse_prompts(f"prompts: [one]\n{LISTS}")


def test_ordinary_anchors_and_merge_keys_work():
    text = "a: &labels {app: chat}\nb: *labels\nc: {<<: *labels, tier: &t dev}\nd: *t\n---\ne: &t [1]\nf: *t"
    assert parse_objects(text) == [
        {"a": {"app": "chat"}, "b": {"app": "chat"}, "c": {"app": "chat", "tier": "dev"}, "d": "dev"},
        {"e": [1], "f": [1]},
    ]


def test_only_what_aliases_add_counts():
    def aliasing(times):
        return f"a: &a [{'x, ' * 999}]\nb: [{'*a, ' * times}]"

    [document] = load_documents(aliasing(MOST_ALIASED_VALUES // 1000), yaml.SafeLoader)
    assert document["b"] == [["x"] * 999] * 100
    with pytest.raises(YamlTooLarge):
        load_documents(aliasing(MOST_ALIASED_VALUES // 1000 + 1), yaml.SafeLoader)


@pytest.mark.parametrize("value", ["!fake7", "!!int fake7", "!!bool fake7", "!!float fake7", "*fake7"])
def test_an_error_quotes_no_value(value):
    with pytest.raises(ValueError, match="invalid YAML at line 1") as refusal:
        parse_objects(f"password: {value}")
    assert "fake7" not in str(refusal.value)
