"""Pure rules only: nothing here opens a connection."""

import pytest
from yarl import URL

from vllm_fleet.clients.http import proxy_for
from vllm_fleet.clients.registry.addresses import check_destination, check_realm_may_see_credentials
from vllm_fleet.clients.registry.errors import ImageAccessDenied, RegistryNotAllowed

REGISTRY = URL("https://registry.test")


@pytest.mark.parametrize(
    "url",
    [
        "http://169.254.1.1/",
        "http://2851995905/",
        "http://0xa9.0xfe.1.1/",
        "http://[::ffff:169.254.1.1]/",
        "http://[fe80::1]/",
        "http://127.0.0.2:8080/",
        "http://localhost/",
        "http://localhost./",
        "http://0.0.0.0:8081/",
        "http://[::]/",
        "http://[64:ff9b::169.254.1.1]/",
        "http://Metadata.Google.Internal./",
        "http://168.63.129.16/",
        "http://100.100.100.200/",
        "http://[fd00:ec2::254]/",
        "file:///etc/hosts",
        "/relative",
    ],
)
def test_refused_destinations(url):
    with pytest.raises(RegistryNotAllowed):
        check_destination(URL(url), registry=REGISTRY)


def test_a_redirect_cannot_spell_a_link_local_address_in_full_width_digits():
    location = URL("http://\uff11\uff16\uff19.254.1.1/", encoded=True)
    with pytest.raises(RegistryNotAllowed, match="link-local"):
        check_destination(location, registry=REGISTRY)


@pytest.mark.parametrize("url", ["https://cdn.test/blob", "http://10.0.0.1:5000/", "https://[fd00::1]/"])
def test_ordinary_and_private_destinations_pass(url):
    assert check_destination(URL(url), registry=REGISTRY) is None


def test_a_tls_registry_cannot_send_credentials_to_a_plain_realm():
    realm = URL("http://auth.test/token")
    check_realm_may_see_credentials(realm, registry=REGISTRY.with_scheme("http"))
    with pytest.raises(ImageAccessDenied, match="without TLS"):
        check_realm_may_see_credentials(realm, registry=REGISTRY)


def test_proxies_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".internal.test")
    assert proxy_for(REGISTRY) == "http://proxy.test:3128"
    assert proxy_for(URL("https://registry.internal.test")) is None
    assert proxy_for(URL("https://127.0.0.1:5000")) is None
