"""An image's config from a file, as crane, docker and skopeo print it."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.cli.files.documents import FileError, read_objects
from vllm_fleet.compat.images.image import ANY_CPU, cuda_env
from vllm_fleet.compat.images.reference import DIGEST, ImageReference, InvalidReference
from vllm_fleet.manifests.revision import ImagePin

_HOW_TO_SAVE = "save the output of `crane config`, `docker inspect` or `skopeo inspect`"


def read_image_config(path: str, reference: ImageReference) -> ImagePin:
    """The file holds one config for each platform."""
    documents = [_lower_keys(document) for document in read_objects(path)]
    if not documents:  # What docker inspect prints for an image that has not been pulled.
        raise FileError(path, f"it lists no image; {_HOW_TO_SAVE}")
    configs: dict[str, Manifest] = {}
    for document in documents:
        env, cpu = _env(document, path), str(document.get("architecture") or ANY_CPU)
        if cpu in configs:
            raise FileError(path, f"it holds several images for {cpu}; keep one")
        if document.get("os") in (None, "", "linux"):
            configs[cpu] = {"config": {"Env": env}}
    if not configs:
        raise FileError(path, "it describes no Linux image")
    return ImagePin(digest=reference.digest or _digest(documents[0], reference), env=cuda_env(configs))


def _lower_keys(mapping: Manifest) -> Manifest:
    """The tools differ mostly in capitals."""
    return {key.lower(): value for key, value in mapping.items()}


def _env(document: Manifest, path: str) -> list[str]:
    if "schemaversion" in document:
        raise FileError(path, f"it is an image's manifest, not its config; {_HOW_TO_SAVE}")
    config = document.get("config")
    settings = _lower_keys(config) if isinstance(config, dict) else document
    if "env" not in settings and "architecture" not in document:
        raise FileError(path, f"it is not an image's config; {_HOW_TO_SAVE}")
    env = settings.get("env") or []
    if not isinstance(env, list) or not all(isinstance(entry, str) for entry in env):
        raise FileError(path, "its Env is not a list of NAME=VALUE strings")
    return env


def _digest(document: Manifest, reference: ImageReference) -> str | None:
    if DIGEST.fullmatch(digest := str(document.get("digest"))):
        return digest
    pulled_as = document.get("repodigests")
    for name in pulled_as if isinstance(pulled_as, list) else ():
        try:
            pulled = ImageReference.parse(str(name))
        except InvalidReference:
            continue
        if pulled.name == reference.name:
            return pulled.digest
    return None
