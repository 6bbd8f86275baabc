"""Merges a declared object into the live one on the client, for updates that server-side apply cannot make.

The managedFields of the live object stand in for a schema and for the last applied configuration.
"""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from tenantry.kube.model.field_managers import (
    LAST_APPLIED_ANNOTATION,
    UPDATE_MANAGER,
    is_deployment_entry,
    is_own_entry,
    list_entries,
)
from tenantry.kube.model.field_sets import (
    SELF_SEGMENT,
    FieldSet,
    index_children,
    list_children,
    remove_fields,
    unite_entries,
    unite_fields,
)
from tenantry.kube.model.json_values import strip_nulls
from tenantry.kube.model.objects import SECRET, Object, ObjectRef, get_annotations, get_labels, with_metadata
from tenantry.kube.model.tool_metadata import HELM_NAME_ANNOTATION, is_claimed_by_helm


class ClientSideUpdate(Struct, frozen=True):
    previous_managers: list[str]  # their managedFields entries are taken over
    removed_fields: FieldSet


def find_stale_fields(body: Object, live: Object, previous_managers: Collection[str]) -> FieldSet:
    """Return the fields of `live` that `body` lacks, and only Tenantry or `previous_managers` declared."""
    declaring_entries, other_entries = _split_entries(live, previous_managers)
    # A client-side tool also owns defaults. This one depends on an earlier image, and a reset restarts pods.
    has_pull_policy = "imagePullPolicy" in get_annotations(live).get(LAST_APPLIED_ANNOTATION, "")
    declared_fields = unite_fields(
        _omit_segment(entry["fieldsV1"], "f:imagePullPolicy")
        if entry["operation"] == "Update" and not has_pull_policy
        else entry["fieldsV1"]
        for entry in declaring_entries
        if "fieldsV1" in entry
    )
    if ObjectRef.from_object(body).group_kind == SECRET and "f:stringData" in declared_fields:
        declared_fields = unite_fields([declared_fields, {"f:data": declared_fields["f:stringData"]}])
    declared_fields.pop("f:status", None)
    body = with_metadata(strip_nulls(body), labels=get_labels(body), annotations=get_annotations(body))
    return _find_stale_fields(body, live, declared_fields, unite_entries(other_entries))


def has_emptied_value(declared: Any, own_fields: FieldSet) -> bool:
    """Return whether `declared` has an empty map or list, of which `own_fields` has entries.

    An apply would set that to null or remove it.
    """
    if declared in ({}, []):
        return bool(own_fields.keys() - {SELF_SEGMENT})
    children = list_children(declared, own_fields)
    return any(
        has_emptied_value(value, own_fields[segment])
        for segment, _, value in children
        if own_fields.get(segment)
    )


def merge_object(body: Object, live: Object, update: ClientSideUpdate) -> Object:
    """Return `live` with the values of `body`, and with the fields and managers of `update` removed.

    UPDATE_MANAGER gets the declared fields, so that the next plan finds them if the run is interrupted.
    """
    merged = _merge_values(strip_nulls(body), live, unite_entries(list_entries(live)) or None)
    merged = remove_fields(merged, update.removed_fields)
    declaring_entries, other_entries = _split_entries(live, update.previous_managers)
    update_entry = {"manager": UPDATE_MANAGER, "operation": "Update", "fieldsType": "FieldsV1"}
    entries = [*other_entries, update_entry | {"fieldsV1": unite_entries(declaring_entries)}]
    removed_keys = [LAST_APPLIED_ANNOTATION, *[HELM_NAME_ANNOTATION] * is_claimed_by_helm(body, live)]
    annotations = {key: value for key, value in get_annotations(merged).items() if key not in removed_keys}
    return with_metadata(
        merged, annotations=annotations, managedFields=_migrate_entries(entries, body["apiVersion"])
    )


def _split_entries(live: Object, previous_managers: Collection[str]) -> tuple[list[Object], list[Object]]:
    """Return the entries of Tenantry and the tools in `previous_managers`, and those that remain."""
    declaring_entries, other_entries = [], []
    for entry in list_entries(live):
        is_previous = entry.get("manager") in previous_managers and not entry.get("subresource")
        if is_own_entry(entry) or (is_previous and is_deployment_entry(entry)):
            declaring_entries.append(entry)
        elif not is_previous:
            other_entries.append(entry)
    return declaring_entries, other_entries


def _omit_segment(fields: FieldSet, omitted: str) -> FieldSet:
    return {
        segment: _omit_segment(children, omitted)
        for segment, children in fields.items()
        if segment != omitted
    }


def _migrate_entries(entries: list[Object], api_version: str) -> list[Object]:
    """Return `entries` at `api_version`. An apply fails if it cannot convert to an entry's version."""
    groups: dict[tuple[str | None, ...], list[Object]] = {}
    for entry in entries:
        groups.setdefault(tuple(map(entry.get, ("manager", "operation", "subresource"))), []).append(entry)
    return [
        group[-1] | {"apiVersion": api_version, "fieldsV1": unite_entries(group)} for group in groups.values()
    ]


def _find_stale_fields(declared: Any, live: Any, fields: FieldSet, other_fields: FieldSet) -> FieldSet:
    declared_children, stale_fields = index_children(declared, fields, live), FieldSet()
    for segment, _, live_child in list_children(live, fields):
        if (child_fields := fields.get(segment)) is None:
            continue
        others = other_fields.get(segment)
        # A list item is invalid without the fields of the manager that added it.
        is_own_item = (
            segment.startswith("k:") and SELF_SEGMENT in child_fields and SELF_SEGMENT not in (others or ())
        )
        if segment not in declared_children and (others is None or is_own_item):
            stale_fields[segment] = {}
        elif stale_children := _find_stale_fields(
            declared_children.get(segment), live_child, child_fields, others or {}
        ):
            stale_fields[segment] = stale_children
    return stale_fields


def _merge_values(declared: Any, live: Any, fields: FieldSet | None) -> Any:
    declared_children = list_children(declared, fields, live)
    live_children = list_children(live, fields)
    if fields == {} or not live_children or type(declared) is not type(live):
        return declared
    live_by_segment = {child.segment: child.value for child in live_children}
    merged = {
        segment: _merge_values(value, live_by_segment.get(segment), (fields or {}).get(segment))
        for segment, _, value in declared_children
    }
    if isinstance(declared, dict):
        return live | {key: merged[segment] for segment, key, _ in declared_children}
    # The declared items keep their order, and the others keep their position among them.
    items, pending_segments = [], list(merged)
    for segment, _, value in live_children:
        if segment not in merged:
            items.append(value)
        while segment in pending_segments:
            items.append(merged[pending_segments.pop(0)])
    return items + [merged[segment] for segment in pending_segments]
