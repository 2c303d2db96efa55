"""Keeps a fault in the middleware from the client."""

import logging

_reported: set[type] = set()


class Contained:
    """Swallows an exception. Only its type is logged, and only once: its message could quote a prompt."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type, error: object, trace: object) -> bool:
        is_fault = isinstance(error, Exception)
        if is_fault and kind not in _reported:
            _reported.add(kind)
            logging.getLogger(__name__).warning("The vllm-fleet request log met %s", kind.__name__)
        return is_fault


contained = Contained()
