"""What a VLLMDeployment and a CUDAMigration have in common, for someone who waits on them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable

from e2e.lab import wait_for
from e2e.lab.api import Object


class Watched(ABC):
    name: str

    @abstractmethod
    def get(self) -> Object: ...

    @property
    def status(self) -> Object:
        return dict(self.get().get("status", {}))

    def describe(self) -> str:
        return f"Its status: {json.dumps(self.status, indent=1)}"

    def wait_status(self, description: str, holds: Callable[[Object], object], timeout: float = 90) -> Object:
        """Waits for a status that describes the current spec and satisfies `holds`."""

        def probe() -> Object | None:
            current = self.get()
            status: Object = current.get("status", {})
            is_current = status.get("observedGeneration") == current["metadata"]["generation"]
            return status if is_current and holds(status) else None

        try:
            return wait_for(f"{self.name} {description}", probe, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.describe()}") from None

    def wait_phase(self, phase: str, reason: str | None = None, timeout: float = 90) -> Object:
        def holds(status: Object) -> bool:
            return status["phase"] == phase and reason in (None, condition(status, "Ready")["reason"])

        return self.wait_status(f"to be {phase} {reason or ''}", holds, timeout)


def condition(status: Object, kind: str) -> Object:
    """Empty if there is none."""
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})
