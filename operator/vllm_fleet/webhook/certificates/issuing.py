"""A serving certificate under an authority of its own, and how a Secret holds it."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

# An API server's clock may be behind ours.
BACKDATING = timedelta(hours=1)

Bundle = frozenset[x509.Certificate]


@dataclass(frozen=True)
class ServingCertificate:
    authority: x509.Certificate
    certificate: x509.Certificate
    key: bytes = field(repr=False)

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + BACKDATING

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def chain(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def to_secret_data(self) -> dict[str, str]:
        files = {
            "ca.crt": self.authority.public_bytes(Encoding.PEM),
            "tls.crt": self.chain,
            "tls.key": self.key,
        }
        return {name: b64encode(content).decode() for name, content in files.items()}

    @classmethod
    def from_secret_data(cls, data: Mapping[str, str], host: str) -> Self | None:
        """None unless the three files are there, belong together, and name `host`."""
        try:
            authority = x509.load_pem_x509_certificate(b64decode(data["ca.crt"]))
            certificate = x509.load_pem_x509_certificate(b64decode(data["tls.crt"]))
            key = b64decode(data["tls.key"])
            certificate.verify_directly_issued_by(authority)
            is_pair = load_pem_private_key(key, None).public_key() == certificate.public_key()
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (
            KeyError,
            ValueError,
            TypeError,
            InvalidSignature,
            UnsupportedAlgorithm,
            x509.ExtensionNotFound,
        ):
            return None
        return cls(authority, certificate, key) if is_pair and x509.DNSName(host) in names else None


def issue(host: str, now: datetime, validity: timedelta) -> ServingCertificate:
    """The authority signs this one certificate and its key is dropped, so there is none to steal."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    authority_name = _name(f"vllm-fleet authority {x509.random_serial_number():x}"[:40])

    def begin(subject: x509.Name, owner: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(authority_name)
            .public_key(owner.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - BACKDATING)
            .not_valid_after(now + validity)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), critical=False)
        )

    authority = (
        begin(authority_name, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(authority_key, hashes.SHA256())
    )
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    certificate = (
        begin(_name("vllm-fleet webhook"), key)
        .add_extension(signer, critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return ServingCertificate(authority, certificate, pem)


def read_bundle(ca_bundle: str) -> Bundle:
    """The authorities in a webhook's `caBundle`. An unreadable one has none."""
    try:
        return frozenset(x509.load_pem_x509_certificates(b64decode(ca_bundle)))
    except ValueError:
        return frozenset()


def write_bundle(bundle: Bundle) -> str:
    return b64encode(b"".join(sorted(each.public_bytes(Encoding.PEM) for each in bundle))).decode()


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)
