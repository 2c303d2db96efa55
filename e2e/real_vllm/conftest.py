import os
import shlex

from e2e.real_vllm import cpu_build
from e2e.scenarios.conftest import chat, installation, operator

__all__ = ["chat", "installation", "operator"]

VERSIONS = (cpu_build.VERSION, cpu_build.EARLIER_VERSION)
# Each image says in LAB_BUILD which release it holds.
_BRANCHES = (f'*{each}*) exec {shlex.join(cpu_build.command(each))} "$@";;' for each in VERSIONS)

# The node agent reads these when the lab starts.
os.environ["LAB_VLLM"] = shlex.join(["sh", "-c", f'case "$LAB_BUILD" in {" ".join(_BRANCHES)} esac', "vllm"])
os.environ["LAB_HOST_PATHS"] = os.pathsep.join(str(cpu_build.directory(each)) for each in VERSIONS)
