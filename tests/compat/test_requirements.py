import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_fleet.compat.images.nvidia_require import MalformedRequirement, Requirements, System, is_met
from vllm_fleet.compat.versions import Version

FACTS = {"cuda": (12, 2, 0), "driver": (535, 104, 5), "arch": (9, 0, 0)}
SYSTEM = System(*(Version.of(*parts) for parts in FACTS.values()), frozenset({"tesla"}))
SIGNS = {"=": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@st.composite
def conditions(draw):
    """A condition, and its truth worked out without the parser."""
    key, comparison = draw(st.sampled_from(list(FACTS))), draw(st.sampled_from(list(SIGNS)))
    found = FACTS[key]
    bound = [max(0, part + draw(st.integers(-1, 1))) for part in found[: draw(st.integers(1, 3))]]
    padded = (*bound, 0, 0)[:3]
    text = f"{draw(st.sampled_from([key, key.upper()]))}{comparison}{'.'.join(map(str, bound))}"
    return text, (found > padded) - (found < padded) in SIGNS[comparison]


@seeded
@given(st.lists(st.lists(conditions(), min_size=1, max_size=3), min_size=1, max_size=3), st.integers(1, 2))
def test_a_space_is_or_and_a_comma_is_and(alternatives, width):
    expression = (" " * width).join(("," * width).join(text for text, _ in each) for each in alternatives)
    assert is_met(expression, SYSTEM) == any(all(truth for _, truth in each) for each in alternatives)


@seeded
@given(st.lists(st.sampled_from([*FACTS, *SIGNS, "brand", " ", ",", ".", "12", "9" * 30, "\n", "٣"])))
def test_any_text_is_answered_or_called_malformed(pieces):
    text = "".join(pieces)
    is_passed = False
    with contextlib.suppress(MalformedRequirement):
        is_passed = is_met(text, SYSTEM)
    assert (Requirements.read({"NVIDIA_REQUIRE_X": text}).first_unmet(SYSTEM) is None) == is_passed
    assert is_met(f"cuda>=12 {text}", SYSTEM)


@pytest.mark.parametrize("condition", ["cuda==12.2", "cuda", "cuda>=", "cuda>=x", "brand>tesla", "os=linux"])
def test_a_malformed_condition_is_an_error_once_reached(condition):
    assert not is_met(f"cuda>=13,{condition}", SYSTEM)
    with pytest.raises(MalformedRequirement):
        is_met(f"cuda>=13 {condition}", SYSTEM)


def test_brands_and_unknown_facts():
    assert is_met("", SYSTEM)
    assert is_met("brand=TESLA,brand!=geforce", SYSTEM)
    assert not is_met("brand=geforce brand!=tesla", SYSTEM)
    assert is_met("brand=geforce,arch>=12", System())


def test_every_variable_counts_but_jetpacks():
    env = {"NVIDIA_REQUIRE_CUDA": "cuda>=12", "NVIDIA_REQUIRE_JETPACK_HOST_MOUNTS": "base-only"}
    assert Requirements.read(env).first_unmet(SYSTEM) is None
    assert Requirements.read(env | {"NVIDIA_REQUIRE_A": "arch>9"}).first_unmet(SYSTEM) == "NVIDIA_REQUIRE_A"


@pytest.mark.parametrize(("value", "expected"), [("1", True), ("t", True), ("TRUE", True), ("yes", False)])
def test_the_switch_is_a_go_boolean(value, expected):
    assert Requirements.read({"NVIDIA_DISABLE_REQUIRE": value}).are_disabled == expected
