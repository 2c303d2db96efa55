"""Why an image was not read, in words fit for a pod's author.

The author chooses which host we call from inside the cluster, so nothing that the host said is repeated here.
"""

from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding
from vllm_fleet.clients.kube.errors import KubeError
from vllm_fleet.clients.registry import errors
from vllm_fleet.compat.images.reference import InvalidReference
from vllm_fleet.webhook.image_lookup import unreadable_secrets

LONGEST_REFERENCE = 1024

_TRY_AGAIN = "Try again in a moment."
_CAUSES = {
    errors.ImageNotFound: "its registry does not have it",
    errors.ImageAccessDenied: "its registry denies access, or has no such repository",
    errors.ImageInvalid: "it is not a Linux container image that we can use",
    errors.RegistryNotAllowed: "it leads to an address that is never contacted",
    errors.InvalidPullSecret: "one of the pod's pull Secrets is malformed",
}


def not_yet(image: str) -> Finding:
    return _unread(Code.REGISTRY_SLOW, image, "its registry has not answered yet", _TRY_AGAIN)


def busy(image: str) -> Finding:
    return _unread(Code.TOO_MANY_LOOKUPS, image, "too many other images are waiting to be read", _TRY_AGAIN)


def too_long(image: str) -> Finding:
    cause = f"its name is longer than {LONGEST_REFERENCE} characters"
    return _unread(Code.INVALID_IMAGE, f"{image[:40]!r}...", cause, "Correct the image's name.")


def refused(error: InvalidReference | errors.RegistryNotAllowed) -> Finding:
    """For what is refused before anyone is asked."""
    if isinstance(error, InvalidReference):
        return Finding(code=Code.INVALID_IMAGE, message=f"{error}.", fix="Correct the image's name.")
    return Finding(code=error.code, message=f"{error}.", fix=error.fix)


def failed(image: str, error: Exception) -> Finding:
    if isinstance(error, KubeError):
        cause = f"answered HTTP {error.status}" if error.status else "did not answer"
        return unreadable_secrets(f"the API server {cause}")
    if isinstance(error, errors.RegistryError):
        cause = _CAUSES.get(type(error), "its registry gave no usable answer")
        return _unread(error.code, image, cause, type(error).fix)
    return _unread(Code.INTERNAL_ERROR, image, "the gate failed", "Report this, with the webhook's log.")


def _unread(code: str, image: str, cause: str, fix: str) -> Finding:
    return Finding(code=code, message=f"{image} cannot be read: {cause}.", fix=fix)
