"""Inputs for the commands. Each call gives a fresh copy to change."""

import json
from pathlib import Path

import yaml

DATA = Path(__file__).parent / "data"
NODES = DATA / "nodes.yaml"
CONFIG = DATA / "config.json"
IMAGE = "registry.invalid/ml/vllm:v1"


def nodes():
    return yaml.safe_load(NODES.read_text())["items"]


def config(cuda="13.0.2", cpu="amd64"):
    return json.loads(CONFIG.read_text().replace("13.0.2", cuda).replace("amd64", cpu))


def chat(name="chat", **spec):
    manifest = yaml.safe_load((DATA / "chat.yaml").read_text())
    manifest["metadata"]["name"] = name
    manifest["spec"] |= {"placement": {}, **spec}
    return manifest


def policy(name="default", **spec):
    kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "CompatibilityPolicy"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def container(image=IMAGE, gpus=1):
    return {"name": "main", "image": image, "resources": {"limits": {"nvidia.com/gpu": gpus}}}


def plain(*containers, kind="Deployment", **pod):
    spec = {"containers": list(containers), **pod}
    if kind != "Pod":
        spec = {"template": {"spec": spec}}
    if kind == "CronJob":
        spec = {"jobTemplate": {"spec": spec}}
    return {"kind": kind, "metadata": {"name": "plain"}, "spec": spec}


def migration(name="cuda13", **spec):
    kind = {"apiVersion": "vllmfleet.io/v1alpha1", "kind": "CUDAMigration"}
    return kind | {"metadata": {"name": name}, "spec": {"pools": [{"from": "a", "to": "b"}]} | spec}
