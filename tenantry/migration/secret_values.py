"""Decides which of a release's values are secrets: by their source, their key, their format, or their use."""

import re
from base64 import b64decode
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from tenantry.kube.diff.redaction import TRIVIAL_VALUE, Redactor
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.kube.model.objects import SECRET, Object, ObjectRef, get_nested

CREDENTIAL_KEY_PATTERN = re.compile(
    r"(?i)(pass(w(or)?d|phrase)(hash)?|pwd|[-_]pw|(?<!by)pass|secret|token|credential|dsn|cookie|salt|webhook_?url"
    r"|connection_?string|(api|app|access|secret|private|license|encryption|signing|master|auth|account|client"
    r"|service|routing|ssh|tls)[-_.]?key([-_]?(id|base|pem|data))?|dockerconfigjson)s?$"
)
# These keys name a Secret.
REFERENCE_KEY_PATTERN = re.compile(r"(?i)^existing|(pull|tls|cert|certs|ca|from)[-_]?secrets?$")
CREDENTIAL_MAP_PATTERN = re.compile(r"(?i)secrets|credentials|passwords|stringData|secretEnv|secureJsonData")
DESCRIPTIVE_KEY_PATTERN = re.compile(r"(?i).*(name|namespace|type|kind|path|ref)|key|existing.*")
NOT_A_VARIABLE = r"(?!\$[{(_]|\$[A-Z_]+\b|[{<])"
MIN_SECRET_NUMBER_LENGTH = 6  # a secret becomes a string, which a port or a count must not
CREDENTIAL_TEXT_PATTERN = re.compile(
    rf"""://[^/\s:@]*:{NOT_A_VARIABLE}[^\s@/]+@|:[^\s:@]+@tcp\(|PRIVATE KEY|hooks\.slack\.com/services/"""
    r"""|Bearer [\w.-]{8}|(?i:passw(or)?d|pwd|secret|token|(api|access|secret)[-_]?key)["']? ?[:=] ?["']?"""
    rf"""{NOT_A_VARIABLE}[^\s"']{{4}}"""
)


def find_secret_paths(
    values: Any, known_secrets: Collection[str], secret_data: Collection[str] = (), public_text: str = ""
) -> set[KeyPath]:
    """Return the paths of the secrets in `values`.

    `known_secrets` were read from a Secret, or decrypted. `secret_data` is what the chart has put in its
    Secrets. A mere part of that is no secret if it is also in `public_text`.
    """
    value_by_path = dict(walk_values(values))
    redactor = Redactor(secret for secret in known_secrets if not TRIVIAL_VALUE.fullmatch(secret))

    def is_secret(path: KeyPath, value: Any) -> bool:
        if type(value) not in (str, int, float) or not (text := str(value)):
            return False
        # The name of an environment variable, and the path of a JSON patch, are beside the value.
        keys = [key for key in path if isinstance(key, str)]
        names = (
            value_by_path.get((*path[:-1], key)) for key in ("name", "key", "path") if path[-1] == "value"
        )
        keys = [name.rpartition("/")[2] for name in names if isinstance(name, str)][:1] or keys
        if not isinstance(value, str):
            is_pin = len(text) >= MIN_SECRET_NUMBER_LENGTH and (text in known_secrets or text in secret_data)
            return is_pin or (len(text) > 2 and is_credential_key(keys[-1]))
        if TRIVIAL_VALUE.fullmatch(text):
            return False
        return (
            is_credential_key(keys[-1])
            or bool(
                CREDENTIAL_MAP_PATTERN.fullmatch(keys[-2:][0])
                and not DESCRIPTIVE_KEY_PATTERN.fullmatch(keys[-1])
            )
            or bool(CREDENTIAL_TEXT_PATTERN.search(text))
            or text.strip() in secret_data
            or redactor.contains_secret(text)
            or (any(text.strip() in data for data in secret_data) and text.strip() not in public_text)
        )

    return {path for path, value in value_by_path.items() if path and is_secret(path, value)}


def is_credential_key(key: str) -> bool:
    """Return whether `key` is named like a credential, and not like a reference to one."""
    return bool(CREDENTIAL_KEY_PATTERN.search(key)) and not REFERENCE_KEY_PATTERN.search(key)


def read_data(body: Object) -> dict[str, str]:
    """Return the decoded data of `body`, a Secret or a ConfigMap."""
    data = {key: str(value) for key, value in (get_nested(body, "data") or {}).items() if value is not None}
    if ObjectRef.from_object(body).group_kind != SECRET:
        return data
    for key, encoded in data.items():
        with suppress(ValueError):  # the API server rejects it
            data[key] = b64decode(encoded).decode(errors="replace")
    return data | {key: str(value) for key, value in (body.get("stringData") or {}).items()}


def list_secret_data(bodies: Iterable[Object]) -> set[str]:
    """Return the data of the Secrets among `bodies`, both decoded and as it is stored."""
    secrets = [body for body in bodies if body.get("kind") == "Secret"]
    maps = [*map(read_data, secrets), *(body.get("data") or {} for body in secrets)]
    return {str(value).strip() for data in maps for value in data.values()}
