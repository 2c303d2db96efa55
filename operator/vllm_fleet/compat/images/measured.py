"""What an inspection of an image's files found, as far as a verdict depends on it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measured:
    cpu: str
    cuda: str | None
    cuda_origin: str
    architectures: tuple[str, ...]
    architectures_origin: str
    compat_branches: tuple[int, ...] | None
    """The older driver branches that its cuda-compat libraries serve. None if that is not known."""
