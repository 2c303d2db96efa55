"""Why something could not be read."""

from collections.abc import Iterator
from contextlib import contextmanager


class ScanError(Exception):
    """`str()` names the image, layer or file, and what is wrong with it."""


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Says what a ScanError from within is about."""
    try:
        yield
    except ScanError as error:
        raise ScanError(f"{source}: {error}") from None
