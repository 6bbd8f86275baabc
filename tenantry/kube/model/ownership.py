"""Ownership metadata. It is stored on users' objects, so its keys and semantics are a stored format.

The label names the inventory that owns the object. The digest annotation is `<hash of the ref>.<hash of the
applied body>`. Controllers and users copy labels and annotations to other objects (from a Service to its
Endpoints, for example), and the first hash prevents such a copy from being treated as owned.
"""

from collections.abc import Iterable
from hashlib import sha256

import orjson

from tenantry.kube.model.objects import (
    SECRET,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    get_nested,
    with_metadata,
)

FIELD_MANAGER = "tenantry"
OWNER_LABEL = "tenantry/owner"
DIGEST_ANNOTATION = "tenantry/digest"
APP_LABEL = "mcapp"  # on all of an app's objects
ON_REMOVAL_ANNOTATION = "tenantry/on-removal"  # see deletion_policy.py
TEARDOWN_ANNOTATION = "tenantry/teardown"
# <namespace>/<release>, on an app's objects. It remains on an orphaned object.
RELEASE_ANNOTATION = "tenantry/release"
ANNOTATIONS = (DIGEST_ANNOTATION, ON_REMOVAL_ANNOTATION, TEARDOWN_ANNOTATION)
ORPHAN_METADATA_PATCH = {"labels": {OWNER_LABEL: None}, "annotations": dict.fromkeys(ANNOTATIONS)}


def compute_digest(ref: ObjectRef, body: Object) -> str:
    """Return the value of the digest annotation for the object `ref` with the declared `body`."""
    if ref.group_kind == SECRET:  # hash only the keys: a weak password could be recovered from its hash
        body = {**body, "data": sorted(body.get("data") or {})}
    return f"{_hash_ref(ref)}.{sha256(orjson.dumps(body, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]}"


def add_ownership_metadata(body: Object, owner: str, digest: str) -> Object:
    """Return a copy of `body` with the label for `owner` and the annotation for `digest`."""
    return with_metadata(
        body,
        labels={**get_labels(body), OWNER_LABEL: owner},
        annotations={**get_annotations(body), DIGEST_ANNOTATION: digest},
    )


def get_removal_annotations(body: Object) -> dict[str, str]:
    """Return the on-removal and teardown annotations of `body`."""
    return {
        key: value
        for key, value in get_annotations(body).items()
        if key in (ON_REMOVAL_ANNOTATION, TEARDOWN_ANNOTATION)
    }


def get_owner(ref: ObjectRef, live: Object) -> str | None:
    """Return the owner label of `live`, or None if it has none or its digest does not belong to `ref`."""
    is_digest_valid = get_annotations(live).get(DIGEST_ANNOTATION, "").startswith(_hash_ref(ref))
    return get_labels(live).get(OWNER_LABEL) if is_digest_valid else None


def build_owner_selector(owners: Iterable[str]) -> str:
    """Return a label selector that matches the objects of any of `owners`."""
    return f"{OWNER_LABEL} in ({','.join(sorted(owners))})"


def is_own_apply_entry(entry: Object) -> bool:
    """Return whether the managedFields `entry` records a server-side apply by Tenantry."""
    return entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply"


def has_own_field_manager(live: Object) -> bool:
    """Return whether Tenantry is a field manager of `live`.

    Unlike ownership metadata, managedFields does not survive `kubectl get -o yaml | kubectl create`.
    """
    return any(entry.get("manager") == FIELD_MANAGER for entry in live["metadata"].get("managedFields") or [])


def is_orphaned_by_release(release: str | None, live: Object) -> bool:
    """Return whether the app's `release` orphaned `live`, and may therefore adopt it again."""
    is_orphaned = OWNER_LABEL not in get_labels(live) and has_own_field_manager(live)
    return bool(release) and get_annotations(live).get(RELEASE_ANNOTATION) == release and is_orphaned


def get_applied_fields(live: Object) -> Object | None:
    """Return the fields of `live` that Tenantry applied and still owns, or None if it never applied it."""
    for entry in get_nested(live, "metadata", "managedFields") or ():
        if is_own_apply_entry(entry):
            fields: Object = entry.get("fieldsV1", {})
            return fields
    return None


def _hash_ref(ref: ObjectRef) -> str:
    return sha256(ref.key.encode()).hexdigest()[:8]
