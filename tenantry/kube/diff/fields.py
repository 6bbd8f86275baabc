"""Computes the field-level diff between two versions of an object, with Secret data masked."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from tenantry.kube.manifests.normalize import SERVER_ANNOTATIONS, SERVER_METADATA
from tenantry.kube.model import ownership
from tenantry.kube.model.change import FieldChange
from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.objects import SECRET, Object, ObjectRef, get_annotations, get_labels

ABSENT_PLACEHOLDER, SECRET_PLACEHOLDER = "(none)", "(secret)"
ABSENT: Any = object()


class Difference(NamedTuple):
    path: str
    # Each segment is a map key, a list index, or `[name]` for an item of a list whose items all have names.
    key_path: KeyPath
    old: Any
    new: Any


def diff_objects(
    ref: ObjectRef, old: Object, new: Object, *, partial: bool = False
) -> tuple[FieldChange, ...]:
    """Return the fields that differ between the versions `old` and `new` of the object `ref`.

    With `partial`, `new` has only the declared fields, so a field that it lacks is not a change.
    """
    changes: list[FieldChange] = []
    for path, key_path, before, after in find_differences(old, new, partial=partial):
        if ref.group_kind == SECRET and key_path[0] == "data":
            changes.append(FieldChange(path, _mask_value(before), _mask_value(after), key_path))
        elif isinstance(before, str) and isinstance(after, str) and "\n" in before.strip():
            changes += _diff_lines(path, key_path, before, after)
        else:
            changes.append(FieldChange(path, _format_value(before), _format_value(after), key_path))
    return tuple(changes)


def find_differences(old: Object, new: Object, *, partial: bool = False) -> Iterator[Difference]:
    """Yield each field that differs between `old` and `new`, with ABSENT for the side that lacks it.

    With `partial`, skip the fields that `new` lacks.
    """
    return _diff_values(Difference("", (), _strip_ignored_fields(old), _strip_ignored_fields(new)), partial)


def key_paths_overlap(first: KeyPath, second: KeyPath) -> bool:
    """Return whether one of `first` and `second` is a prefix of the other.

    An index matches any item, as items can move.
    """
    return all(
        first_key == second_key or isinstance(first_key, int) or isinstance(second_key, int)
        for first_key, second_key in zip(first, second, strict=False)
    )


def _strip_ignored_fields(obj: Object) -> Object:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in SERVER_METADATA}
    metadata["labels"] = {k: v for k, v in get_labels(obj).items() if k != ownership.OWNER_LABEL}
    metadata["annotations"] = {
        k: v
        for k, v in get_annotations(obj).items()
        if k != ownership.DIGEST_ANNOTATION and k not in SERVER_ANNOTATIONS
    }
    return {**{k: v for k, v in obj.items() if k not in ("apiVersion", "status")}, "metadata": metadata}


def _diff_values(field: Difference, partial: bool) -> Iterator[Difference]:
    path, key_path, old, new = field
    if (partial and new in (ABSENT, None)) or _is_json_equal(old, new):
        return
    if path == "data" or (isinstance(old, dict) and isinstance(new, dict)):
        old, new = (value if isinstance(value, dict) else {} for value in (old, new))
        for key in {**old, **new}:
            segment = f".{key}" if re.fullmatch(r"[\w./-]+", key) else f"[{json.dumps(key)}]"
            child_path = f"{path}{segment}".removeprefix(".")
            values = old.get(key, ABSENT), new.get(key, ABSENT)
            yield from _diff_values(Difference(child_path, (*key_path, key), *values), partial)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _diff_lists(field, partial)
    else:
        yield field


def _is_json_equal(old: Any, new: Any) -> bool:
    # In Python True == 1, also in nested values, so compare the JSON too.
    return bool(old == new) and json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)


def _diff_lists(field: Difference, partial: bool) -> Iterator[Difference]:
    path, key_path, old, new = field
    old_by_name, new_by_name = _index_by_name(old), _index_by_name(new)
    if old_by_name is not None and new_by_name is not None:
        order = (
            [name for name in old_by_name if name in new_by_name],
            [name for name in new_by_name if name in old_by_name],
        )
        if order[0] != order[1]:
            yield Difference(f"{path} (order)", (*key_path, "(order)"), *order)
        for name in {**old_by_name, **new_by_name}:
            items = old_by_name.get(name, ABSENT), new_by_name.get(name, ABSENT)
            yield from _diff_values(Difference(f"{path}[{name}]", (*key_path, f"[{name}]"), *items), partial)
        return
    encoded_items = [[json.dumps(item, sort_keys=True) for item in items] for items in (old, new)]
    for opcode, start, end, new_start, new_end in SequenceMatcher(
        None, encoded_items[0], encoded_items[1]
    ).get_opcodes():
        for offset in range(0 if opcode == "equal" else max(end - start, new_end - new_start)):
            old_item = old[start + offset] if start + offset < end else ABSENT
            new_item = new[new_start + offset] if new_start + offset < new_end else ABSENT
            index = (start if new_item is ABSENT else new_start) + offset
            item = Difference(f"{path}[{index}]", (*key_path, index), old_item, new_item)
            yield from _diff_values(item, partial and new_item is not ABSENT)


def _index_by_name(items: list[Any]) -> dict[str, Any] | None:
    items_by_name = {
        item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)
    }
    return items_by_name if len(items_by_name) == len(items) else None


def _diff_lines(path: str, key_path: KeyPath, old: str, new: str) -> Iterator[FieldChange]:
    before, after = old.split("\n"), new.split("\n")
    for opcode, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if opcode != "equal":
            blocks = before[start:end], after[new_start:new_end]
            old_lines, new_lines = (_format_value("\n".join(lines) if lines else ABSENT) for lines in blocks)
            yield FieldChange(path, old_lines, new_lines, key_path, (old, new), line=start + 1)


def _mask_value(value: Any) -> str:
    return ABSENT_PLACEHOLDER if value is ABSENT else SECRET_PLACEHOLDER


def _format_value(value: Any) -> str:
    return ABSENT_PLACEHOLDER if value is ABSENT else json.dumps(value, ensure_ascii=False)
