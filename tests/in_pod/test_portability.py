import ast
import sys
from pathlib import Path

import pytest

from vllm_fleet import in_pod


@pytest.mark.parametrize("file", sorted(Path(in_pod.__file__).parent.rglob("*.py")), ids=lambda f: f.name)
def test_it_needs_only_python_3_9_and_its_standard_library(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 9))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names
    # Python 3.9 parses `int | None`, and then fails to evaluate it.
    annotations = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    assert "__future__" in modules or not [
        each for each in filter(None, annotations) if "|" in ast.unparse(each)
    ]


@pytest.mark.parametrize("file", sorted(Path(in_pod.__file__).parent.glob("*/*.py")), ids=lambda f: f.name)
def test_packed_code_has_no_string_inside_an_f_string(file):
    """From 3.12, `ast.unparse` may give both the same quotes, which 3.9 cannot read."""
    fields = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.FormattedValue)]
    assert not [field for field in fields if "'" in ast.unparse(field.value)]
