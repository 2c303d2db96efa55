import sys
import time

from e2e.demo import gating, migration, placement
from e2e.demo.narration import OffScriptError, say
from e2e.framework.installation import Operator, install_chart
from e2e.framework.sample_cluster import add_pools, push_images
from e2e.lab import Lab, LabError, enter


def main() -> None:
    enter()
    started = time.monotonic()
    say("Starting a real Kubernetes control plane and registry. GPUs, kubelets and vLLM are simulated.")
    with Lab() as lab:
        install_chart(lab)
        Operator(lab).start()
        add_pools(lab)
        images = push_images(lab)
        placement.list_the_pools(lab)
        placement.crash_without_the_operator(lab, images.cuda13.reference)
        placement.serve_with_the_operator(lab, images.cuda13.reference)
        gating.gate_the_plain_deployment(lab, images.cuda13.reference)
        migration.migrate_under_load(lab, images)
    say("\nKubernetes, the operator and the HTTP traffic were real. GPUs, kubelets and vLLM were simulated.")
    say(f"That took {time.monotonic() - started:.0f} s. Try it by hand with `make lab`.")


if __name__ == "__main__":
    try:
        main()
    except (OffScriptError, LabError, TimeoutError) as error:
        sys.exit(f"The demo failed. {error}")
    except KeyboardInterrupt:
        sys.exit(130)
