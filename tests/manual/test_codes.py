"""Whatever code or reason a person can meet, they can look up."""

import ast
import re

from hack import crashes
from tests.manual.pages import PAGES, ROOT
from vllm_fleet.clients.registry.errors import RegistryError

SOURCE = ROOT / "operator" / "vllm_fleet"
LOOKS_LIKE_A_CODE = re.compile(r"(?=.*[a-z]{2})[A-Z][a-z]*([A-Z][a-z]*)+")
# Other projects' words, in places where they cannot be told from a code.
NOT_OURS = {
    *("AKSNodeClass", "ClusterServingRuntime", "NodeClass", "PersistentVolumeClaim", "PodTemplate"),
    *("PodMonitor", "ReplicationController", "ScaledObject", "ServingRuntime"),
    *(
        "ContainerCreating",
        "ContainerStatusUnknown",
        "CreateContainerError",
        "PodInitializing",
        "PodScheduled",
        "RunContainerError",
    ),
    *("CSafeLoader", "EngineCore", "GatedRepo", "ReadOnlyMany", "ToBeDeletedByClusterAutoscaler"),
}
# Each code that the source puts together, by its template.
COMPOSED = {
    "{}Conflict": ["Service"],
    "{}Failed": ["Shadow", "Analysis"],
    "{}Inconclusive": ["Shadow", "Analysis"],
    "{}KeyNotFound": ["Secret", "ConfigMap"],
    "{}List": [],
    "{}NotFound": ["Secret", "ConfigMap", "PersistentVolumeClaim"],
    "{}Refused": ["ReplicaSet", "Service"],
    "Deployment{}": ["Moving", "Moved", "RolledBack", "Reverted", "Returning", "Returned"],
    "Pool{}": ["Free", "Cordoned"],
}


def words(node):
    """Codes are passed around in too many ways to follow, so this takes every literal that could be one."""
    match node:
        case ast.keyword(arg="code" | "reason", value=ast.Constant(value=str(word))) if word.isalpha():
            yield word
        case ast.Constant(value=str(word)) if LOOKS_LIKE_A_CODE.fullmatch(word):
            yield word
        case ast.JoinedStr(values=parts):
            template = "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in parts)
            if re.fullmatch(r"\{\}[A-Z][a-z]\w+|[A-Z][a-z]+\{\}", template):
                assert template in COMPOSED, f"Add {template} to COMPOSED"
                yield from map(template.format, COMPOSED[template])
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                is_a_manifests = isinstance(key, ast.Constant) and isinstance(value, ast.Constant)
                if not is_a_manifests or key.value in ("code", "reason"):
                    yield from words(value)
        case ast.Compare() | ast.arg() | ast.Call(func=ast.Name(id="Resource")):
            pass
        case ast.Assign(targets=[ast.Name(id="__all__")]):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                if child is not getattr(node, "returns", None):
                    yield from words(child)


def test_every_code_and_reason_is_in_the_manual():
    codes = {word for path in SOURCE.rglob("*.py") for word in words(ast.parse(path.read_bytes()))}
    codes |= {
        code for path in SOURCE.rglob("*.yaml") for code in re.findall(r"\bcode: (\w+)", path.read_text())
    }
    codes |= {error.__name__ for error in RegistryError.__subclasses__()}
    assert codes >= {"NoEligibleNode", "Overlap", "AnalysisFailed", "PTXTooNew", "ImageNotFound"}

    explained = {word for page in PAGES for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}
    missing = sorted(codes - explained - NOT_OURS)
    assert missing == [], "Add codes to docs/guides/troubleshooting.md, and other words to NOT_OURS"


def test_the_table_of_crashes_is_current():
    assert crashes.PAGE.read_text(encoding="utf-8") == crashes.current_page(), "Run: python -m hack.crashes"
