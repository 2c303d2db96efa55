import pytest

from vllm_fleet.checks.verify.prompts import MAX_PROMPTS, parse_prompts

FORMS = [
    '```json\n["Hello there", "Wie geht\'s?"]\n```\n',
    '// Exported\n{"prompt": "Hello there"}\n{"input": "Wie geht\'s?"}',
    "Hello there\nWie geht's?",
    "\n  Hello there  \n\n\nWie geht's?\n\n",
    '["Hello there", "Wie geht\'s?"]',
    '[\n  "Hello there",\n  {"prompt": "Wie geht\'s?"}\n]\n',
    '{"prompts": ["Hello there", "Wie geht\'s?"]}',
    '{\n  "prompts": ["Hello there", "Wie geht\'s?"]\n}',
    '"Hello there"\n"Wie geht\'s?"\n',
    '{"prompt": "Hello there", "id": 1}\n\n{"text": "Wie geht\'s?"}\n',
    "# Ours\n- Hello there\n- Wie geht's?\n",
    "---\nprompts:\n  - |-\n    Hello there\n  - prompt: Wie geht's?\n",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("text", FORMS)
def test_every_form_gives_the_same_prompts(text, mark, line_end):
    assert parse_prompts(mark + text.replace("\n", line_end)) == ["Hello there", "Wie geht's?"]


@pytest.mark.parametrize(
    "first",
    ["[INST] Hi [/INST]", "{name} wrote", '"Quoted"', "Question: why?", "-5 degrees", "# Title", "42"],
)
def test_a_line_that_only_resembles_a_list_is_a_prompt(first):
    assert parse_prompts(f"{first}\nSecond") == [first, "Second"]


def test_yaml_scalars_stay_as_written():
    assert parse_prompts("- no\n- 1.10\n- 2027-01-01") == ["no", "1.10", "2027-01-01"]


def test_a_long_prompt_is_cut_and_half_a_surrogate_pair_replaced():
    assert parse_prompts(f'["{"a" * 9000}", "x\\ud83d"]') == ["a" * 4000, "x?"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "no prompt"),
        ("[]", "no prompt"),
        ('[\n"secret",\n"secret" "secret"]', "line 3 is not valid JSON"),
        ('{"prompt": "secret"}\n\nsecret', "line 3 is not valid JSON"),
        ("- secret\n- *secret\n", "line 2 is not valid YAML"),
        ("- secret\n---\n- secret", "several YAML documents"),
        ("- secret\n- Question: secret", "item 2 is neither"),
        ('["secret", 7]', "item 2 is neither"),
        ('["secret", " "]', "item 2 is empty"),
        ("prompts: secret", "not a list"),
        ("s\0e\0c\0", "UTF-16"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("secret\n" * (MAX_PROMPTS + 1), "at most 64", id="many"),
        pytest.param("secret" * 200_000, "1 MiB", id="large"),
    ],
)
def test_an_error_names_the_cause_and_no_prompt(text, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        parse_prompts(text)
    assert "secret" not in str(raised.value)
