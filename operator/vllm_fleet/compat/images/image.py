"""What an image was built for, from the strongest source that says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vllm_fleet.api.codes import Code
from vllm_fleet.api.policy import DeclaredFacts, ImageRule, PolicySpec
from vllm_fleet.compat.images.kernels import Kernels
from vllm_fleet.compat.images.reference import ImageReference
from vllm_fleet.compat.models.settings import NO_SETTINGS, Settings
from vllm_fleet.compat.tables import release_of, release_platforms
from vllm_fleet.compat.versions import Fact, Version

ANY_CPU = "any"

# By CPU architecture, the variables of an image's OCI config that matter to us.
ImageEnv = Mapping[str, Mapping[str, str]]

# Only these are stored: the rest of an image's environment may hold secrets.
_CUDA_VARIABLES = re.compile(
    "CUDA_VERSION|NVIDIA_REQUIRE_.*|NVIDIA_DISABLE_REQUIRE|TORCH_CUDA_ARCH_LIST|LD_LIBRARY_PATH|PYTHONPATH"
    "|VLLM_USE_RUST_FRONTEND"
    "|VLLM_IMAGE_TAG|VLLM_ENABLE_CUDA_COMPATIBILITY"
)
_LONGEST_VALUE = 8192

_SPEC = "spec.compatibility.imageFacts"
_POLICY = "the CompatibilityPolicy's entry"


@dataclass(frozen=True)
class Measured:
    """What an inspection of an image's files found, as far as a verdict depends on it."""

    cpu: str
    cuda: str | None
    cuda_origin: str
    architectures: tuple[str, ...]
    architectures_origin: str
    compat_branches: tuple[int, ...] | None
    """The older driver branches that its cuda-compat libraries serve. None if that is not known."""


@dataclass(frozen=True)
class Build:
    """One platform of an image."""

    cpu: str
    cuda: Fact | None = None
    kernels: Kernels | None = None
    vllm: Version | None = None
    """The vLLM release, if the image's stamp or its official tag names one."""
    env: tuple[tuple[str, str], ...] = ()
    """The CUDA variables of its config."""
    pod_env: tuple[tuple[str, str], ...] = ()
    """What the pod sets. That cannot change what was compiled, only what is loaded and checked."""
    settings: Settings = NO_SETTINGS
    """What the pod starts vLLM with."""
    compat_branches: tuple[int, ...] | None = None
    """The older driver branches that its cuda-compat libraries serve, if measured or declared."""
    is_declared: bool = False
    """The spec or the policy states both its CUDA and its kernels."""

    @property
    def effective_env(self) -> Mapping[str, str]:
        return dict(self.env + self.pod_env)

    def completed_by(self, weaker: "Build") -> "Build":
        branches = weaker.compat_branches if self.compat_branches is None else self.compat_branches
        return Build(
            self.cpu, self.cuda or weaker.cuda, self.kernels or weaker.kernels, compat_branches=branches
        )


@dataclass(frozen=True)
class ImageFacts:
    builds: tuple[Build, ...]

    def build_for(self, cpu: str | None) -> Build | None:
        return next((build for build in self.builds if build.cpu in (cpu, ANY_CPU)), None)

    def run_with(self, env: Mapping[str, str]) -> "ImageFacts":
        """The image in a container that sets these variables."""
        pod_env = tuple(sorted(env.items()))
        return ImageFacts(tuple(replace(build, pod_env=pod_env) for build in self.builds))

    def started_with(self, settings: Settings) -> "ImageFacts":
        """The image with these engine settings, which may rule out GPUs that it has kernels for."""
        return ImageFacts(tuple(replace(build, settings=settings) for build in self.builds))

    @property
    def main(self) -> Build:
        """The build to quote where there is room for one."""
        return self.build_for("amd64") or self.builds[0]

    def suffice_despite(self, registry_error: str) -> bool:
        """Whether to go on with these facts, though the registry answered with this error's code."""
        if registry_error == Code.REGISTRY_UNAVAILABLE:
            return any(build.cuda and build.kernels for build in self.builds)
        # Nodes may pull with an identity of their own, or hold the image already. Then only a declaration
        # will do: the release table would make a mistyped repository look like a good image.
        is_declared = all(build.is_declared for build in self.builds)
        return is_declared and registry_error in (Code.IMAGE_ACCESS_DENIED, Code.IMAGE_NOT_FOUND)


def cuda_env(configs: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """From OCI configs by CPU architecture, the variables that say what was built."""
    return {cpu: _cuda_variables(config) for cpu, config in sorted(configs.items())}


def _cuda_variables(config: Mapping[str, Any]) -> dict[str, str]:
    entries = (str(entry).partition("=") for entry in (config.get("config") or {}).get("Env") or [])
    return {
        name: value
        for name, _, value in entries
        if _CUDA_VARIABLES.fullmatch(name) and len(value) <= _LONGEST_VALUE
    }


def image_facts(
    reference: ImageReference,
    env: ImageEnv | None,
    *,
    declared: DeclaredFacts | None = None,
    policy: PolicySpec | None = None,
    digest: str | None = None,
    measured: Sequence[Measured] = (),
) -> ImageFacts:
    """Each fact comes from the spec, the policy, the files, the config (`env`) or else the release table."""
    entries = [e for e in (policy.images if policy else []) if reference.matches_as(digest, e.match)]
    cpus = list(env or release_platforms(_official_tag(reference, {})) or _declared_cpus(entries))

    def build_for(cpu: str) -> Build:
        stated = [
            *([_declared(cpu, declared, _SPEC)] if declared else []),
            *[_from_entry(cpu, entry) for entry in entries if entry.cpu in (None, cpu)][:1],
        ]
        from_files = [measured_build(each) for each in measured if each.cpu == cpu]
        build = _build(cpu, reference, (env or {}).get(cpu, {}), stated + from_files)
        return replace(build, is_declared=any(s.cuda for s in stated) and any(s.kernels for s in stated))

    return ImageFacts(tuple(map(build_for, cpus)))


def measured_build(found: Measured) -> Build:
    kernels = Kernels.parse(" ".join(found.architectures), found.architectures_origin)
    cuda = _cuda(found.cuda, found.cuda_origin)
    return Build(found.cpu, cuda, kernels, compat_branches=found.compat_branches)


def _declared_cpus(entries: Sequence[ImageRule]) -> list[str]:
    """The platforms of an image that only the policy describes."""
    named = list(dict.fromkeys(entry.cpu for entry in entries if entry.cpu))
    return named if named and all(entry.cpu for entry in entries) else [*named, ANY_CPU]


def _declared(cpu: str, facts: DeclaredFacts, origin: str) -> Build:
    return _stated(cpu, facts.cuda, " ".join(facts.architectures or []), origin)


def _from_entry(cpu: str, entry: ImageRule) -> Build:
    branches = None if entry.compat_branches is None else tuple(sorted(set(entry.compat_branches)))
    return replace(_declared(cpu, entry, f"{_POLICY} for {entry.match}"), compat_branches=branches)


def _build(cpu: str, reference: ImageReference, env: Mapping[str, str], stronger: Sequence[Build]) -> Build:
    build = Build(cpu)
    for source in stronger:
        build = build.completed_by(source)
    found = _from_config(cpu, env)
    if listed := release_platforms(_official_tag(reference, env)).get(cpu):
        origin = "the table of vLLM releases"
        found = found.completed_by(_stated(cpu, listed["cuda"], listed["architectures"], origin))
    if found.kernels and (cuda := build.cuda or found.cuda):
        found = replace(found, kernels=found.kernels.compiled_by(cuda.value))
    vllm = release_of(_official_tag(reference, env))
    return replace(build.completed_by(found), vllm=vllm, env=tuple(sorted(env.items())))


def _stated(cpu: str, cuda: str | None, architectures: str, origin: str) -> Build:
    return Build(cpu, _cuda(cuda, origin), Kernels.parse(architectures, origin))


def _from_config(cpu: str, env: Mapping[str, str]) -> Build:
    required = re.match(r"\s*cuda>=([0-9.]+)", env.get("NVIDIA_REQUIRE_CUDA", ""))
    return Build(
        cpu,
        _cuda(env.get("CUDA_VERSION", "").strip(), "the image's CUDA_VERSION")
        or _cuda(required[1] if required else None, "the image's NVIDIA_REQUIRE_CUDA"),
        Kernels.parse(env.get("TORCH_CUDA_ARCH_LIST", ""), "the image's TORCH_CUDA_ARCH_LIST"),
    )


def _cuda(text: str | None, origin: str) -> Fact | None:
    version = Version.parse(text)
    return Fact(version.release, origin) if version and version.major > 0 else None


def _official_tag(reference: ImageReference, env: Mapping[str, str]) -> str:
    """The vLLM release tag behind an image: from its own stamp, or from its name here or on a mirror."""
    if stamp := env.get("VLLM_IMAGE_TAG"):
        return stamp.rpartition(":")[2]
    return (reference.tag or "") if f"/{reference.repository}".endswith("/vllm/vllm-openai") else ""
