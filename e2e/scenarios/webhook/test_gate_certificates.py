"""Certificates change under a webhook that fails closed, so that a single failed call fails the test."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from e2e.framework.installation import NAMESPACE
from e2e.framework.webhook import CONFIGURATIONS, NAME, POD_HOOK, SECRET, Webhook, gpu_pod
from e2e.lab import wait_for
from vllm_fleet.webhook.certificates.issuing import ServingCertificate, issue, read_bundle, write_bundle

pytestmark = pytest.mark.slow

HOST = f"{NAME}.{NAMESPACE}.svc"
CLOSED = {"failurePolicy": "Fail"}


def stored(lab):
    return ServingCertificate.from_secret_data(lab.api.get("Secret", SECRET, NAMESPACE).get("data", {}), HOST)


def bundles(lab):
    hooks = [hook for kind in CONFIGURATIONS for hook in lab.api.get(kind, NAME)["webhooks"]]
    return {read_bundle(hook["clientConfig"].get("caBundle", "")) for hook in hooks}


def set_bundles(lab, ca_bundle):
    for kind in CONFIGURATIONS:
        hooks = lab.api.get(kind, NAME)["webhooks"]
        changes = [{"name": hook["name"], "clientConfig": {"caBundle": ca_bundle}} for hook in hooks]
        lab.api.patch(kind, NAME, None, {"webhooks": changes}, strategic=True)


def served(webhook):
    pems = [ssl.get_server_certificate(("127.0.0.1", each.port), timeout=10) for each in webhook.replicas]
    return {x509.load_pem_x509_certificate(pem.encode()) for pem in pems}


@contextmanager
def pods_being_created(lab, webhook, namespace, image):
    done = threading.Event()

    def create():
        count = 0
        while not done.wait(0.02):
            name = lab.api.create(gpu_pod(namespace, image.reference))["metadata"]["name"]
            lab.api.delete("Pod", name, namespace)
            count += 1
        return count

    before = webhook.answers()[POD_HOOK]
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(create) for _ in range(2)]
        try:
            yield
        finally:
            done.set()
    created = sum(client.result() for client in clients)
    print(f"{created} pods were created, and none failed")
    assert webhook.answers()[POD_HOOK] - before >= created > 0


def test_no_request_fails_while_certificate_and_authority_rotate(lab, installation, namespace, image):
    with Webhook(lab, CLOSED) as webhook, pods_being_created(lab, webhook, namespace, image):
        first = stored(lab)
        assert served(webhook) == {first.certificate}

        webhook.configure(CLOSED | {"certificates": {"validitySeconds": 30}})
        second = wait_for("a renewal", lambda: (now := stored(lab)) != first and now)
        wait_for("both replicas to serve it", lambda: served(webhook) == {second.certificate})
        wait_for("the first authority to go", lambda: bundles(lab) == {frozenset([second.authority])})

        lab.kubectl("-n", NAMESPACE, "patch", "secret", SECRET, "--type=merge", "-p", '{"data": null}')
        third = wait_for("the Secret to be filled", lambda: stored(lab))
        wait_for("both replicas to serve it", lambda: served(webhook) == {third.certificate})
        assert len({first.authority, second.authority, third.authority}) == 3
        assert "Traceback" not in webhook.log


def test_an_upgrade_keeps_the_certificate_and_a_lost_bundle_is_repaired(lab, installation):
    with Webhook(lab, CLOSED, replicas=1) as webhook:
        credential, trusted = stored(lab), bundles(lab)
        with webhook.replicas[0].frozen():
            webhook.configure(CLOSED | {"timeoutSeconds": 5})
            assert (stored(lab), bundles(lab)) == (credential, trusted)
            set_bundles(lab, None)
            assert bundles(lab) == {frozenset()}
        wait_for("the repair", lambda: bundles(lab) == trusted)
        webhook.wait_until_reachable()


def test_mounted_certificates_are_reloaded(lab, installation, namespace, image, tmp_path):
    old, new = (issue(HOST, datetime.now(UTC), timedelta(days=1)) for _ in range(2))

    def mount(credential):
        (tmp_path / "tls.crt").write_bytes(credential.chain)
        (tmp_path / "tls.key").write_bytes(credential.key)

    with Webhook(lab, CLOSED, replicas=0) as webhook:
        mount(old)
        set_bundles(lab, write_bundle(frozenset([old.authority, new.authority])))
        replica = webhook.spawn(tls_directory=tmp_path)
        replica.process.wait_until("the webhook to be ready", lambda: replica.ready)
        webhook.publish(replica)
        webhook.wait_until_reachable()
        with pods_being_created(lab, webhook, namespace, image):
            mount(new)
            wait_for("the reload", lambda: served(webhook) == {new.certificate})
            set_bundles(lab, write_bundle(frozenset([new.authority])))
            webhook.wait_until_reachable()
