"""vllm-fleet crds"""

import sys


def crds() -> None:
    """Print the CustomResourceDefinitions."""
    from vllm_fleet.api.crds import as_yaml, definitions

    for definition in sorted(definitions(), key=lambda crd: crd["metadata"]["name"]):
        sys.stdout.write(as_yaml(definition))
