import asyncio
import copy
import random
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from vllm_fleet.clients.kube.errors import Conflict, Unreachable
from vllm_fleet.webhook.certificates.issuing import ServingCertificate, issue, read_bundle
from vllm_fleet.webhook.certificates.managed import VALIDITY_ANNOTATION, ManagedCertificates
from vllm_fleet.webhook.certificates.rotation import (
    MOST_EARLIER_AUTHORITIES,
    RotationInput,
    RotationSchedule,
    plan,
)
from vllm_fleet.webhook.certificates.serving import MountedCertificates

HOST = "gate.system.svc"
NOW = datetime(2030, 1, 1, tzinfo=UTC)
PACE = RotationSchedule()
SECOND, DAY = timedelta(seconds=1), timedelta(days=1)
OLD, NEW = issue(HOST, NOW - 60 * DAY, PACE.validity), issue(HOST, NOW, PACE.validity)
BOTH = frozenset([OLD.authority, NEW.authority])


@pytest.mark.parametrize(
    ("age", "validity", "is_due"),
    [
        (59 * DAY, 90 * DAY, False),
        (60 * DAY, 90 * DAY, True),
        (60 * DAY, 365 * DAY, True),
        (20 * DAY, 30 * DAY, True),
        (-60 * SECOND, 90 * DAY, False),
        (-DAY, 90 * DAY, True),
    ],
)
def test_a_certificate_is_renewed_after_two_thirds_or_if_not_yet_valid(age, validity, is_due):
    assert plan(RotationInput(NEW, NEW, [], None), RotationSchedule(validity), NOW + age).issue == is_due


@pytest.mark.parametrize(
    ("served", "trusted_for", "expected"),
    [
        (OLD, None, None),
        (OLD, 9 * SECOND, None),
        (OLD, 10 * SECOND, NEW),
        (None, None, None),
        (None, SECOND, NEW),
    ],
)
def test_a_certificate_is_served_only_once_it_has_been_trusted_for_a_while(served, trusted_for, expected):
    assert plan(RotationInput(NEW, served, [BOTH], trusted_for), PACE, NOW).serve == expected


def test_the_old_authority_stays_for_replicas_that_lag():
    facts = RotationInput(NEW, NEW, [BOTH], DAY)
    assert plan(facts, PACE, NOW + PACE.overlap - SECOND).bundle == BOTH
    assert plan(facts, PACE, NOW + PACE.overlap).bundle == {NEW.authority}


def test_a_replica_puts_back_the_authority_that_it_serves_under():
    assert plan(RotationInput(NEW, OLD, [frozenset()], None), PACE, NOW + DAY).bundle == BOTH


def test_the_bundle_is_bounded():
    many = frozenset(issue(HOST, NOW, DAY).authority for _ in range(20))
    assert len(plan(RotationInput(NEW, OLD, [many], None), PACE, NOW).bundle) == MOST_EARLIER_AUTHORITIES + 2


@pytest.mark.parametrize("file", ["ca.crt", "tls.crt", "tls.key"])
def test_a_damaged_secret_counts_as_empty(file):
    data = NEW.to_secret_data()
    assert ServingCertificate.from_secret_data(data, HOST) == NEW
    assert ServingCertificate.from_secret_data(data, "renamed.system.svc") is None
    for damage in ("", "not base64", b64encode(b"not PEM").decode(), OLD.to_secret_data()[file]):
        assert ServingCertificate.from_secret_data(data | {file: damage}, HOST) is None


class Cluster:
    """Three objects with resourceVersions. Each request takes a random while, so that replicas interleave."""

    def __init__(self, seed=0):
        self.now = NOW
        self.is_down = False
        self.writes = 0
        self._random = random.Random(seed)
        self.objects = {"Secret": {"kind": "Secret", "metadata": {"resourceVersion": 0}}}
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
            hooks = [{"clientConfig": {}}]
            self.objects[kind] = {"kind": kind, "metadata": {"resourceVersion": 0}, "webhooks": hooks}

    async def _travel(self):
        if self.is_down:
            raise Unreachable("no answer")
        for _ in range(self._random.choice([0, 1, 20])):
            await asyncio.sleep(0)

    async def get(self, resource, name, namespace=None):
        await self._travel()
        return copy.deepcopy(self.objects.get(resource.kind))

    async def replace(self, obj):
        await self._travel()
        if obj["metadata"]["resourceVersion"] != self.objects[obj["kind"]]["metadata"]["resourceVersion"]:
            raise Conflict("changed")
        obj["metadata"]["resourceVersion"] += 1
        self.objects[obj["kind"]] = obj
        self.writes += 1

    @property
    def stored(self):
        return ServingCertificate.from_secret_data(self.objects["Secret"].get("data", {}), HOST)

    @property
    def trusted(self):
        hooks = [hook for obj in self.objects.values() for hook in obj.get("webhooks", [])]
        return frozenset.intersection(
            *(read_bundle(hook["clientConfig"].get("caBundle", "")) for hook in hooks)
        )

    def replica(self):
        names = {"namespace": "system", "secret": "tls", "service": "gate", "configuration": "gate"}
        return ManagedCertificates(self, **names, clock=lambda: self.now)

    async def settle(self, *replicas, lagging=()):
        for _ in range(6):
            await asyncio.gather(*(replica.step() for replica in replicas))
            self.now += 5 * SECOND
            for replica in (*replicas, *lagging):
                if replica.ready.is_set():
                    assert presented(replica).issuer in {each.subject for each in self.trusted}


def presented(certificates):
    """The certificate that a new connection gets."""
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client_context.check_hostname, client_context.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up)
    for side in (client, certificates.context.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(binary_form=True))


@pytest.mark.parametrize("seed", range(3))
async def test_racing_replicas_agree_and_never_serve_what_is_not_trusted(seed):
    cluster = Cluster(seed)
    one, two, slow = replicas = [cluster.replica() for _ in range(3)]
    await cluster.settle(*replicas)
    first = cluster.stored
    assert {presented(replica) for replica in replicas} == {first.certificate}
    assert cluster.writes == 3

    cluster.now += 60 * DAY
    await cluster.settle(one, two, lagging=[slow])
    assert presented(one) == presented(two) == cluster.stored.certificate != presented(slow)

    del cluster.objects["Secret"]["data"]
    await cluster.settle(*replicas)
    cluster.now += PACE.overlap
    await cluster.settle(*replicas)
    assert cluster.trusted == {cluster.stored.authority}


@pytest.mark.parametrize("trouble", ["no Secret", "no answer", "not a whole number"])
async def test_trouble_is_logged_once_and_the_certificate_stays(trouble, caplog):
    cluster = Cluster()
    replica = cluster.replica()
    await cluster.settle(replica)
    certificate = presented(replica)
    cluster.objects["Secret"]["metadata"]["annotations"] = {VALIDITY_ANNOTATION: "1"}
    cluster.is_down = trouble == "no answer"
    if trouble == "no Secret":
        del cluster.objects["Secret"]
    await cluster.settle(replica)
    assert presented(replica) == certificate
    assert caplog.text.count(trouble) == 1


def test_mounted_files_are_used_once_they_are_a_pair(tmp_path, caplog):
    certificates = MountedCertificates(tmp_path)
    certificates.reload()
    assert not certificates.ready.is_set()
    assert "tls.crt" in caplog.text

    for chain, key, expected in [(OLD, OLD, OLD), (NEW, OLD, OLD), (NEW, NEW, NEW)]:
        (tmp_path / "tls.crt").write_bytes(chain.chain)
        (tmp_path / "tls.key").write_bytes(key.key)
        certificates.reload()
        assert presented(certificates) == expected.certificate
