import base64
import json
import ssl
import sys
import tempfile
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.clients.kube.mock import ApiServer, write_kubeconfig
from vllm_fleet.clients.kube import kubeconfig
from vllm_fleet.clients.kube.client import Kube
from vllm_fleet.clients.kube.errors import NoKubeConfig, Unauthorized, Unreachable
from vllm_fleet.clients.kube.identity import Authenticator
from vllm_fleet.clients.kube.kubeconfig import Profile, load_profile
from vllm_fleet.clients.kube.network import api_proxy
from vllm_fleet.clients.kube.resources import PODS


def test_kubeconfigs_are_found_in_kubectls_order(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    (tmp_path / "namespace").write_text("own\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    assert (load_profile().server, load_profile().namespace) == ("https://[::1]:6443", "own")

    (tmp_path / ".kube").mkdir()
    home = write_kubeconfig(tmp_path / ".kube/config", "https://home")
    assert load_profile().server == "https://home"

    one, two = (write_kubeconfig(tmp_path / name, f"https://{name}", context=name) for name in ("one", "two"))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{one}:{two}")
    assert load_profile().server == "https://one"
    assert load_profile(context="two").server == "https://two"
    assert load_profile(home).server == "https://home"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot read"),
        ("token: [hunter2", "not valid YAML"),
        ("just text", "not a kubeconfig"),
        ("users: [3]", "not a kubeconfig"),
        ("", "no current context"),
        ("current-context: gone", "no context 'gone'"),
        ("{current-context: a, contexts: [{name: a}]}", "no server"),
    ],
)
def test_a_bad_kubeconfig_gives_one_clear_line(tmp_path, content, problem):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(NoKubeConfig, match=problem) as caught:
        load_profile(str(tmp_path / "config"))
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_no_kubeconfig_at_all():
    with pytest.raises(NoKubeConfig, match="--kubeconfig"):
        load_profile()


async def test_basic_auth_is_refused_and_not_taken_for_anonymous(server, tmp_path):
    path = write_kubeconfig(tmp_path / "config", server.url, user={"username": "ann", "password": "hunter2"})
    with pytest.raises(NoKubeConfig, match="use a token"):
        async with Kube.connect(kubeconfig=path):
            pass


async def test_a_401_rereads_the_token_file(server, tmp_path):
    (tmp_path / "token").write_text("old\n")
    path = write_kubeconfig(tmp_path / "config", server.url, user={"tokenFile": "token", "as": "ann"})
    async with Kube.connect(kubeconfig=path) as kube:
        server.token = "new"
        with pytest.raises(Unauthorized):
            await kube.get(PODS, "p")
        (tmp_path / "token").write_text("new\n")
        assert await kube.get(PODS, "p") == {}
    assert server.requests[-1].headers["Impersonate-User"] == "ann"


async def test_a_plugin_is_rerun_before_its_token_expires(tmp_path):
    answer, now = tmp_path / "answer", 0

    def issue(token, expiry):
        status = {"token": token, "expirationTimestamp": f"1970-01-01T{expiry}:00Z"}
        answer.write_text(json.dumps({"status": status}))

    async def token():
        return (await authenticator.identity()).headers["Authorization"].removeprefix("Bearer ")

    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [str(answer)]}
    authenticator = Authenticator(Profile({}, {"exec": plugin}, "ml"), lambda: now)
    issue("first", "00:10")
    assert await token() == "first"
    issue("second", "00:20")
    now = 500
    assert await token() == "first"
    now = 550
    assert await token() == "second"
    answer.unlink()
    now = 1150
    assert await token() == "second"
    now = 1200
    with pytest.raises(Unauthorized, match="cat failed"):
        await token()


def self_signed(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), private


@pytest.mark.skipif(sys.platform != "linux", reason="needs in-memory files")
async def test_embedded_certificates_need_no_writable_directory(tmp_path, monkeypatch):
    certificate, key = self_signed("api.test")
    (tmp_path / "server.pem").write_bytes(certificate + key)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=certificate.decode())
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(tmp_path / "server.pem")
    server = await ApiServer().start(tls)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    public, private = (base64.b64encode(pem).decode() for pem in (certificate, key))

    async def get(server_name):
        user = {"client-certificate-data": public, "client-key-data": private}
        cluster = {"certificate-authority-data": public, "tls-server-name": server_name}
        path = write_kubeconfig(tmp_path / "config", server.url, user=user, cluster=cluster)
        async with Kube.connect(kubeconfig=path) as kube:
            return await kube.get(PODS, "p")

    try:
        assert await get("api.test") == {}
        with pytest.raises(Unreachable, match="certificate"):
            await get("other.test")
    finally:
        await server.stop()


@pytest.mark.parametrize(
    ("host", "in_cluster", "proxied"),
    [
        ("api.test", False, True),
        ("api.test", True, False),
        ("10.1.2.3", False, False),
        ("127.0.0.1", False, False),
    ],
)
def test_the_choice_of_proxy(monkeypatch, host, in_cluster, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".svc,10.0.0.0/8")
    profile = Profile({"server": f"https://{host}"}, {}, "ml", in_cluster)
    assert api_proxy(profile) == ("http://proxy.test:3128" if proxied else None)
