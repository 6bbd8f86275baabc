"""PEM-encoded ECDSA P-256 keys and certificates. Certificates are backdated one hour for clock skew."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes as PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

YEAR = timedelta(days=365)


class KeyPair(NamedTuple):
    cert: str
    key: str


def generate_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()


def create_authority(name: str, lifetime: timedelta, key: str | None = None) -> KeyPair:
    """Return a self-signed CA with the common name `name`, valid for `lifetime`.

    If `key` is that of a previous CA, the certificates that it signed remain valid under the new one.
    """
    key = key or generate_key()
    subject = _build_subject(name)
    # digitalSignature, keyCertSign and cRLSign
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = (
        _create_certificate_builder(subject, key, lifetime)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(usage, critical=True)
    )
    return KeyPair(_sign_certificate(builder, key), key)


def ensure_authority(name: str, cert: str = "", key: str = "") -> KeyPair:
    """Return the CA `cert` and `key` if it is valid for over two more years, else a ten-year CA named `name`.

    A renewed CA reuses `key`, so it remains trusted.
    """
    return (
        KeyPair(cert, key)
        if key and get_remaining_lifetime(cert) > 2 * YEAR
        else create_authority(name, 10 * YEAR, key)
    )


def issue_certificate(
    ca: KeyPair, name: str, lifetime: timedelta, *, hosts: Sequence[str] = (), group: str = "", unit: str = ""
) -> KeyPair:
    """Return a new key and a certificate signed by `ca`, valid for `lifetime`.

    The subject is CN=`name`, O=`group`, OU=`unit`. It is a serving certificate for `hosts`, or a client
    certificate if `hosts` is empty.
    """
    key, issuer = generate_key(), parse_certificate(ca.cert)
    extended_usage = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        _create_certificate_builder(_build_subject(name, group, unit), key, lifetime)
        .issuer_name(issuer.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([extended_usage]), critical=False)
    )
    for extension in issuer.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            authority_key_id = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            builder = builder.add_extension(authority_key_id, critical=False)
    if hosts:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(_build_general_name, hosts)), critical=False
        )
    return KeyPair(_sign_certificate(builder, ca.key), key)


def create_signing_request(name: str, group: str, key: str) -> str:
    """Return a PEM-encoded CSR for CN=`name`, O=`group`, signed with `key`."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(_build_subject(name, group))
    return builder.sign(parse_private_key(key), hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def parse_certificate(pem: str) -> x509.Certificate:
    """Return the first certificate in `pem`. Raise ValueError if it is malformed."""
    return x509.load_pem_x509_certificate(pem.encode())


def extract_certificates(pem: str) -> str:
    """Return only the certificates in `pem`, without any private keys or comments."""
    certificates = x509.load_pem_x509_certificates(pem.encode())
    return "".join(cert.public_bytes(Encoding.PEM).decode() for cert in certificates)


def parse_private_key(pem: str) -> PrivateKey:
    """Return the private key in `pem`, which must not be encrypted."""
    return cast(PrivateKey, load_pem_private_key(pem.encode(), password=None))


def get_remaining_lifetime(pem: str) -> timedelta:
    """Return the time until the certificate `pem` expires, which is negative if it has expired."""
    return parse_certificate(pem).not_valid_after_utc - datetime.now(UTC)


def is_past_half_life(pem: str) -> bool:
    """Return whether more than half of the validity period of the certificate `pem` has elapsed."""
    cert, now = parse_certificate(pem), datetime.now(UTC)
    return cert.not_valid_after_utc - now < now - cert.not_valid_before_utc


def is_authority(pem: str) -> bool:
    """Return whether the certificate `pem` has the CA basic constraint."""
    return any(
        isinstance(extension.value, x509.BasicConstraints) and extension.value.ca
        for extension in parse_certificate(pem).extensions
    )


def is_valid_for_hosts(pem: str, ca_pem: str, hosts: Sequence[str]) -> bool:
    """Return whether the CA `ca_pem` signed the certificate `pem`, and its SANs include all `hosts`."""
    cert = parse_certificate(pem)
    try:
        cert.verify_directly_issued_by(parse_certificate(ca_pem))
    except (ValueError, TypeError, InvalidSignature):
        return False
    alternative_names = cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return all(_build_general_name(host) in alternative_names for host in hosts)


def _build_subject(name: str, group: str = "", unit: str = "") -> x509.Name:
    attributes = [
        (NameOID.ORGANIZATION_NAME, group),
        (NameOID.ORGANIZATIONAL_UNIT_NAME, unit),
        (NameOID.COMMON_NAME, name),
    ]
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in attributes if value])


def _build_general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _create_certificate_builder(subject: x509.Name, key: str, lifetime: timedelta) -> x509.CertificateBuilder:
    now, public_key = datetime.now(UTC), parse_private_key(key).public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
    )


def _sign_certificate(builder: x509.CertificateBuilder, key: str) -> str:
    signing_key = parse_private_key(key)
    hash_algorithm = None if isinstance(signing_key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.sign(signing_key, hash_algorithm).public_bytes(Encoding.PEM).decode()
