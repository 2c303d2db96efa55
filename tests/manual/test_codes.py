"""Whatever code or reason a person can meet, they can look up."""

import ast
import re
from enum import StrEnum

from hack import crashes
from tests.manual.pages import PAGES, ROOT
from vllm_fleet.api import crds  # noqa: F401 (it loads every model)
from vllm_fleet.api.codes import Code
from vllm_fleet.clients.registry.errors import RegistryError

SOURCE = ROOT / "operator" / "vllm_fleet"


def test_every_code_and_reason_is_in_the_manual():
    enums = [each for each in StrEnum.__subclasses__() if each.__module__.startswith("vllm_fleet.api.")]
    codes = {member.value for each in enums for member in each}
    codes |= {
        code for path in SOURCE.rglob("*.yaml") for code in re.findall(r"\bcode: (\w+)", path.read_text())
    }
    assert codes >= {"NoEligibleNode", "Overlap", "AnalysisFailed", "PTXTooNew", "ImageNotFound", "NeedsPool"}

    explained = {word for page in PAGES for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}
    assert sorted(codes - explained) == [], "Add them to docs/guides/troubleshooting.md"


def test_no_code_is_spelled_out_in_the_source():
    spelled = [
        f"{path.name}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.keyword) and node.arg == "code"
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
    ]
    assert spelled == [], "Add them to api/codes.py"
    assert {error.__name__ for error in RegistryError.__subclasses__()} <= set(Code)


def test_the_table_of_crashes_is_current():
    assert crashes.PAGE.read_text(encoding="utf-8") == crashes.current_page(), "Run: python -m hack.crashes"
