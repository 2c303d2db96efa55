"""What can go wrong when talking to the API server."""


class KubeError(Exception):
    """A failed request. `status` is the HTTP status, or 0 when there was no answer."""

    status: int = 0

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        if status is not None:
            self.status = status


class NotFound(KubeError):
    status = 404


class Conflict(KubeError):
    """The object exists already, or changed since it was read."""

    status = 409


class Forbidden(KubeError):
    status = 403


class Unauthorized(KubeError):
    """The credentials were refused, or none could be obtained."""

    status = 401


class Invalid(KubeError):
    status = 422


class Expired(KubeError):
    """The server no longer has the resourceVersion asked for: list again."""

    status = 410


class Unreachable(KubeError):
    """No usable answer came. A write may or may not have happened."""


class Silent(Unreachable):
    """A stream opened and then went quiet. Either the connection is dead, or nothing has happened."""


class NotLeader(KubeError):
    """A write was not sent, because this process does not hold the Lease."""


class NoKubeConfig(KubeError):
    """There is no usable description of a cluster to connect to."""


class NoCluster(NoKubeConfig):
    """Nothing names a cluster at all."""


_BY_STATUS = {kind.status: kind for kind in (Unauthorized, Forbidden, NotFound, Conflict, Expired, Invalid)}


def error_for(status: int, message: str) -> KubeError:
    kind = Invalid if status == 400 else _BY_STATUS.get(status, KubeError)
    return kind(message, status)
