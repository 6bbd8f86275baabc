"""Finds the undeclared fields that may be the reason for which the API server rejects a declared object.

Server-side apply keeps them. It therefore cannot set a Deployment's strategy to Recreate while the defaulted
`rollingUpdate` exists, restore an env `value` that someone replaced with `valueFrom`, or restore a port whose
number someone edited. Only the structure of the error is used, and a dry run confirms each candidate.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tenantry.kube.model.field_managers import is_own_entry, list_entries
from tenantry.kube.model.field_sets import FieldSet, index_children, list_children, unite_entries
from tenantry.kube.model.objects import Object

RESERVED_KEYS = ("metadata", "status")


def list_conflict_candidates(body: Object, live: Object, merged: Object, cause: Object) -> Iterator[FieldSet]:
    """Yield each field of `merged`, the merge of `body` into `live`, whose removal may resolve `cause`.

    That is one that `cause` names, if it is forbidden there or is not wholly another manager's. It is also
    one that occupies the position of a declared field that `live` lacks.
    """
    own_fields = unite_entries(filter(is_own_entry, list_entries(live)))
    other_fields = unite_entries(entry for entry in list_entries(live) if not is_own_entry(entry))
    root = _Position(body, live, merged, own_fields, other_fields)
    # The error of a custom resource's `oneOf` has no path.
    keys = re.findall(r"[^.\[\]]+", cause.get("field", ""))
    for key in (key for key in body if key not in RESERVED_KEYS):
        if not keys or keys[0] not in merged or keys[0] == key:
            remaining_keys = keys[1:] if keys[:1] == [key] else []
            candidates = _list_candidates(root.get_child(f"f:{key}"), remaining_keys, cause.get("reason", ""))
            yield from ({f"f:{key}": candidate} for candidate in candidates)


@dataclass(frozen=True)
class _Position:
    """The values and the field sets at one path."""

    declared: Any
    live: Any
    merged: Any
    own_fields: FieldSet
    other_fields: FieldSet

    def index_values(self, value: Any) -> dict[str, Any]:
        return index_children(value, self.own_fields | self.other_fields, self.live)

    def get_child(self, segment: str) -> "_Position":
        declared, live, merged = (
            self.index_values(value).get(segment) for value in (self.declared, self.live, self.merged)
        )
        return _Position(
            declared, live, merged, self.own_fields.get(segment, {}), self.other_fields.get(segment, {})
        )


def _list_candidates(position: _Position, keys: list[str], reason: str) -> Iterator[FieldSet]:
    """Yield the candidates on the path `keys` from `position`, deepest first, and all under its end."""
    declared = position.index_values(position.declared)
    children = list_children(position.merged, position.own_fields | position.other_fields)
    named_segment = next((child.segment for child in children if [str(child.key)] == keys[:1]), None)
    for segment in (segment for segment in declared if not keys or segment == named_segment):
        yield from (
            {segment: found} for found in _list_candidates(position.get_child(segment), keys[1:], reason)
        )
    is_displaced = bool(declared.keys() - position.index_values(position.live).keys())
    # Maps with the same keys, as requests and limits are, conflict by their values. The user resolves that.
    compared_value = (
        declared.get(named_segment or "") if reason == "FieldValueInvalid" and len(keys) == 1 else None
    )
    for segment, _, value in sorted(children, key=lambda child: child.segment != named_segment):
        is_foreign = segment in position.other_fields and segment not in position.own_fields
        is_forbidden = reason == "FieldValueForbidden" and len(keys) == 1
        is_compared = (
            isinstance(value, dict)
            and isinstance(compared_value, dict)
            and value.keys() & compared_value.keys()
        )
        if segment not in declared and (
            (segment == named_segment and (is_forbidden or not is_foreign))
            or (is_displaced and not is_compared)
        ):
            yield {segment: {}}
