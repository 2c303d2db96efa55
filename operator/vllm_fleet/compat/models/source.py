"""Where a pod gets its model, and what follows when that place does not tell us about it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.codes import Code
from vllm_fleet.api.findings import Finding, Severity, warning
from vllm_fleet.compat.models.settings import Settings

TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
_SWITCHES = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "VLLM_USE_MODELSCOPE")
_WHICH_HUB = (*_SWITCHES, "HF_ENDPOINT")
HUB_VARIABLES = (*_WHICH_HUB, *TOKEN_VARIABLES, "HF_TOKEN_PATH")
_OFF = ("", "0", "false", "no", "off")


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None


class HubError(Enum):
    """Why the hub told us nothing."""

    UNREACHABLE = auto()
    GATED = auto()
    NOT_FOUND = auto()
    """The hub gives the same answer for a private model."""


@dataclass(frozen=True)
class ModelRequest:
    """What a pod will ask its hub for."""

    name: str
    settings: Settings
    has_unseen_env: bool = False
    has_volumes: bool = False
    """They may hold a token, or a copy of the model."""

    @classmethod
    def of(cls, name: str, settings: Settings, container: Manifest) -> Self:
        paths = {mount.get("mountPath") for mount in container.get("volumeMounts") or ()}
        return cls(name, settings, bool(container.get("envFrom")), bool(paths - {"/dev/shm"}))

    @property
    def is_on_a_hub(self) -> bool:
        return is_hub_id(self.name)

    @property
    def revision(self) -> str:
        return self.settings.value("--revision") or "main"

    @property
    def may_be_pinned(self) -> bool:
        """vLLM reads a config in another repository at the model's --revision, and has no flag for it."""
        config = self.settings.value("--hf-config-path") or self.name
        return config == self.name or not is_hub_id(config)

    def is_on(self, switch: str) -> bool:
        """True also if its value is not known."""
        value = dict(self.settings.env).get(switch, "")
        return value is None or value.lower() not in _OFF

    @property
    def is_offline(self) -> bool:
        return self.is_on("HF_HUB_OFFLINE") or self.is_on("TRANSFORMERS_OFFLINE")

    def other_hub(self, ours: str) -> str | None:
        """The pod's HF_ENDPOINT, unless that is `ours`. Empty if it is not known, or is ModelScope."""
        endpoint = (dict(self.settings.env).get("HF_ENDPOINT", ours) or "").rstrip("/")
        return "" if self.is_on("VLLM_USE_MODELSCOPE") else None if endpoint == ours else endpoint

    @property
    def has_token(self) -> bool:
        named = any(name in (*TOKEN_VARIABLES, "HF_TOKEN_PATH") for name, _ in self.settings.env)
        return named or self.settings.has("--hf-token")

    @property
    def must_be_looked_up(self) -> bool:
        """Whether a ConfigMap or a Secret has a say in which hub the pod uses."""
        return self.has_unseen_env or any(v is None and name in _WHICH_HUB for name, v in self.settings.env)

    def with_values(self, values: Mapping[str, str]) -> Self:
        """`values` are all of HUB_VARIABLES that are set, from whichever source."""
        env = dict(self.settings.env) | {k: v if k in _WHICH_HUB else None for k, v in values.items()}
        return replace(self, settings=replace(self.settings, env=tuple(env.items())), has_unseen_env=False)

    def skipped(self, endpoint: str) -> Finding | None:
        """A note, if the hub at `endpoint` may not be where the pod gets its model."""
        if switch := next(filter(self.is_on, _SWITCHES), None):
            return self._note(f"the pod sets {switch}")
        if self.other_hub(endpoint) is not None:
            return self._note("the pod's HF_ENDPOINT names another hub")
        return self._note("the pod's envFrom may name another hub") if self.has_unseen_env else None

    def unanswered(self, error: HubError, *, asked_as_the_pod: bool) -> Finding:
        if error is HubError.UNREACHABLE:
            return self._note("the hub did not answer in time")
        if error is HubError.NOT_FOUND:
            return warning(
                Code.MODEL_NOT_FOUND,
                f"The hub shows no model {self.name} at {self.revision}, so it was not checked.",
                "Check its name and revision. A private model needs a token.",
            )
        if not asked_as_the_pod:
            return self._note("it is gated, and the pod's token was not at hand")
        return Finding(
            code=Code.MODEL_ACCESS_DENIED,
            severity=Severity.WARNING if self.has_volumes else Severity.ERROR,
            message=f"{self.name} is gated, and "
            + ("the hub refuses the token." if self.has_token else "no token is given."),
            fix="Accept its terms on the hub, and give that account's token in spec.model.tokenSecretRef,"
            " or as HF_TOKEN.",
        )

    def _note(self, cause: str) -> Finding:
        return warning(
            Code.MODEL_NOT_CHECKED,
            f"The shape and size of {self.name} were not checked: {cause}.",
            "Nothing waits for this. To have them checked, let vllm-fleet reach the same hub as the pod.",
        )
