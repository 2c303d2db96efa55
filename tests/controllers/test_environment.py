import base64

import pytest

from vllm_fleet.controllers.deployment.environment import read_variable

STORED = {
    ("Secret", "keys"): {"API_KEY": base64.b64encode(b"secret").decode()},
    ("ConfigMap", "settings"): {"API_KEY": "plain", "KEY": "prefixed"},
}
SECRET, SETTINGS, ABSENT = ({"name": name} for name in ("keys", "settings", "absent"))


class Kube:
    async def get(self, resource, name, namespace):
        data = STORED.get((resource.kind, name))
        return {"data": data} if data and namespace == "ml" else None


def variable(**source):
    return {"name": "API_KEY", "valueFrom": {kind: ref | {"key": "API_KEY"} for kind, ref in source.items()}}


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"env": [{"name": "OTHER", "value": "x"}]}, None),
        ({"env": [variable(secretKeyRef=SECRET)]}, "secret"),
        ({"env": [variable(secretKeyRef=SECRET), variable(configMapKeyRef=SETTINGS)]}, "plain"),
        ({"env": [{"name": "API_KEY", "value": "own"}], "envFrom": [{"secretRef": SECRET}]}, "own"),
        ({"env": [variable(secretKeyRef=ABSENT)], "envFrom": [{"secretRef": SECRET}]}, "secret"),
        ({"envFrom": [{"configMapRef": SETTINGS}, {"secretRef": SECRET}, {"secretRef": ABSENT}]}, "secret"),
        ({"envFrom": [{"configMapRef": SETTINGS, "prefix": "API_"}]}, "prefixed"),
        ({"envFrom": [{"configMapRef": SETTINGS, "prefix": "OTHER_"}]}, None),
    ],
)
async def test_a_variable_is_read_as_the_kubelet_reads_it(container, expected):
    assert await read_variable(Kube(), "ml", container, "API_KEY") == expected
