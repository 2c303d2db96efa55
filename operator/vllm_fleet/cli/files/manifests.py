"""The files given with -f."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fleet.api.base import Manifest, section
from vllm_fleet.api.findings import Refusal
from vllm_fleet.api.migration import CUDAMigration
from vllm_fleet.api.names import API_VERSION, GROUP
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.api.validation import valid_deployment, valid_migration, valid_policy
from vllm_fleet.cli import terminal
from vllm_fleet.cli.files.documents import STDIN, FileError, read_objects
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.manifests.guards import check_inputs
from vllm_fleet.migration.patches import leaves
from vllm_fleet.util.text import some
from vllm_fleet.workloads.gpu_pod import gpu_pod
from vllm_fleet.workloads.manifest_workload import ManifestWorkload, check_placement_fields, vllm_launch
from vllm_fleet.workloads.pod_templates import RUNTIME_KINDS, pod_templates

_SUFFIXES = (".json", ".yaml", ".yml")
_OUR_KINDS = ("VLLMDeployment", "CompatibilityPolicy", "CUDAMigration")
# What `helm template oci://...` prints ahead of the manifests.
_HELM_PULL_REPORT = {"Pulled", "Digest"}


@dataclass
class Manifests:
    workloads: list[ManifestWorkload] = field(default_factory=list)
    policy: PolicySpec | None = None


def read_manifests(paths: Sequence[str], namespace: str | None, *, recursive: bool = False) -> Manifests:
    found, objects = Manifests(), list(manifests_in(paths, recursive=recursive))
    runtimes = {
        metadata_text(each, "name"): each
        for _, each in objects
        if each["kind"] in RUNTIME_KINDS and isinstance(each.get("spec"), dict)
    }
    for path, manifest in objects:
        kind, name = manifest["kind"], metadata_text(manifest, "name")
        try:
            if not _is_ours(manifest):
                found.workloads += _other_workloads(manifest, namespace, runtimes)
            elif kind == "CompatibilityPolicy":
                found.policy = valid_policy(manifest, name)
            elif kind == "CUDAMigration":
                _our_migration(manifest, name)
            else:
                spec = valid_deployment(manifest, name).spec
                check_inputs(name, spec)
                where = _namespace(manifest, namespace)
                found.workloads.append(ManifestWorkload.of_deployment(name, where, spec))
        except (Refusal, ValueError) as error:
            raise FileError(path, f"{f'{kind} {name}'.strip()}: {error}") from error
    return found


def read_migration(path: str) -> CUDAMigration:
    """The only one in a file, which may hold other kinds too."""
    objects = list(manifests_in([path]))
    found = [(file, each) for file, each in objects if each["kind"] == "CUDAMigration"]
    if not found:
        kinds = some(sorted({str(each["kind"]) for _, each in objects})) or "nothing"
        raise FileError(path, f"plan takes the kind CUDAMigration, and it holds {kinds}")
    if len(found) > 1:
        raise FileError(path, f"it holds {len(found)} CUDAMigrations, and plan takes one")
    file, manifest = found[0]
    name = metadata_text(manifest, "name")
    try:
        _is_ours(manifest)
        return _our_migration(manifest, name)
    except ValueError as error:
        raise FileError(file, f"{f'CUDAMigration {name}'.strip()}: {error}") from error


def _our_migration(manifest: Manifest, name: str) -> CUDAMigration:
    migration = valid_migration(manifest, name)
    for index, override in enumerate(manifest["spec"].get("overrides") or ()):
        for path in (path for path, value in leaves(override.get("spec") or {}) if value is None):
            field = f"spec.overrides[{index}].spec.{'.'.join(map(str, path))}"
            terminal.warn(f"{field} is null, which `kubectl apply` drops: give it a value, such as []")
    return migration


def manifests_in(paths: Sequence[str], *, recursive: bool = False) -> Iterator[tuple[str, Manifest]]:
    """Each object, and the file that it is in."""
    for given in paths:
        for path in _files(given, recursive):
            # On a pipe, nothing at all means that the command before ours failed.
            for manifest in read_objects(path, may_be_empty=path != given):
                if manifest.get("kind"):
                    yield path, manifest
                elif manifest.keys() != _HELM_PULL_REPORT:
                    raise FileError(path, "it holds an object with no kind")


def _files(path: str, recursive: bool) -> list[str]:
    folder = Path(path).expanduser()
    if path == STDIN or not folder.is_dir():
        return [path]
    entries = sorted(folder.rglob("*") if recursive else folder.iterdir())
    files = [str(entry) for entry in entries if entry.suffix.lower() in _SUFFIXES and not entry.is_dir()]
    skipped = [] if recursive else [entry.name for entry in entries if entry.is_dir()]
    if not files:
        raise FileError(
            path, f"it has no {', '.join(_SUFFIXES)} file{'; -R reads subfolders' * bool(skipped)}"
        )
    if skipped:
        terminal.note(f"skipped the subfolders of {path} ({some(skipped)}); -R reads them")
    return files


def _other_workloads(
    manifest: Manifest, namespace: str | None, runtimes: Mapping[str, Manifest]
) -> Iterator[ManifestWorkload]:
    kind = str(manifest["kind"])
    name = metadata_text(manifest, "name") or metadata_text(manifest, "generateName")
    for path, template in pod_templates(manifest, runtimes):
        pod, metadata = template["spec"], section(template, "metadata")
        try:
            found = gpu_pod(pod)
            if path and found and not all(found.images):
                raise ValueError("it asks for a GPU, and its image is not in the manifests")
            images = dict.fromkeys(map(ImageReference.parse, found.images if found else ()))
            if found:
                check_placement_fields(pod)
        except ValueError as error:
            if path is None:
                raise
            # What looks like a pod in a kind that we do not know may be a pattern, or a patch.
            terminal.note(f"skipped {path} of {kind} {name}: {error}")
            continue
        if found:
            yield ManifestWorkload(
                *(kind, name, _namespace(manifest, namespace), tuple(images), pod),
                gpu_pod=found,
                pod_metadata=metadata,
                path=path,
                launch=vllm_launch(pod),
            )
        elif pod.get("resourceClaims"):
            terminal.note(f"skipped {kind} {name}: devices claimed through DRA are unsupported")


def _is_ours(manifest: Manifest) -> bool:
    """Raises ValueError for a near miss, which skipping would pass off as fine."""
    kind, api_version = manifest["kind"], str(manifest.get("apiVersion"))
    if api_version.partition("/")[0] == GROUP and kind not in _OUR_KINDS:
        raise ValueError(f"the kinds of {GROUP} are {', '.join(_OUR_KINDS[:-1])} and {_OUR_KINDS[-1]}")
    if kind in _OUR_KINDS and api_version != API_VERSION:
        raise ValueError(f"apiVersion must be {API_VERSION}")
    return kind in _OUR_KINDS


def _namespace(manifest: Manifest, given: str | None) -> str | None:
    own = metadata_text(manifest, "namespace")
    if own and given and own != given:
        raise ValueError(f"its namespace is {own}, but --namespace is {given}")
    return own or given


def metadata_text(manifest: Manifest, key: str) -> str:
    return str(section(manifest, "metadata").get(key) or "")
