"""A pod that runs vLLM, as the checks see it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    name: str
    """The pod's name."""
    url: str
    api_key: str | None = field(default=None, repr=False)
    restarts: int = 0
    load_seconds: float | None = None
    """From its container's start to its first readiness."""
    gpu_model: str | None = None
    uid: str = ""
    node: str | None = None
    ready: bool = True
    """False too while it terminates."""
    serving: bool = False
    """Whether clients' requests reach it."""
    predates_rollout: bool = False
    """Whether a new pod is left from an earlier try, so that its past says nothing about this one."""
    has_request_log: bool = False
    """Whether it runs a middleware that records and copies requests."""
    access_token: str | None = field(default=None, repr=False)
    """Makes that middleware use the API key that the pod started with."""
