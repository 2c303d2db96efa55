"""ResourceQuotas: admission charges a pod at once, and the controller takes a while to notice its end."""

from collections import Counter

from tests.cluster.objects import name_of

RECOUNT_SECONDS = 1

_UNITS = {"m": 0.001, "Gi": 2**30}


def _number(quantity):
    digits = str(quantity).rstrip("mGi")
    return float(digits) * _UNITS.get(str(quantity)[len(digits) :], 1)


def _text(amounts, names):
    return {name: f"{amounts[name]:.3f}".rstrip("0").rstrip(".") for name in names}


def _usage(pod):
    usage = Counter(pods=1)
    for container in pod["spec"]["containers"]:
        limits, requests = (container.get("resources", {}).get(side, {}) for side in ("limits", "requests"))
        usage.update({f"requests.{name}": _number(each) for name, each in (limits | requests).items()})
        usage.update({f"limits.{name}": _number(each) for name, each in limits.items() if "/" not in name})
    return usage


def _covers(quota, pod):
    """Of the scopes, only `PriorityClass In`."""
    scopes = quota["spec"].get("scopeSelector", {}).get("matchExpressions", ())
    return all(pod["spec"].get("priorityClassName") in scope["values"] for scope in scopes)


class Quotas:
    def __init__(self, api, loop):
        self._api, self._loop, self._is_due = api, loop, False

    def set(self, namespace, hard, name="team", **spec):
        metadata, hard = {"name": name, "namespace": namespace}, {key: str(hard[key]) for key in hard}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        self._recount(self._api.apply(quota | {"spec": {"hard": hard, **spec}}))

    def admit(self, pod):
        """Returns why not, in the API server's words."""
        usage, namespace = _usage(pod), pod["metadata"]["namespace"]
        quotas = [each for each in self._api.list("ResourceQuota", namespace) if _covers(each, pod)]
        for quota in quotas:
            hard, used = self._figures(quota)
            if over := [name for name in hard if usage[name] and used[name] + usage[name] > hard[name]]:
                figures = (
                    f"{title}: {','.join(map('='.join, _text(amounts, over).items()))}"
                    for title, amounts in (("requested", usage), ("used", used), ("limited", hard))
                )
                return f'pods "x" is forbidden: exceeded quota: {name_of(quota)}, {", ".join(figures)}'
        for quota in quotas:
            self._report(quota, self._figures(quota)[1] + usage)
        return None

    def sync(self):
        if not self._is_due and self._api.list("ResourceQuota"):
            self._is_due = True
            self._loop.call_later(RECOUNT_SECONDS, self._recount_all)

    def _recount_all(self):
        self._is_due = False
        for quota in self._api.list("ResourceQuota"):
            self._recount(quota)

    def _recount(self, quota):
        pods = (pod for pod in self._api.list("Pod", quota["metadata"]["namespace"]) if _covers(quota, pod))
        self._report(quota, sum(map(_usage, pods), Counter()))

    def _report(self, quota, used):
        hard = quota["spec"]["hard"]
        self._api.replace_status(quota | {"status": {"hard": hard, "used": _text(used, hard)}})

    @staticmethod
    def _figures(quota):
        return [
            Counter({k: _number(v) for k, v in quota["status"][side].items()}) for side in ("hard", "used")
        ]
