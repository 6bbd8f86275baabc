"""The types and accessors for policy rules. Objects may be unvalidated, so any field can have any type."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tenantry.kube.model.objects import GroupKind, Object, ObjectRef, get_nested

API_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")
STRING_LIST_SCHEMA = {"type": "array", "items": {"type": "string", "minLength": 1}}


class Finding(NamedTuple):
    """One violation of a rule. It must not quote a field's value, which may be secret."""

    field: str
    problem: str
    remedy: str
    is_missing: bool = False  # the violation is an omission, which is not reported for a patch
    ref: ObjectRef | None = None  # the violating object, if it is not the one that was checked


@dataclass(frozen=True)
class Context:
    stack: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The known objects on the same cluster.
    objects_by_kind: Mapping[GroupKind, Mapping[ObjectRef, Object]] = field(default_factory=dict)
    is_complete: bool = True  # False if more objects can follow, as with pulumi-kubernetes resources

    def get_objects_of_kind(self, kind: GroupKind) -> Mapping[ObjectRef, Object]:
        """Return the known objects of `kind` on the same cluster, by reference."""
        return self.objects_by_kind.get(kind, {})

    @cached_property
    def namespaces_with_quota(self) -> set[str]:
        return {ref.namespace for ref in self.get_objects_of_kind(("", "ResourceQuota"))}


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    level: Literal["mandatory", "advisory"]
    check: Callable[[Object, Context], Iterable[Finding]]
    kinds: Collection[GroupKind] | Callable[[GroupKind], bool]
    settings: Mapping[str, Object] = field(default_factory=dict)  # JSON Schemas with defaults, by setting

    def __post_init__(self) -> None:
        """Reject `kinds` that could never match, as the rule would then pass every object."""
        if not callable(self.kinds) and not (self.kinds and all(map(_is_group_kind, self.kinds))):
            raise ValueError(
                f"rule {self.name}: kinds is {self.kinds!r}. It must be a set of (API group, kind) tuples "
                'without versions, such as {("", "Namespace"), ("apps", "Deployment")}.'
            )

    def applies_to_kind(self, kind: GroupKind) -> bool:
        """Return whether this rule checks objects of `kind`."""
        return self.kinds(kind) if callable(self.kinds) else kind in self.kinds


def _is_group_kind(value: object) -> bool:
    match value:
        case tuple((str(group), str(kind))):
            return kind[:1].isupper() and "/" not in group and not API_VERSION.fullmatch(group)
    return False


def get_list(value: Any, *path: str) -> list[Any]:
    """Return the list at `path` in `value`, or an empty list if that field is missing or not a list."""
    field_value = get_nested(value, *path)
    return field_value if isinstance(field_value, list) else []


def iterate_entries(value: Any, parent_path: str, *path: str) -> Iterator[tuple[str, Object]]:
    """Yield `(field_path, entry)` for each map in the list at `path`. `value` is at `parent_path`."""
    for index, entry in enumerate(get_list(value, *path)):
        if isinstance(entry, dict):
            yield f"{'.'.join(filter(None, (parent_path, *path)))}[{index}]", entry
