"""Sorts a pod's parts into the fields of a spec. What has no field goes into podTemplate."""

import json
from pathlib import PurePosixPath

from vllm_fleet.api.base import Manifest, seconds
from vllm_fleet.api.names import CONTAINER, PORT, PORT_NAME
from vllm_fleet.api.pod import PodInputs
from vllm_fleet.compat.affinity.selectors import HOSTNAME
from vllm_fleet.compat.models.source import TOKEN_VARIABLES
from vllm_fleet.compat.nodes.node import is_gpu
from vllm_fleet.manifests.pod import CACHE_PATH, literal_env
from vllm_fleet.manifests.ports import with_probe_ports
from vllm_fleet.workloads.adopt.engine import SECRET_FIELDS
from vllm_fleet.workloads.adopt.notes import NotAdoptable, Notes

_HF_HOME = "/root/.cache/huggingface"
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_IN_FIELDS = ("name", "image", "imagePullPolicy", "command", "args", "env", "resources", *_PROBES)
# What the API server fills in.
_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}


def without_defaults(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value not in ({}, [], _DEFAULTS.get(key))}


class PodConversion:
    """Takes from `pod` and `container`, and gives to `spec`. `pod` no longer lists `container`."""

    def __init__(self, pod: Manifest, container: Manifest, spec: Manifest, notes: Notes) -> None:
        self._pod = pod
        self._container = container
        self._spec = spec
        self._notes = notes
        self._others = [*pod["containers"], *pod.get("initContainers", ())]

    def run(self, old_port: int) -> Manifest:
        """Returns podTemplate.spec."""
        self._take_resources()
        self._take_secrets()
        self._take_shared_memory()
        self._take_cache()
        self._take_probes()
        self._take_port(old_port)
        self._spec["env"] = self._container["env"]
        return self._rest()

    def _take_resources(self) -> None:
        resources = self._container.get("resources", {})
        if resources.get("claims") or self._pod.get("resourceClaims"):
            raise NotAdoptable("it claims devices through DRA, which is unsupported")
        sides = {side: resources.get(side, {}) for side in ("requests", "limits")}
        self._spec["resources"] = without_defaults(
            {side: {k: v for k, v in amounts.items() if not is_gpu(k)} for side, amounts in sides.items()}
        )

    def _take_secrets(self) -> None:
        for section, key, name in SECRET_FIELDS.values():
            for each in TOKEN_VARIABLES if name in TOKEN_VARIABLES else (name,):
                self._take_secret(self._spec[section], key, each, is_current_name=each == name)

    def _take_secret(self, section: Manifest, key: str, name: str, *, is_current_name: bool) -> None:
        env = self._container["env"]
        variable: Manifest = next((each for each in env if each["name"] == name), {})
        source = variable.get("valueFrom", {}).get("secretKeyRef", {})
        reference = {"name": source.get("name"), "key": source.get("key")}
        if source and not source.get("optional"):
            section.setdefault(key, reference)
        if not variable or key not in section:
            return
        if is_current_name:
            env.remove(variable)
            if section[key] != reference:
                self._notes.changes.append(f"{name} is left out, since an argument overrode it.")
        elif section[key] == reference and f"$({name})" not in json.dumps(env):
            env.remove(variable)
            self._notes.changes.append(f"The new pods get {name} under its present name, HF_TOKEN.")

    def _take_shared_memory(self) -> None:
        volume = self._volume_at("/dev/shm")
        if volume and volume.get("emptyDir", {}).get("medium") == "Memory":
            self._remove(volume)
            if limit := volume["emptyDir"].get("sizeLimit"):
                self._spec["sharedMemory"] = limit
            else:
                self._notes.changes.append("/dev/shm had no limit, and gets that of spec.sharedMemory.")

    def _take_cache(self) -> None:
        env = self._container["env"]
        others = [variable for variable in env if variable["name"] != "HF_HOME"]
        home = literal_env(self._container).get("HF_HOME", _HF_HOME if others == env else "").rstrip("/")
        volume = self._volume_at(home) or {}
        claim, host = volume.get("persistentVolumeClaim", {}), volume.get("hostPath")
        mounts = [mount for mount in self._container.get("volumeMounts", ()) if mount["mountPath"] != home]
        # The volume moves, so nothing else may count on its path.
        users = json.dumps([self._spec, others, mounts, self._container.get("workingDir")])
        if not (claim or host) or claim.get("readOnly") or "envFrom" in self._container:
            return
        if home in users or "$(HF_HOME)" in users:
            return
        self._remove(volume)
        self._container["env"] = others
        cache = {"hostPath": host["path"]} if host else {"persistentVolumeClaim": claim["claimName"]}
        self._spec["model"]["cache"] = cache
        self._notes.changes.append(f"The model cache moves from {home} to {CACHE_PATH}, with its contents.")

    def _volume_at(self, path: str) -> Manifest | None:
        """The volume that is mounted there whole and writable, and nowhere else."""
        everywhere = [m["name"] for c in (self._container, *self._others) for m in c.get("volumeMounts", ())]
        for mount in self._container.get("volumeMounts", ()):
            is_plain = {key for key, value in mount.items() if value} == {"name", "mountPath"}
            is_there = PurePosixPath(mount["mountPath"]) == PurePosixPath(path)
            if is_plain and is_there and everywhere.count(mount["name"]) == 1:
                return next((v for v in self._pod.get("volumes", ()) if v["name"] == mount["name"]), None)
        return None

    def _remove(self, volume: Manifest) -> None:
        self._pod["volumes"].remove(volume)
        mounts = self._container["volumeMounts"]
        self._container["volumeMounts"] = [mount for mount in mounts if mount["name"] != volume["name"]]

    def _take_probes(self) -> None:
        if names := [name for name in _PROBES if name in self._container]:
            self._notes.changes.append(f"The operator's probes of /health replace {', '.join(names)}.")
        if probe := self._container.get("startupProbe") or self._container.get("livenessProbe"):
            tries = probe.get("failureThreshold", 3) * probe.get("periodSeconds", 10)
            timeout = probe.get("initialDelaySeconds", 0) + tries
            if timeout > seconds(PodInputs.model_fields["startup_timeout"].default):
                self._spec["startupTimeout"] = f"{-(-timeout // 60)}m"
        if self._container.get("lifecycle", {}).pop("preStop", None):
            self._notes.warnings.append("The preStop hook is left out. The operator's drain takes its place.")

    def _take_port(self, old_port: int) -> None:
        ports = self._container.get("ports", [])
        self._container["ports"] = [port for port in ports if port["containerPort"] not in (old_port, PORT)]
        for port in (port for port in ports if port not in self._container["ports"]):
            if port.get("name", PORT_NAME) != PORT_NAME:
                self._notes.changes.append(f"The port {port['name']} is named {PORT_NAME} in the new pods.")
            if port.get("hostPort"):
                self._notes.warnings.append(f"hostPort {port['hostPort']} is left out. Use the Service.")
        for container in (self._container, *self._others):
            if any(port["containerPort"] == PORT for port in container.get("ports", ())):
                raise NotAdoptable(
                    f"the container {container['name']} has the port {PORT}, which vLLM needs. Move it to"
                    " another port first, in the running Deployment and in its Services"
                )
            self._free_port_name(container)
        if old_port != PORT:
            self._notes.warnings.append(
                f"vLLM moves from port {old_port} to {PORT}. An adopted Service follows. Change sidecars,"
                " NetworkPolicies and scrape settings that name the old port."
            )

    def _free_port_name(self, container: Manifest) -> None:
        for port in (port for port in container.get("ports", ()) if port.get("name") == PORT_NAME):
            port["name"] = name = f"{PORT_NAME}-{port['containerPort']}"
            container |= with_probe_ports(container, {PORT_NAME: name})
            self._notes.warnings.append(
                f"In the new pods {PORT_NAME} is vLLM's port, and that of {container['name']} is {name}."
                " Change NetworkPolicies and monitors that name it."
            )

    def _rest(self) -> Manifest:
        pod = self._pod
        if any(container["name"] == CONTAINER for container in self._others):
            raise NotAdoptable(f"a container that does not run vLLM is named {CONTAINER}. Rename it first")
        pod.pop("restartPolicy", None)  # A Deployment's is Always.
        if account := pod.pop("serviceAccount", None):
            pod.setdefault("serviceAccountName", account)
        if self._others or pod.get("serviceAccountName", "default") != "default":
            # Unset, so that the service account decides, as it did.
            pod.setdefault("automountServiceAccountToken", {"$patch": "delete"})
        if unset := [
            name for name in ("automountServiceAccountToken", "enableServiceLinks") if name not in pod
        ]:
            self._notes.changes.append(f"The operator's default for {' and '.join(unset)} is false.")
        if node := pod.pop("nodeName", None):
            pod.setdefault("nodeSelector", {})[HOSTNAME] = node
            self._notes.changes.append(f"nodeName becomes a nodeSelector on {HOSTNAME}.")
        if pod.get("hostNetwork"):
            self._notes.warnings.append("With hostNetwork, no node can hold both an old pod and a new one.")
        rest = without_defaults({k: v for k, v in self._container.items() if k not in _IN_FIELDS})
        if self._container.get("imagePullPolicy") == "Never":  # Always says nothing of a pinned image.
            rest["imagePullPolicy"] = "Never"
        ours = [{"name": CONTAINER, **rest}] if rest else []
        pod["containers"] = [*ours, *map(without_defaults, pod["containers"])]
        pod["initContainers"] = [*map(without_defaults, pod.get("initContainers", ()))]
        return without_defaults(pod)
