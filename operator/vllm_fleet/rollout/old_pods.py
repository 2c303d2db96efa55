"""What it means for the verify step when no old pod is ready."""

from enum import Enum, auto


class OldPods(Enum):
    EXPECTED = auto()
    """One should be there, and is worth waiting for."""
    REPLACED = auto()
    """None will come back, as when they gave way to the new pod."""
    BROKEN = auto()
    """They crash."""
