"""Decrypts files with the user's `sops` program, and lists the values that were encrypted."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from tenantry.errors import TenantryError
from tenantry.kube.diff.redaction import TRIVIAL_VALUE
from tenantry.kube.manifests.documents import parse_values
from tenantry.kube.manifests.normalize import CIPHERTEXT_PREFIX
from tenantry.kube.model.json_values import walk_values
from tenantry.kube.model.objects import IDENTITY_FIELDS, get_nested
from tenantry.urls import redact_urls

TIMEOUT_SECONDS = 120
# The metadata that sops appends. An encrypted file inside a string is indented or escaped, so has none.
METADATA_PATTERN_BY_FORMAT = {
    "yaml": rb"(?m)^(\xef\xbb\xbf)?sops:",
    "json": rb'(?s)\A(\xef\xbb\xbf)?\s*\{.*"sops"\s*:\s*\{',
    "dotenv": rb"(?m)^sops_mac=",
    "ini": rb"(?m)^\[sops\]",
}


def detect_encrypted_format(content: bytes, name: str) -> str | None:
    """Return the format in which sops has encrypted `content`, the file `name`, or None if it has not."""
    if CIPHERTEXT_PREFIX not in content:
        return None
    formats = (key for key, pattern in METADATA_PATTERN_BY_FORMAT.items() if re.search(pattern, content))
    if (file_format := next(formats, None)) == "json" and not name.endswith(".json"):
        with suppress(orjson.JSONDecodeError):  # sops wraps any other file in JSON
            return "binary" if orjson.loads(content).keys() == {"data", "sops"} else "json"
    return file_format


def decrypt_file(content: bytes, name: str, file_format: str) -> bytes:
    """Return the plaintext of `content`, the file `name` in `file_format`, or raise TenantryError."""
    if not (binary := shutil.which("sops")):
        raise TenantryError(f"{name} is encrypted with SOPS, and `sops` is not on PATH. Install it.")
    command = [
        binary,
        "--decrypt",
        f"--input-type={file_format}",
        f"--output-type={file_format}",
        "/dev/stdin",
    ]
    try:
        result = subprocess.run(command, input=content, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise TenantryError(
            f"{name} cannot be decrypted: sops timed out after {TIMEOUT_SECONDS} s."
        ) from None
    if result.returncode:
        cause = redact_urls(result.stderr.decode(errors="replace").strip().partition("\n")[0].rstrip("."))
        raise TenantryError(
            f"{name} cannot be decrypted: {cause}. Run `sops --decrypt` on it for the details."
        )
    return result.stdout


def list_decrypted_values(ciphertext: bytes, plaintext: bytes, name: str, file_format: str) -> list[str]:
    """Return the values in `plaintext` that are encrypted in `ciphertext`, the file `name` in `file_format`.

    That excludes an object's identity, which plans must show.
    """
    values = None
    if file_format not in ("dotenv", "ini"):
        with suppress(TenantryError):  # a binary file can have any content
            values = set(_walk_scalars(plaintext, name)) - set(_walk_scalars(ciphertext, name))
    if values is None:
        lines = set(plaintext.decode(errors="replace").splitlines())
        lines -= set(ciphertext.decode(errors="replace").splitlines())
        values = {(line.partition("=")[2] or line).strip() for line in lines}
    return sorted(value for value in values if value and not TRIVIAL_VALUE.fullmatch(value))


def _walk_scalars(content: bytes, name: str) -> Iterator[str]:
    for _, document in parse_values(content, name):
        yield from (str(value) for path, value in walk_values(document) if _is_data(document, path, value))


def _is_data(document: Any, path: tuple[str | int, ...], value: Any) -> bool:
    is_identity = path in IDENTITY_FIELDS and get_nested(document, "apiVersion")
    return type(value) in (str, int, float) and not is_identity
