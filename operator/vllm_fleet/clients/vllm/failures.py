"""The ways in which a request to an engine fails, told apart by what they say about the build."""


class EngineError(Exception):
    """Its text never holds the engine's own words, which may quote a prompt. Those are in `detail`."""

    def __init__(self, pod: str, what: str, detail: str = "") -> None:
        super().__init__(f"{pod} {what}")
        self.pod = pod
        self.what = what
        self.detail = detail

    @property
    def in_full(self) -> str:
        return f"{self} ({self.detail})" if self.detail else str(self)


class EngineUnreachable(EngineError):
    """The request never reached the model, so it says nothing about the build."""


class KeyRefused(EngineUnreachable):
    """The pod refused the API key, as it does when the key was rotated after its start."""


class Refused(EngineError):
    """The engine does not offer what was asked, or not with these parameters."""


class Broken(EngineError):
    """The engine took the request and failed it: a 5xx, a cut stream or a malformed reply."""


class Disconnected(Broken):
    """The connection broke, or a proxy answered in the engine's place. The network may be the cause."""


class Malformed(Broken):
    """The reply is not what was asked for, or holds a NaN."""


class Hung(Broken):
    """The engine took the request and did not finish it in time."""
