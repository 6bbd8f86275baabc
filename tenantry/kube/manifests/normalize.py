"""Validates a manifest's object, and strips the fields that the API server sets."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import orjson

from tenantry.errors import TenantryError
from tenantry.kube.model import ownership
from tenantry.kube.model.field_managers import LAST_APPLIED_ANNOTATION
from tenantry.kube.model.objects import RBAC_GROUP, SECRET, Object, ObjectRef, get_nested

# The API server sets these fields. They appear in objects saved with `kubectl get -o yaml`.
SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds"}
)
SERVER_ANNOTATIONS = frozenset(
    {LAST_APPLIED_ANNOTATION, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"}
)
EXCLUDED_METADATA_KEYS = {
    "labels": frozenset({ownership.OWNER_LABEL}),
    "annotations": frozenset({*ownership.ANNOTATIONS, *SERVER_ANNOTATIONS}),
}
CIPHERTEXT_PREFIX = b"ENC[AES256_GCM,data:"  # of each value that SOPS encrypts
CIPHERTEXT_STRING_PATTERN = re.compile(rb'(?<!\\)"' + re.escape(CIPHERTEXT_PREFIX))  # in JSON


def normalize_object(document: Any, origin: str) -> Object:
    """Return `document` in the form that is applied.

    If it is invalid, raise a `TenantryError` that names `origin`.
    """
    if not isinstance(document, dict):
        raise TenantryError(f"{origin}: expected an object with apiVersion, kind and metadata.name.")
    for path, value in (
        ("apiVersion", document.get("apiVersion")),
        ("kind", document.get("kind")),
        ("metadata.name", get_nested(document, "metadata", "name")),
    ):
        if not value and value is not False:
            raise TenantryError(f"{origin}: {path} is missing. It is required for every object.")
        _require_string(value, path, origin)
    metadata = {k: v for k, v in document["metadata"].items() if k not in SERVER_METADATA and v is not None}
    for key in ("name", "namespace"):
        _require_string(name := metadata.get(key, ""), f"metadata.{key}", origin)
        if name in (".", "..") or "/" in name or "%" in name:
            raise TenantryError(f"{origin}: metadata.{key} must not be . or .., or contain / or %.")
    for key, excluded_keys in EXCLUDED_METADATA_KEYS.items():
        if key not in metadata:
            continue
        entries = _validate_string_map(
            metadata.pop(key), f"metadata.{key}", origin, keeps_null=key == "annotations"
        )
        if filtered := {k: v for k, v in entries.items() if k not in excluded_keys}:
            metadata[key] = filtered
    body = {**{k: v for k, v in document.items() if k != "status"}, "metadata": metadata}
    group_kind = ObjectRef.from_object(body).group_kind
    if group_kind == SECRET:
        # managedFields does not track stringData's keys in data, so an apply would never remove one.
        string_data = _validate_string_map(body.pop("stringData", None), "stringData", origin)
        encoded = {key: b64encode(value.encode()).decode() for key, value in string_data.items()}
        if data := _validate_string_map(body.pop("data", None), "data", origin) | encoded:
            body["data"] = data
    if group_kind == (RBAC_GROUP, "ClusterRole") and body.get("aggregationRule"):
        body.pop("rules", None)  # the aggregation controller sets them
    if _has_ciphertext(body, is_secret=group_kind == SECRET):
        raise TenantryError(
            f"{origin}: a value is SOPS ciphertext, which is never applied. Put it in a file that still has "
            "its `sops` metadata, and list that in files, valuesFiles or a kustomization."
        )
    return body


def _has_ciphertext(body: Object, *, is_secret: bool) -> bool:
    for encoded in body.get("data", {}).values() if is_secret else ():
        with suppress(ValueError):  # the API server rejects it
            if CIPHERTEXT_PREFIX in b64decode(encoded):
                return True
    serialized = orjson.dumps(body, default=str, option=orjson.OPT_NON_STR_KEYS)
    return CIPHERTEXT_PREFIX in serialized and bool(CIPHERTEXT_STRING_PATTERN.search(serialized))


def _validate_string_map(value: Any, path: str, origin: str, *, keeps_null: bool = False) -> dict[str, str]:
    """Return the map `value`. A null entry is dropped or, with `keeps_null`, empty, as kubectl has it."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise TenantryError(f"{origin}: {path} must be a map with string values.")
    for key, item in value.items():
        if item is not None:
            _require_string(item, f"{path}.{key}", origin)
    return {key: item or "" for key, item in value.items() if item is not None or keeps_null}


def _require_string(value: Any, path: str, origin: str) -> None:
    if not isinstance(value, str):
        raise TenantryError(f"{origin}: {path} must be a string. Put it in quotes.")
