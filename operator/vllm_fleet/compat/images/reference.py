"""Container image references, read by the same grammar as Docker and containerd."""

import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Self

from vllm_fleet.util.redaction import redact

DOCKER_HUB = "docker.io"
DOCKER_HUB_ALIASES = frozenset({DOCKER_HUB, "index.docker.io", "registry-1.docker.io"})
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{{1,5}}))?")
_PATH_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_MAX_NAME_LENGTH = 255


class InvalidReference(ValueError):
    """The text is not an image reference; the message names the cause."""


@dataclass(frozen=True)
class ImageReference:
    """A normalised reference. Two spellings of one image are equal."""

    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None
    written_name: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        name, tag, digest = _split(text)
        registry, repository = _normalise(name)
        problem = _text_problem(text) or _name_problem(registry, repository) or _version_problem(tag, digest)
        if problem:
            message = f"{text!r} is not a valid image reference: {problem}"
            raise InvalidReference(redact(message, strict=False))
        return cls(registry, repository, tag, digest, written_name=name)

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def version(self) -> str:
        """What a runtime asks the registry for: a digest wins over a tag, and neither means `latest`."""
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        return _join(self.name, self.tag, self.digest)

    def pinned(self, digest: str) -> str:
        """The reference as its author wrote it, held to `digest`."""
        return self.at(self.tag, digest)

    def at(self, tag: str | None = None, digest: str | None = None) -> str:
        """Another image of this repository, with the name as its author wrote it."""
        return _join(self.written_name or self.name, tag, digest)

    def matches(self, pattern: str) -> bool:
        """Match a digest, or a glob written like a reference. A part that the glob omits matches anything."""
        if pattern.startswith(("sha256:", "sha384:", "sha512:")):
            pattern = f"@{pattern}"
        name, tag, digest = _split(pattern)
        implied_tag = "" if self.digest else "latest"
        return (
            (self._name_matches(name) if name else digest is not None)
            and (tag is None or fnmatchcase(self.tag or implied_tag, tag))
            and (digest is None or fnmatchcase(self.digest or "", digest))
        )

    def matches_as(self, digest: str | None, pattern: str) -> bool:
        """As written, or held to the digest that it was found to have."""
        return self.matches(pattern) or (bool(digest) and replace(self, digest=digest).matches(pattern))

    def _name_matches(self, glob: str) -> bool:
        first = glob.partition("/")[0]
        if first.startswith("*") and not _names_a_registry(first):
            return fnmatchcase(self.name, glob)
        # The halves match apart, or `*.example.com/ml/*` would accept `other.io/x.example.com/ml/y`.
        registry, repository = _normalise(glob)
        if glob.partition("/")[2] == "*" and _names_a_registry(first):
            repository = "*"  # All of Docker Hub, not only `library/`.
        same_registry = self.registry == registry or fnmatchcase(self.registry, registry)
        return same_registry and fnmatchcase(self.repository, repository)


def short_digest(digest: str | None) -> str | None:
    return digest and digest.rpartition(":")[2][:12]


def _split(text: str) -> tuple[str, str | None, str | None]:
    rest, at, digest = text.partition("@")
    name, colon, tag = rest.rpartition(":")
    if not colon or "/" in tag:  # A colon before a slash starts the registry's port.
        return rest, None, digest if at else None
    return name, tag, digest if at else None


def _join(name: str, tag: str | None, digest: str | None) -> str:
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")


def _names_a_registry(component: str) -> bool:
    return component == "localhost" or "." in component or ":" in component


def _normalise(name: str) -> tuple[str, str]:
    first, slash, rest = name.partition("/")
    registry, repository = (first.lower(), rest) if slash and _names_a_registry(first) else (DOCKER_HUB, name)
    if registry not in DOCKER_HUB_ALIASES:
        return registry, repository
    return DOCKER_HUB, repository if "/" in repository else f"library/{repository}"


def _text_problem(text: str) -> str | None:
    if not text:
        return "it is empty"
    if any(character.isspace() for character in text):
        return "it contains spaces"
    if "://" in text:
        return f"remove the URL scheme {text.partition('://')[0]}://"
    if DIGEST.fullmatch(text) or re.fullmatch(r"[0-9a-f]{64}", text):
        return "a digest needs a name before it, as in NAME@sha256:..."
    return None


def _name_problem(registry: str, repository: str) -> str | None:
    host = _REGISTRY.fullmatch(registry)
    if not host or not 0 < int(host["port"] or 443) < 65536:
        return f"the registry {registry!r} is not a host name with an optional port"
    # Docker would take the `VLLM` of `VLLM/vllm-openai` for a host; a typing slip is far likelier.
    if repository != repository.lower():
        return "the repository has upper case letters and must be lower case"
    if len(repository) > _MAX_NAME_LENGTH:
        return f"the repository is longer than {_MAX_NAME_LENGTH} characters"
    if not all(_PATH_COMPONENT.fullmatch(component) for component in repository.split("/")):
        return "each part of the repository must be letters and digits, joined by '.', '_' or '-'"
    return None


def _version_problem(tag: str | None, digest: str | None) -> str | None:
    if tag is not None and not _TAG.fullmatch(tag):
        return "the tag must be 1 to 128 letters, digits, '_', '.' or '-', and not start with '.' or '-'"
    if digest is not None and not DIGEST.fullmatch(digest):
        return "the digest must be sha256: and 64 lower case hexadecimal digits"
    return None
