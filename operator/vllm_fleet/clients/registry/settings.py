"""Which registries may be asked, and where each one is."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from vllm_fleet.api.policy import Registries
from vllm_fleet.clients.registry.errors import RegistryNotAllowed
from vllm_fleet.compat.images.reference import DOCKER_HUB, DOCKER_HUB_ALIASES, ImageReference


@dataclass(frozen=True)
class Location:
    """The repository that is actually asked for an image."""

    host: str
    repository: str
    plain_http: bool


@dataclass(frozen=True)
class RegistrySettings:
    allow: tuple[str, ...] = ()
    """Globs of the registries that images may name, port included. Empty allows all."""
    insecure: tuple[str, ...] = ()
    """Registries and mirrors, port included, to reach over plain HTTP."""
    mirrors: tuple[tuple[str, str], ...] = ()
    """Pairs of a registry and the `host[/prefix]` to ask instead of it."""

    @classmethod
    def of(cls, rules: Registries) -> "RegistrySettings":
        return cls(tuple(rules.allow), tuple(rules.insecure), tuple(sorted(rules.mirrors.items())))

    def permits(self, host: str, *, plain_http: bool) -> bool:
        return self._allows(host) and (not plain_http or self._is_insecure(host))

    def locate(self, reference: ImageReference) -> Location:
        registry = reference.registry
        if not self._allows(registry):
            raise RegistryNotAllowed(f"{registry} is not an allowed registry ({', '.join(self.allow)})")
        default = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        target = next((mirror for original, mirror in self.mirrors if _matches(registry, original)), default)
        host, _, prefix = target.rpartition("://")[2].strip("/").partition("/")
        return Location(
            host=host.lower(),
            repository=f"{prefix}/{reference.repository}" if prefix else reference.repository,
            plain_http=target.startswith("http://") or self._is_insecure(host),
        )

    def _allows(self, host: str) -> bool:
        return not self.allow or any(_matches(host, glob) for glob in self.allow)

    def _is_insecure(self, host: str) -> bool:
        return any(_matches(host, glob) for glob in self.insecure)


def _matches(registry: str, glob: str) -> bool:
    registry, glob = registry.lower(), glob.lower()
    glob = DOCKER_HUB if glob in DOCKER_HUB_ALIASES else glob
    return registry == glob or fnmatchcase(registry, glob)  # To fnmatch, [::1] is a character class.
