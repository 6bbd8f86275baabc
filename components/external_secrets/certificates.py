"""The webhook's CA and serving certificate, which are reused across updates until they need renewal."""

from datetime import timedelta
from urllib.parse import urlsplit

import msgspec

from components.external_secrets.spec import AuthoritySpec
from components.framework.snapshot import InputSnapshot
from tenantry import pki
from tenantry.errors import TenantryError

CA_NAME = "tenantry-external-secrets"
CERT_LIFETIME = 2 * pki.YEAR
RENEW_BEFORE = pki.YEAR
# The webhook process exits if its certificate chain expires within this interval.
LOOKAHEAD_INTERVAL = timedelta(days=30)


class ServingCertificates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ca_cert: str = msgspec.field(name="ca_cert", default="")
    ca_key: str = msgspec.field(name="ca_key", default="")  # empty for a user-supplied CA
    cert: str = msgspec.field(name="cert", default="")
    key: str = msgspec.field(name="key", default="")

    __repr__ = object.__repr__  # the fields contain secrets


def renew_certificates(
    stored: ServingCertificates, webhook_url: str, custom_ca: pki.KeyPair | None
) -> ServingCertificates:
    """Return the CA and a serving certificate for `webhook_url`, reusing those in `stored` while valid.

    `custom_ca` replaces the generated CA. If it has no key, no serving certificate is issued.
    """
    ca = custom_ca or pki.ensure_authority(CA_NAME, stored.ca_cert, stored.ca_key)
    hosts = list(dict.fromkeys(["localhost", "127.0.0.1", urlsplit(webhook_url).hostname or "localhost"]))
    if not ca.key:
        leaf = pki.KeyPair("", "")
    elif (
        stored.cert
        and pki.get_remaining_lifetime(stored.cert) > RENEW_BEFORE
        and pki.is_valid_for_hosts(stored.cert, ca.cert, hosts)
    ):
        leaf = pki.KeyPair(stored.cert, stored.key)
    else:
        leaf = pki.issue_certificate(ca, "localhost", CERT_LIFETIME, hosts=hosts)
    return ServingCertificates(ca.cert, "" if custom_ca else ca.key, *leaf)


def load_authority(spec: AuthoritySpec, inputs: InputSnapshot) -> pki.KeyPair:
    """Return the CA in `spec`, reading any files through `inputs`. Raise if it is invalid or expiring."""
    try:
        cert = pki.extract_certificates(_read_pem(spec.cert, "ca.cert", inputs))
    except ValueError:
        raise TenantryError("ca.cert is not a certificate in PEM.") from None
    if pki.get_remaining_lifetime(cert) < LOOKAHEAD_INTERVAL:
        raise TenantryError(
            f"ca.cert expires within {LOOKAHEAD_INTERVAL.days} days, which stops the webhook. Renew it."
        )
    if not spec.key:
        return pki.KeyPair(cert, "")
    try:
        key = _read_pem(spec.key, "ca.key", inputs)
        key_matches = pki.parse_private_key(key).public_key() == pki.parse_certificate(cert).public_key()
    except (ValueError, TypeError):
        raise TenantryError("ca.key is not an unencrypted private key in PEM.") from None
    if not key_matches or not pki.is_authority(cert):
        raise TenantryError(
            "ca.cert is not a CA's certificate." if key_matches else "ca.key is not the key of ca.cert."
        )
    return pki.KeyPair(cert, key)


def _read_pem(pem_or_path: str, config_key: str, inputs: InputSnapshot) -> str:
    try:
        return pem_or_path if "-----BEGIN" in pem_or_path else inputs.read_file(pem_or_path).decode()
    except OSError as error:  # omit `pem_or_path` from the message: it can be a key in another encoding
        raise TenantryError(
            f"{config_key} is neither a PEM string nor a readable file: {error.strerror}."
        ) from None
