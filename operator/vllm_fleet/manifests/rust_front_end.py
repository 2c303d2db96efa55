"""vLLM's Rust front end refuses to start with --middleware, so its pods drain in another way."""

from vllm_fleet.api.base import Manifest
from vllm_fleet.api.policy import PolicySpec
from vllm_fleet.compat.versions import Version
from vllm_fleet.manifests.pod import in_pod_source, literal, literal_env
from vllm_fleet.manifests.revision import Revision

RUST_SWITCH, _KEEP_ALIVE = "VLLM_USE_RUST_FRONTEND", "VLLM_HTTP_TIMEOUT_KEEP_ALIVE"
_FIRST_RELEASE = Version.of(0, 22)


def uses_rust_front_end(container: Manifest, revision: Revision) -> bool:
    """Where the pod and the image do not plainly say so, the first crash will."""
    if revision.rust_front_end:
        return True
    is_set = any(variable["name"] == RUST_SWITCH for variable in container.get("env") or ())
    sources = [literal_env(container)] if is_set else (revision.pin.env or {}).values()
    if {env.get(RUST_SWITCH) for env in sources} != {"1"}:
        return False
    builds = revision.pin.facts(revision.reference, PolicySpec()).builds
    return all(build.vllm is None or build.vllm >= _FIRST_RELEASE for build in builds)


def without_keep_alive(container: Manifest) -> Manifest:
    """Every reply then closes its connection, so no client stays with a pod that has left the traffic."""
    env = container.get("env") or ()
    if any(variable["name"] == _KEEP_ALIVE for variable in env):
        return container
    launcher = ["python3", "-S", "-c", literal(in_pod_source("launcher.py"))]
    return container | {
        "command": [*launcher, *container["command"]],
        "env": [*env, {"name": _KEEP_ALIVE, "value": "0"}],
    }
