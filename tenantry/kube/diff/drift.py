"""Detects, without a request, that reapplying an object would change nothing.

An object is in sync if its digest matches the declared body, managedFields still attributes each declared
field to Tenantry (a manager that changes a field becomes its owner), and the values are equivalent. A
negative result only means that a dry run is required.
"""

from typing import Any

from tenantry.kube.model import ownership
from tenantry.kube.model.field_sets import parse_list_key
from tenantry.kube.model.objects import Object
from tenantry.kube.model.quantity import is_equal_quantity

EMPTY_VALUES: tuple[Any, ...] = (None, {}, [])


def is_in_sync(body: Object, live: Object) -> bool:
    """Return whether applying `body` would leave `live` unchanged.

    The caller has checked that the digests match.
    """
    owned_fields = ownership.get_applied_fields(live)
    if owned_fields is None:
        return False
    declared = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
    declared["metadata"] = {k: v for k, v in body["metadata"].items() if k not in ("name", "namespace")}
    return _is_value_in_sync(declared, live, owned_fields)


def _is_value_in_sync(desired: Any, actual: Any, owned_fields: Object | None) -> bool:
    if desired is None:
        return owned_fields is None or actual is None
    if not owned_fields:  # a leaf, which may be an atomic list or map
        if owned_fields is None:
            # An empty map can be significant, as in `emptyDir: {}` or a selector that matches everything.
            return actual == {} if desired == {} else desired in EMPTY_VALUES and actual in EMPTY_VALUES
        return desired == actual or _is_equivalent(desired, actual)
    if isinstance(desired, dict):
        actual = actual if isinstance(actual, dict) else {}
        for key, value in desired.items():
            if not _is_value_in_sync(value, actual.get(key), owned_fields.get(f"f:{key}")):
                return False
        return True
    return (
        isinstance(desired, list)
        and isinstance(actual, list)
        and _is_list_in_sync(desired, actual, owned_fields)
    )


def _is_list_in_sync(desired: list[Any], actual: list[Any], owned_fields: Object) -> bool:
    """Compare a list that is merged by item.

    Other managers may add items, but owned items must stay in order.
    """
    entries = [entry for entry in owned_fields if entry != "."]
    if len(entries) != len(desired):
        return False
    if entries and entries[0].startswith("v:"):
        return [item for item in actual if item in desired] == desired
    if not all(isinstance(item, dict) for item in (*desired, *actual)):
        return False
    keys = [(parse_list_key(entry), owned_fields[entry]) for entry in entries]
    matched = [(item, fields) for item in actual for key, fields in keys if key.items() <= item.items()]
    return len(matched) == len(desired) and all(
        _is_value_in_sync(desired_item, item, fields)
        for desired_item, (item, fields) in zip(desired, matched, strict=True)
    )


def _is_equivalent(desired: Any, actual: Any) -> bool:
    """Compare the values, ignoring defaults, omitted zero values and the normalization of quantities."""
    if desired == actual or desired is None:
        return True
    if isinstance(desired, dict):
        actual = {} if actual is None else actual
        return isinstance(actual, dict) and all(
            _is_equivalent(value, actual.get(key)) for key, value in desired.items()
        )
    if actual is None:
        return not desired
    if isinstance(desired, list):
        return (
            isinstance(actual, list)
            and len(desired) == len(actual)
            and all(map(_is_equivalent, desired, actual))
        )
    return isinstance(actual, str) and is_equal_quantity(str(desired), actual)
