"""What a conversion has to tell: nothing is left out or changed without a word."""

from dataclasses import dataclass, field


class NotAdoptable(ValueError):
    """No VLLMDeployment would do what the Deployment does."""


@dataclass
class Notes:
    warnings: list[str] = field(default_factory=list)
    """Each needs a decision or a step from the user."""
    changes: list[str] = field(default_factory=list)
