"""Fields that others manage: they are sent on create, and keep their live values in an update."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct, field

from tenantry.kube.model import ownership
from tenantry.kube.model.field_managers import list_entries
from tenantry.kube.model.field_sets import (
    FieldSet,
    list_children,
    parse_list_key,
    unite_entries,
    unite_fields,
)
from tenantry.kube.model.objects import CRD, PVC, Object
from tenantry.kube.model.quantity import parse_quantity_value

Pointer = tuple[
    str, ...
]  # the unescaped segments of a JSON pointer. A list index is that in the declared list
WILDCARD = "*"
ABSENT: Any = object()
EMPTY_CA_BUNDLES = ("", "Cg==")  # kubebuilder's placeholder is an encoded newline
WEBHOOK_CA_POINTER = ("webhooks", WILDCARD, "clientConfig", "caBundle")
CA_POINTER_BY_KIND = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): WEBHOOK_CA_POINTER,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): WEBHOOK_CA_POINTER,
    ("apiregistration.k8s.io", "APIService"): ("spec", "caBundle"),
    CRD: ("spec", "conversion", "webhook", "clientConfig", "caBundle"),
}
CLAIM_SIZE_POINTER = ("spec", "resources", "requests", "storage")


class IgnoredFields(Struct, frozen=True, forbid_unknown_fields=True):
    """This is a stored format."""

    pointers: tuple[Pointer, ...] = field(name="pointers", default=())
    managers: tuple[str, ...] = field(name="managers", default=())

    def __bool__(self) -> bool:
        return bool(self.pointers or self.managers)

    def __or__(self, other: "IgnoredFields") -> "IgnoredFields":
        return IgnoredFields(self.pointers + other.pointers, self.managers + other.managers)


class DeclaredLeaf(NamedTuple):
    pointer: Pointer
    declared: Any
    live: Any  # or ABSENT
    is_owned: bool  # by Tenantry


def parse_pointer(pointer: str) -> Pointer:
    """Return the segments of the RFC 6901 `pointer`. All children of a value are that value."""
    pointer = re.sub(r"(/\*)+$", "", pointer)
    return tuple(segment.replace("~1", "/").replace("~0", "~") for segment in pointer.split("/")[1:])


def preserve_live_values(
    body: Object, live: Object, ignored: IgnoredFields, *, omit_unowned: bool = True
) -> Object:
    """Return `body` such that applying it does not change the `ignored` fields of `live`.

    They get their live values. With `omit_unowned`, those that Tenantry does not own are omitted,
    as owning them too would make their manager's next apply conflict.
    """
    if not ignored:
        return body
    managed_fields = unite_entries(
        entry for entry in list_entries(live) if entry.get("manager") in ignored.managers
    )
    fields = unite_entries(list_entries(live))
    own_fields = unite_fields([ownership.get_applied_fields(live) or {}]) if omit_unowned else fields
    preserved = _preserve_values(body, live, ignored.pointers, _Ownership(fields, own_fields, managed_fields))
    metadata = dict(preserved["metadata"])
    for section in ("labels", "annotations"):
        entries = body["metadata"].get(section) or {}
        if own_entries := {key: value for key, value in entries.items() if key.startswith("tenantry/")}:
            metadata[section] = metadata.get(section, {}) | own_entries
    return {**preserved, "metadata": metadata}


def find_default_ignored_fields(kind: tuple[str, str], body: Object, live: Object) -> IgnoredFields:
    """Return the fields of `body` that need no rule: an empty CA bundle, or the size of an expanded claim.

    One that Tenantry has set to another value is not ignored, as the user has then changed the declaration.
    """
    pointers = []
    pattern = CLAIM_SIZE_POINTER if kind == PVC else CA_POINTER_BY_KIND.get(kind)
    for leaf in list_declared_leaves(body, live, pattern) if pattern else ():
        is_candidate = (
            _is_less(leaf.declared, leaf.live) if kind == PVC else leaf.declared in EMPTY_CA_BUNDLES
        )
        if is_candidate and not (leaf.is_owned and leaf.live not in (ABSENT, leaf.declared)):
            pointers.append(leaf.pointer)
    return IgnoredFields(tuple(pointers))


def list_declared_leaves(body: Object, live: Object, prefix: Pointer = ()) -> Iterator[DeclaredLeaf]:
    """Yield each scalar of `body` under `prefix`, with its counterpart in `live`."""

    def walk_value(
        declared: Any, live_value: Any, pointer: Pointer, owners: _Ownership
    ) -> Iterator[DeclaredLeaf]:
        if not isinstance(declared, dict | list):
            yield DeclaredLeaf(pointer, declared, live_value, owners.own_fields is not None)
            return
        for key, segment, declared_child, live_child in _pair_children(declared, live_value, owners.fields):
            is_under_prefix = prefix[len(pointer) : len(pointer) + 1] in ((), (WILDCARD,), (key,))
            if is_under_prefix and declared_child is not ABSENT and declared_child is not None:
                yield from walk_value(declared_child, live_child, (*pointer, key), owners.get_child(segment))

    own_fields = unite_fields([ownership.get_applied_fields(live) or {}])
    return walk_value(
        body, live, (), _Ownership(unite_entries(list_entries(live)) or None, own_fields or None, None)
    )


class _Ownership(NamedTuple):
    """The field sets at one position of an object. Each is None if it has nothing there."""

    fields: FieldSet | None  # of all managers
    own_fields: FieldSet | None
    ignored_fields: FieldSet | None  # of the ignored managers

    def get_child(self, segment: str) -> "_Ownership":
        """Return the sets for the child `segment`. The parts of an atomic value have its ownership."""
        if self.fields == {}:
            return self
        return _Ownership(*(None if field_set is None else field_set.get(segment) for field_set in self))


def _pair_children(declared: Any, live: Any, fields: FieldSet | None) -> Iterator[tuple[str, str, Any, Any]]:
    """Yield the pointer segment, field set segment, declared value and live value of each child of either.

    List items are paired by their keys and, if that finds no counterpart, by their index.
    """
    if isinstance(declared, dict):
        live = live if isinstance(live, dict) else {}
        for key in declared | live:
            yield key, f"f:{key}", declared.get(key, ABSENT), live.get(key, ABSENT)
        return
    live = live if isinstance(live, list) else []
    declared_children, live_children = list_children(declared, fields, live), list_children(live, fields)
    if not live_children:
        for index in range(max(len(declared), len(live))):
            item, live_item = (items[index] if index < len(items) else ABSENT for items in (declared, live))
            yield str(index), "", item, live_item
        return
    live_by_segment = {child.segment: child for child in live_children}
    declared_segments = {child.segment for child in declared_children}
    for index, (segment, _, item) in enumerate(declared_children):
        counterpart = live_by_segment.get(segment)
        if (
            not counterpart
            and len(live) == len(declared)
            and live_children[index].segment not in declared_segments
        ):
            counterpart = live_children[index]
        yield (
            str(index),
            (counterpart.segment if counterpart else segment),
            item,
            (counterpart.value if counterpart else ABSENT),
        )


def _preserve_values(
    declared: Any, live: Any, pointers: Sequence[Pointer], owners: _Ownership, key_names: Sequence[str] = ()
) -> Any:
    """Return `declared` with the ignored parts of `live`. A list item has the key fields `key_names`."""
    children = {}
    for key, segment, child, live_child in _pair_children(declared, live, owners.fields):
        child_pointers = [pointer[1:] for pointer in pointers if pointer[0] in (WILDCARD, key)]
        child_owners = owners.get_child(segment)
        is_managed = child is not ABSENT and child_owners.ignored_fields == child_owners.fields == {}
        if () in child_pointers or is_managed:
            is_addressable = (
                isinstance(declared, dict) and child_owners.fields is not None and key not in key_names
            )
            child = (
                ABSENT if is_addressable and child_owners.own_fields is None and owners.fields else live_child
            )
        elif (child_pointers or child_owners.ignored_fields) and isinstance(live_child, dict | list):
            child_key_names = list(parse_list_key(segment)) if segment.startswith("k:") else ()
            if type(child) is type(live_child):
                child = _preserve_values(child, live_child, child_pointers, child_owners, child_key_names)
            elif (
                child is ABSENT
                and child_pointers
                and isinstance(declared, dict)
                and isinstance(live_child, dict)
            ):
                child = _preserve_values({}, live_child, child_pointers, child_owners) or ABSENT
        if child is not ABSENT:
            children[key] = child
    return children if isinstance(declared, dict) else list(children.values())


def _is_less(first: Any, second: Any) -> bool:
    with suppress(ValueError, ArithmeticError):
        return parse_quantity_value(str(first)) < parse_quantity_value(str(second))
    return False
