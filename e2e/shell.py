"""`make lab`: a shell on the sample cluster, with the chart, the operator and the webhook."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xmlrpc.server import SimpleXMLRPCServer

import yaml

from e2e.framework import plain, sample_cluster
from e2e.framework.installation import Operator, install_chart
from e2e.framework.webhook import Webhook
from e2e.lab import Lab, LabError, enter

_MANIFEST = """\
apiVersion: vllmfleet.io/v1alpha1
kind: VLLMDeployment
metadata:
  name: chat
spec:
  image: {image}
  model:
    name: Qwen/Qwen2.5-7B-Instruct
    servedName: chat
  replicas: 2
  drain: {{propagation: 2s}}
  rollout:
    steps:
      - verify: {{}}
      - weight: 50
      - analyze: {{duration: 15s}}
      - pause: {{duration: 10s}}
"""

_BANNER = """
A real Kubernetes control plane with simulated GPU nodes, and the operator and the webhook running.

  Pools    {pools}
  Images   $CUDA13_IMAGE   {images.cuda13.reference}
           $CUDA12_IMAGE   {images.cuda12.reference}
           $BAD_IMAGE      {images.damaged.reference}, which computes garbage
  Logs     $LAB/logs/operator.log and webhook.log, and `kubectl logs` for pods

Serve a model on CUDA 12.9:
  kubectl vllm inventory
  kubectl vllm check $CUDA13_IMAGE
  kubectl apply -f $LAB/chat.yaml
  kubectl wait --for=condition=Ready vllm/chat
  kubectl describe vllm chat
  curl $(service-url chat)/v1/models      # service-url NAME [NAMESPACE [PORT]]

Move it to CUDA 13, by the short steps in chat.yaml. Then try $BAD_IMAGE:
  sed "s|image: .*|image: $CUDA13_IMAGE|" $LAB/chat.yaml | kubectl apply -f -
  kubectl vllm status chat --watch
  kubectl vllm history chat

Gate a plain Deployment of the CUDA 13 image:
  kubectl apply -f $LAB/plain.yaml
  kubectl vllm audit
  kubectl label namespace default vllmfleet.io/gate=Enforce
  kubectl delete pods -l app=plain && kubectl get pods -o wide

There is no outside network. Both programs run beside the cluster, so the chart's own pods stay Pending.
`exit` ends the lab and removes everything in it.
"""

_SERVICE_URL = """\
import sys, xmlrpc.client
if not 2 <= len(sys.argv) <= 4:
    sys.exit("usage: service-url NAME [NAMESPACE [PORT]]")
try:
    print(xmlrpc.client.ServerProxy("http://127.0.0.1:{port}").service_url(*sys.argv[1:]))
except xmlrpc.client.Fault as fault:
    sys.exit(fault.faultString.partition(">:")[2])
"""


def main() -> int:
    enter()
    print("Starting the lab...", flush=True)
    with Lab() as lab:
        sample_cluster.add_pools(lab)
        images = sample_cluster.push_images(lab)
        install_chart(lab)
        Operator(lab).start()
        (lab.directory / "chat.yaml").write_text(_MANIFEST.format(image=images.cuda12.reference))
        deployment = plain.deployment("default", images.cuda13.reference, replicas=4)
        (lab.directory / "plain.yaml").write_text(yaml.safe_dump(deployment))
        with Webhook(lab, replicas=1), _service_url_command(lab) as command:
            pools = ", ".join(pool.name for pool in sample_cluster.POOLS)
            print(_BANNER.format(pools=pools, images=images), flush=True)
            variables = {
                "LAB": str(lab.directory),
                "CUDA13_IMAGE": images.cuda13.reference,
                "CUDA12_IMAGE": images.cuda12.reference,
                "BAD_IMAGE": images.damaged.reference,
                "PATH": f"{command.parent}{os.pathsep}{os.environ['PATH']}",
            }
            return _run_shell(lab.environment | variables)


@contextmanager
def _service_url_command(lab: Lab) -> Iterator[Path]:
    """A program that asks this process for a Service's address: without nft, the lab must start a proxy."""

    def service_url(name: str, namespace: str = "default", port: str = "8000") -> str:
        if lab.api.get("Service", name, namespace) is None:
            raise LabError(f"There is no Service {name} in the namespace {namespace}")
        return lab.service_url(namespace, name, int(port))

    with SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False) as server:
        server.register_function(lambda *args: service_url(*args), "service_url")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = shlex.join([sys.executable, "-c", _SERVICE_URL.format(port=server.server_address[1])])
        command = lab.directory / "bin" / "service-url"
        command.parent.mkdir(exist_ok=True)
        command.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        command.chmod(0o755)
        try:
            yield command
        finally:
            server.shutdown()


def _run_shell(variables: dict[str, str]) -> int:
    # No start-up files: one that sets KUBECONFIG or PATH would point the shell away from the lab.
    shell = ["bash", "--norc"] if shutil.which("bash") else ["sh"]
    environment = os.environ | variables | {"PS1": "(lab) $ ", "HISTFILE": "", "ENV": ""}
    # Ctrl-C is for the shell. A handler, because the shell's programs would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    code = subprocess.call(shell, env=environment)
    # A script's outcome matters. That of a person's last command does not.
    return 0 if sys.stdin.isatty() else code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
