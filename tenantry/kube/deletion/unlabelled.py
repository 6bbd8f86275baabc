"""Finds objects that have lost their ownership metadata, by their recorded UID, and plans its restoration.

A `last_applied` entry is `[uid, digest]`. An optional third item has the object's other Tenantry annotations.
"""

import lzma
from base64 import b64decode
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson

from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import (
    ApiResource,
    Object,
    ObjectRef,
    get_annotations,
    get_labels,
    with_metadata,
)
from tenantry.kube.model.operations import Reclaim
from tenantry.kube.model.ownership import FIELD_MANAGER

LastApplied = Mapping[str, Sequence[Any]]
RELEASE_RECORD_TYPE = "tenantry/record"


def parse_last_applied_key(key: str) -> tuple[str, ObjectRef]:
    """Return the kcp workspace path, which may be empty, and the ref in `key`, a key of `last_applied`."""
    prefix, kind, namespace, name = key.split("/", 3)
    path, _, group = prefix.rpartition("|")
    return path, ObjectRef(group, kind, namespace, name)


def read_release_entries(live: Object) -> LastApplied:
    """Return the `last_applied` entries of `live` if it is a release record, or else an empty mapping."""
    if live["kind"] != "Secret" or live.get("type") != RELEASE_RECORD_TYPE:
        return {}
    try:
        last_applied = orjson.loads(lzma.decompress(b64decode(live["data"]["record"])))["finished"]
    except (KeyError, TypeError, ValueError, lzma.LZMAError):
        return {}  # the uninstall reports an unreadable record
    return add_release_annotation(last_applied, get_annotations(live).get(ownership.RELEASE_ANNOTATION, ""))


def add_release_annotation(last_applied: LastApplied, release_key: str) -> LastApplied:
    """Return `last_applied` with the release annotation `release_key` as the third item of each entry."""
    return {
        key: [*entry[:2], {ownership.RELEASE_ANNOTATION: release_key}] for key, entry in last_applied.items()
    }


def is_reclaimable(live: Object, uid: str, owners: Collection[str]) -> bool:
    """Return whether `live` has the recorded `uid`, and either no owner label or one of `owners`.

    That includes an object that a failed run has orphaned. The same guards then orphan it again.
    """
    owner = get_labels(live).get(ownership.OWNER_LABEL)
    return live["metadata"]["uid"] == uid and (owner is None or owner in owners)


def plan_reclaim(api: ApiResource, live: Object, owner: str, entry: Sequence[Any]) -> Change[Reclaim] | None:
    """Return the change that restores the ownership metadata of `live` from `owner` and `entry`.

    Return None if its ownership metadata is complete.
    """
    ref, recorded_annotations = api.get_ref(live), entry[2] if len(entry) > 2 else {}
    lacks_release = (
        ownership.RELEASE_ANNOTATION in recorded_annotations
        and ownership.RELEASE_ANNOTATION not in get_annotations(live)
    )
    has_ownership_metadata = ownership.get_owner(ref, live) and ownership.has_own_field_manager(live)
    if has_ownership_metadata and not lacks_release:
        return None
    annotations = {ownership.DIGEST_ANNOTATION: ownership.compute_digest(ref, {})}
    # Edited removal annotations retain a workspace, so they must not appear to be written by Tenantry.
    if ownership.get_removal_annotations(live) in ({}, recorded_annotations):
        annotations |= recorded_annotations
    reclaim = Reclaim({ownership.OWNER_LABEL: owner}, annotations)
    return Change.from_live_object(reclaim, api, live, reason="its ownership metadata was removed")


def restore_ownership_metadata(live: Object, reclaim: Change[Reclaim]) -> Object:
    """Return `live` as it is after `reclaim`. The server tracks no manager once managedFields are cleared."""
    sections = {"labels": reclaim.operation.labels, "annotations": reclaim.operation.annotations}
    fields: Object = {
        f"f:{section}": {f"f:{key}": {} for key in values} for section, values in sections.items()
    }
    entry = {"manager": FIELD_MANAGER, "operation": "Update", "apiVersion": reclaim.api.api_version}
    entry |= {"fieldsType": "FieldsV1"}
    entries = [*(live["metadata"].get("managedFields") or []), {**entry, "fieldsV1": {"f:metadata": fields}}]
    merged = {section: (live["metadata"].get(section) or {}) | values for section, values in sections.items()}
    return with_metadata(live, **merged, managedFields=entries)
