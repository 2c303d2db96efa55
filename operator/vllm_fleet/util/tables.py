"""The YAML tables that ship with the code."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def table(path: str) -> Any:
    """By its path in the package, less the extension. The result is shared, so it must not be changed."""
    content = files("vllm_fleet").joinpath(f"{path}.yaml").read_bytes()
    return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
