"""The pod that runs vLLM, before the verdict decides where it may go."""

import functools
import math
from importlib import resources

from vllm_fleet.api.base import Manifest, seconds
from vllm_fleet.api.findings import Verdict
from vllm_fleet.api.names import CONTAINER, PORT, PORT_NAME
from vllm_fleet.api.pod import ModelCache, PodInputs, SecretKeyRef
from vllm_fleet.compat.affinity.selectors import HOSTNAME
from vllm_fleet.compat.images.forward_compat import LIBRARY_PATH, switching_on
from vllm_fleet.compat.images.sourced_env import judged_variables
from vllm_fleet.compat.models.arguments import serve_arguments
from vllm_fleet.manifests.merge import merge
from vllm_fleet.manifests.metadata import common_labels, fingerprint, revision_labels
from vllm_fleet.manifests.revision import Revision

CACHE_PATH = "/model-cache"

_STARTUP_PERIOD_SECONDS = 2


def pod_template(deployment: str, revision: Revision) -> Manifest:
    """Our defaults with the user's podTemplate merged in."""
    template = merge(default_template(deployment, revision), revision.inputs.pod_template)
    if revision.mode is Verdict.FORWARD_COMPAT:
        template = merge(template, {"spec": {"containers": [_with_compat_libraries(template, revision)]}})
    if spreads := template["spec"].get("topologySpreadConstraints"):
        template["spec"]["topologySpreadConstraints"] = list(map(_cheap_to_score, spreads))
    # Added afterwards because a merge replaces tolerations whole, and nobody means to lose these.
    tolerations = template["spec"].get("tolerations") or []
    ours = [
        {"key": key, "operator": "Exists", "effect": "NoSchedule"}
        for key in sorted({"nvidia.com/gpu", revision.inputs.gpus.resource_name})
    ]
    return merge(template, {"spec": {"tolerations": tolerations + [t for t in ours if t not in tolerations]}})


def _cheap_to_score(spread: Manifest) -> Manifest:
    """For a soft spread over hosts, the scheduler would match our affinity on every node, to no effect."""
    is_moot = (spread.get("topologyKey"), spread.get("whenUnsatisfiable")) == (HOSTNAME, "ScheduleAnyway")
    return {"nodeAffinityPolicy": "Ignore"} | spread if is_moot else spread


def _own_container(revision: Revision) -> Manifest:
    """With only the variables that the user gives it, in spec.env or through podTemplate."""
    ours = {"name": CONTAINER, "env": [variable.manifest() for variable in revision.inputs.env]}
    return vllm_container(merge({"spec": {"containers": [ours]}}, revision.inputs.pod_template))


def own_env(revision: Revision) -> dict[str, str]:
    return {**revision.sourced_env, **literal_env(_own_container(revision))}


def env_sources(revision: Revision) -> Manifest:
    """The container's `envFrom`, and the `valueFrom` of variables that bear on the verdict. May be empty."""
    container, judged = _own_container(revision), judged_variables()
    env = [each for each in container.get("env") or () if each.get("valueFrom") and each["name"] in judged]
    return {key: value for key, value in (("env", env), ("envFrom", container.get("envFrom"))) if value}


def literal_env(container: Manifest) -> dict[str, str]:
    variables = (variable for variable in container.get("env") or () if not variable.get("valueFrom"))
    return {str(variable.get("name")): str(variable.get("value") or "") for variable in variables}


def _with_compat_libraries(template: Manifest, revision: Revision) -> Manifest:
    """A pod's LD_LIBRARY_PATH replaces the image's, so the image's entries are repeated."""
    present = {variable["name"]: variable for variable in vllm_container(template).get("env") or ()}
    builds = (revision.pin.env or {}).values()
    paths = [literal(env[LIBRARY_PATH]) for env in builds if LIBRARY_PATH in env]
    if LIBRARY_PATH in present:
        paths = [present[LIBRARY_PATH].get("value") or ""]
    elif LIBRARY_PATH in revision.sourced_env:
        paths = [f"$({LIBRARY_PATH})"]  # The kubelet expands this from envFrom.
    # A value that comes from a Secret or a ConfigMap cannot be extended.
    env = [
        {"name": name, "value": value}
        for name, value in switching_on(paths).items()
        if not present.get(name, {}).get("valueFrom")
    ]
    return {"name": CONTAINER, "env": env}


def default_template(deployment: str, revision: Revision) -> Manifest:
    inputs = revision.inputs
    selector = revision_labels(deployment, revision.hash)
    # Tensor parallelism passes messages through /dev/shm, and a container's default is 64 MiB.
    shared_memory = {"medium": "Memory", "sizeLimit": str(inputs.shared_memory)}
    volumes = [{"name": "shm", "emptyDir": shared_memory}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    if inputs.model.cache:
        volumes.append({"name": "model-cache", **_cache_source(inputs.model.cache)})
        mounts.append({"name": "model-cache", "mountPath": CACHE_PATH})
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    return {
        "metadata": {"labels": common_labels(deployment) | selector},
        "spec": {
            "containers": [_container(revision) | {"volumeMounts": mounts}],
            "volumes": volumes,
            # A Service named vllm would set VLLM_PORT to a URI, on which vLLM crashes.
            "enableServiceLinks": False,
            "automountServiceAccountToken": False,
            "topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": selector}}],
        },
    }


def _container(revision: Revision) -> Manifest:
    inputs = revision.inputs
    startup_probes = math.ceil(seconds(inputs.startup_timeout) / _STARTUP_PERIOD_SECONDS)
    return {
        "name": CONTAINER,
        "image": revision.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["vllm", "serve"],
        "args": [literal(argument) for argument in serve_arguments(revision.pinned_inputs)],
        "env": _env(revision),
        "ports": [{"name": PORT_NAME, "containerPort": PORT, "protocol": "TCP"}],
        "resources": _resources(inputs),
        "startupProbe": _probe(period=_STARTUP_PERIOD_SECONDS, timeout=2, failures=max(startup_probes, 1)),
        "readinessProbe": _probe(period=5, timeout=5, failures=3),
        # Lenient: a busy server answers late, and a restart costs a model load.
        "livenessProbe": _probe(period=15, timeout=10, failures=8),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def literal(text: str) -> str:
    """Escapes text for the kubelet, which expands $(NAME) in commands, arguments and variables."""
    return text.replace("$", "$$")


@functools.cache
def in_pod_source(*path: str) -> str:
    """The text of a file that runs inside the vLLM image."""
    return resources.files("vllm_fleet").joinpath("in_pod", *path).read_text(encoding="utf-8")


def _env(revision: Revision) -> list[Manifest]:
    inputs = revision.inputs
    # vLLM gives up on its own engine after ten minutes, whatever the probe allows.
    timeout = str(math.ceil(seconds(inputs.startup_timeout)))
    env: list[Manifest] = [{"name": "VLLM_ENGINE_READY_TIMEOUT_S", "value": timeout}]
    if inputs.model.cache:
        env += ({"name": name, "value": path} for name, path in _cache_paths(revision).items())
    if inputs.model.token_secret_ref:
        env.append(_from_secret("HF_TOKEN", inputs.model.token_secret_ref))
    if inputs.engine.api_key_secret_ref:
        env.append(_from_secret("VLLM_API_KEY", inputs.engine.api_key_secret_ref))
    theirs = {variable.name: variable.manifest() for variable in inputs.env}
    return [variable for variable in env if variable["name"] not in theirs] + list(theirs.values())


def _cache_paths(revision: Revision) -> dict[str, str]:
    # Compiled kernels suit one build on one kind of GPU, and pools are all that a spec says of GPUs.
    build = fingerprint([revision.digest or revision.image, sorted(set(revision.inputs.placement.pools))])
    compiled = f"{CACHE_PATH}/compiled/{build}"
    return {
        "HF_HOME": CACHE_PATH,
        "VLLM_CACHE_ROOT": f"{compiled}/vllm",
        "TRITON_CACHE_DIR": f"{compiled}/triton",
    }


def _from_secret(name: str, secret: SecretKeyRef) -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": secret.manifest()}}


def _resources(inputs: PodInputs) -> Manifest:
    gpus = {inputs.gpus.resource_name: str(inputs.gpus.count)}
    return {
        side: {name: str(quantity) for name, quantity in quantities.items()} | gpus
        for side, quantities in inputs.resources.manifest().items()
    }


def _probe(*, period: int, timeout: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": "/health", "port": PORT_NAME},
        "periodSeconds": period,
        "timeoutSeconds": timeout,
        "failureThreshold": failures,
    }


def _cache_source(cache: ModelCache) -> Manifest:
    if cache.persistent_volume_claim:
        return {"persistentVolumeClaim": {"claimName": cache.persistent_volume_claim}}
    return {"hostPath": {"path": cache.host_path, "type": "DirectoryOrCreate"}}


def vllm_container(template: Manifest) -> Manifest:
    """The container that runs vLLM, or {} if a podTemplate removed it."""
    return next((c for c in template["spec"].get("containers") or () if c.get("name") == CONTAINER), {})
