"""Sets of fields in the format of managedFields, and their correspondence with the values of an object.

A field set is a trie. A segment is `f:<map key>`, `k:<key fields of a list item>` or `v:<list item>`, and `.`
stands for the parent itself. A leaf is a scalar, or an atomic list or map.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from tenantry.kube.model.objects import Object, get_nested

FieldSet = dict[str, Any]
SELF_SEGMENT = "."
DEFAULT_KEY_VALUES = {"protocol": "TCP"}  # the only key field of a built-in list that has a default


class Child(NamedTuple):
    segment: str
    key: str | int  # its map key or list index
    value: Any


def unite_fields(field_sets: Iterable[FieldSet]) -> FieldSet:
    """Return the union of `field_sets`, with the JSON in its segments in canonical form."""
    children_by_segment: dict[str, list[FieldSet]] = {}
    for field_set in field_sets:
        for segment, children in field_set.items():
            children_by_segment.setdefault(_canonicalize_segment(segment), []).append(children)
    return {segment: unite_fields(children) for segment, children in children_by_segment.items()}


def unite_entries(entries: Iterable[Object]) -> FieldSet:
    """Return the union of the fields of the managedFields `entries`."""
    return unite_fields(entry.get("fieldsV1") or {} for entry in entries)


def subtract_fields(fields: FieldSet, excluded_fields: FieldSet) -> FieldSet:
    """Return `fields` without `excluded_fields`."""
    difference = {}
    for segment, children in fields.items():
        if segment not in excluded_fields:
            difference[segment] = children
        elif (remaining := subtract_fields(children, excluded_fields[segment])).keys() - {SELF_SEGMENT}:
            difference[segment] = remaining
    return difference


def list_children(value: Any, fields: FieldSet | None, live: Any = None) -> list[Child]:
    """Return the entries of a map `value`, or the items of a list `value` that `fields` shows to have keys.

    If a list item omits a key field, that is taken from its counterpart in the list `live`.
    """
    if isinstance(value, dict):
        return [Child(f"f:{key}", key, child) for key, child in value.items()]
    sample = next((segment for segment in fields or () if segment.startswith(("k:", "v:"))), "")
    if not sample or not isinstance(value, list):
        return []
    if sample.startswith("v:"):
        return [Child(f"v:{_format_json(item)}", index, item) for index, item in enumerate(value)]
    names = list(parse_list_key(sample))
    return [
        Child(f"k:{_format_json(_read_item_key(item, names, live))}", index, item)
        for index, item in enumerate(value)
    ]


def index_children(value: Any, fields: FieldSet | None, live: Any = None) -> dict[str, Any]:
    """Return the values of `list_children` for `value`, `fields` and `live`, by segment."""
    return {child.segment: child.value for child in list_children(value, fields, live)}


def remove_fields(value: Any, fields: FieldSet) -> Any:
    """Return a copy of `value` without the leaves of `fields`."""
    if not (children := list_children(value, fields)):
        return value
    remaining = {
        key: remove_fields(child, fields[segment]) if segment in fields else child
        for segment, key, child in children
        if fields.get(segment) != {}
    }
    return remaining if isinstance(value, dict) else list(remaining.values())


@lru_cache(maxsize=4096)
def parse_list_key(segment: str) -> Object:
    """Return the key fields in the `k:` `segment`. The caller must not modify the result."""
    key: Object = orjson.loads(segment[2:])
    return key


def _read_item_key(item: Any, names: list[str], live: Any) -> Object:
    values = {
        name: get_nested(item, name) or DEFAULT_KEY_VALUES.get(name, get_nested(item, name)) for name in names
    }
    key = {name: value for name, value in values.items() if value is not None}
    for live_item in live if len(key) < len(names) and isinstance(live, list) else ():
        if isinstance(live_item, dict) and key.items() <= live_item.items():
            return _read_item_key(live_item, names, None)
    return key


def _canonicalize_segment(segment: str) -> str:
    is_json = segment.startswith(("k:", "v:"))
    return segment[:2] + _format_json(orjson.loads(segment[2:])) if is_json else segment


def _format_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
