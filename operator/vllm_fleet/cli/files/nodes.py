"""Nodes from a file, which may have been trimmed or typed by hand."""

from collections import Counter
from collections.abc import Sequence

from vllm_fleet.api.base import Manifest, section
from vllm_fleet.cli import terminal
from vllm_fleet.cli.files.documents import FileError, parse_objects, source_name, text_of
from vllm_fleet.compat.nodes.dra import Slice, by_node, read_slice
from vllm_fleet.compat.nodes.gfd import CPU, PRODUCT
from vllm_fleet.compat.nodes.node import Node, gpu_node
from vllm_fleet.compat.nodes.smi import smi_nodes
from vllm_fleet.util.text import count, some

_ASSUMED_CPU = "amd64"
_YAML_TRUE = ("true", "yes", "on")


def read_nodes(path: str) -> list[Node]:
    """The GPU nodes in the file. What had to be assumed or left out is noted."""
    with text_of(path) as text:
        if machines := smi_nodes(text):
            return machines
        objects = parse_objects(text, verbatim=True)
    manifests = [obj for obj in objects if _is_node(obj)]
    named = [manifest for manifest in manifests if _name(manifest)]
    if objects and not named:
        raise FileError(path, "it holds no Node with a metadata.name; save `kubectl get nodes -o json`")
    source = source_name(path)
    if nameless := len(manifests) - len(named):
        terminal.note(f"{source}: skipped {count(nameless, 'object')} with no metadata.name")
    others = (obj for obj in objects if not _is_node(obj))
    if doubtful := [_name(obj) for obj in others if PRODUCT in _labels(obj)]:
        terminal.note(f"{source}: skipped {some(doubtful)}, labelled like a node but not of kind Node")
    if repeated := [name for name, times in Counter(map(_name, named)).items() if times > 1]:
        terminal.note(f"{source}: of several entries for {some(repeated)}, the last counts")
    latest = {_name(manifest): manifest for manifest in named}
    slices = by_node(_slice(obj, source) for obj in objects if obj.get("kind") == "ResourceSlice")
    nodes = [node for name, obj in latest.items() if (node := _node(obj, slices.get(name, ()), source))]
    if assumed := [node.name for node in nodes if not _stated_cpu(latest[node.name])]:
        terminal.note(f"{source}: assuming {_ASSUMED_CPU} for want of a {CPU} label on {some(assumed)}")
    return nodes


def _slice(manifest: Manifest, source: str) -> Slice | None:
    try:
        found = read_slice(manifest)
        hash(found)  # Fails if a list or a mapping stands where text belongs.
        return found
    except (AttributeError, TypeError, ValueError):
        terminal.note(f"{source}: ignoring the ResourceSlice {_name(manifest)}, which is malformed")
        return None


def _node(manifest: Manifest, slices: Sequence[Slice], source: str) -> Node | None:
    labels = _labels(manifest) | {CPU: _stated_cpu(manifest) or _ASSUMED_CPU}
    annotations = {key: _text(value) for key, value in section(manifest, "metadata", "annotations").items()}
    bare = {"metadata": {"name": _name(manifest), "labels": labels, "annotations": annotations}}
    if not isinstance(manifest["metadata"].get("labels") or {}, dict):
        terminal.note(f"{source}: ignoring the labels of {_name(manifest)}, which are not a mapping")
    spec, status = section(manifest, "spec"), section(manifest, "status")
    try:
        taints = [{key: _text(value) for key, value in taint.items()} for taint in spec.get("taints") or ()]
        conditions = [
            condition | {"status": _text(condition["status"]).capitalize()}
            for condition in status.get("conditions") or ()
        ]
        spec = {"taints": taints, "unschedulable": _text(spec.get("unschedulable")).lower() in _YAML_TRUE}
        return gpu_node(bare | {"spec": spec, "status": status | {"conditions": conditions}}, slices)
    except (AttributeError, KeyError, TypeError):
        terminal.note(f"{source}: ignoring the spec and status of {_name(manifest)}, which are malformed")
        return gpu_node(bare, slices)


def _is_node(manifest: Manifest) -> bool:
    return _text(manifest.get("kind", "Node")).lower() == "node"


def _name(manifest: Manifest) -> str:
    return _text(section(manifest, "metadata").get("name"))


def _labels(manifest: Manifest) -> dict[str, str]:
    return {key: _text(value) for key, value in section(manifest, "metadata", "labels").items()}


def _stated_cpu(manifest: Manifest) -> str:
    labels, reported = _labels(manifest), section(manifest, "status", "nodeInfo").get("architecture")
    return labels.get(CPU) or labels.get(f"beta.{CPU}") or _text(reported)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.strip() if isinstance(value, str) else ""
