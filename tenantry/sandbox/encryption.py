"""Pulumi's format for secrets in stack files and state: AES-256-GCM, as `v1:<nonce>:<ciphertext>`."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

CIPHERTEXT = re.compile(rb"v1:[A-Za-z0-9+/]{16}:[A-Za-z0-9+/]{22,}={0,2}")
# An `encryptionsalt` is the salt, followed by a ciphertext with which Pulumi verifies the passphrase.
ENCRYPTION_SALT = re.compile(rb"v1:[A-Za-z0-9+/]{11}=:" + CIPHERTEXT.pattern)
PBKDF2_ITERATIONS = 1_000_000


def derive_key(passphrase: str, encryption_salt: bytes) -> bytes:
    """Return the key that Pulumi derives from `passphrase` and `encryption_salt` with PBKDF2."""
    salt = b64decode(encryption_salt.split(b":")[1])
    return hashlib.pbkdf2_hmac("sha256", passphrase.encode(), salt, PBKDF2_ITERATIONS)


def matches_salt(key: bytes, encryption_salt: bytes) -> bool:
    """Return whether `key` decrypts the verification ciphertext in `encryption_salt`."""
    return decrypt_value(key, encryption_salt.split(b":", 2)[2]) == b"pulumi"


def encrypt_value(key: bytes, plaintext: bytes, nonce: bytes) -> bytes:
    """Return `plaintext` encrypted with `key` and `nonce`, in Pulumi's format."""
    return b"v1:%b:%b" % (b64encode(nonce), b64encode(AESGCM(key).encrypt(nonce, plaintext, None)))


def decrypt_value(key: bytes, ciphertext: bytes) -> bytes | None:
    """Decrypt `ciphertext` with `key`. Return None if it is malformed or was encrypted with another key."""
    try:
        _, nonce, encrypted = ciphertext.split(b":")
        return AESGCM(key).decrypt(b64decode(nonce), b64decode(encrypted), None)
    except (InvalidTag, ValueError):
        return None


def reencrypt_values(content: bytes, key_pairs: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Return `content` with its ciphertexts re-encrypted for each (old key, new key) in `key_pairs`.

    All other bytes are unchanged. The result is deterministic, so an `encryptionsalt` stays equal in a stack
    file and in its state.
    """
    pairs = list(key_pairs)

    def reencrypt_match(match: re.Match[bytes]) -> bytes:
        for old_key, new_key in pairs:
            if (plaintext := decrypt_value(old_key, match[0])) is not None:
                return encrypt_value(new_key, plaintext, hmac.digest(new_key, match[0], "sha256")[:12])
        return match[0]

    return CIPHERTEXT.sub(reencrypt_match, content)
