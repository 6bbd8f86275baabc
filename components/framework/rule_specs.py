"""The `ignoreDifferences` and `healthChecks` of a unit."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from components.spec import NonEmptyString, Spec, require_pattern
from tenantry.kube.model.health_check import compile_expression
from tenantry.kube.model.ignored_fields import IgnoredFields, parse_pointer
from tenantry.kube.model.object_rules import HealthCheck, ObjectSelector
from tenantry.kube.model.ownership import FIELD_MANAGER

IDENTITY_POINTER_PATTERN = re.compile(
    r"/(\*|apiVersion|kind|metadata(/(\*|name|namespace))?)|/\*/.*|/metadata/\*/.*"
)


def _validate_pointer(pointer: str) -> str:
    if not re.fullmatch(r"(/([^/~]|~[01])+)+", pointer):
        raise ValueError("is not a JSON pointer, such as /spec/replicas. Write a / in a key as ~1")
    if IDENTITY_POINTER_PATTERN.fullmatch(pointer):
        raise ValueError("covers the object's identity. Name a field under spec, or a label or an annotation")
    return pointer


def _validate_expression(expression: str) -> str:
    try:
        compile_expression(expression)
    except ValueError as error:
        location = re.search(r"<input>:(\d+):(\d+)", str(error))
        detail = f": the error is on line {location[1]}, at column {location[2]}" if location else ""
        raise ValueError(f"is not a CEL expression{detail}") from None
    return expression


Expression = Annotated[NonEmptyString, AfterValidator(_validate_expression)]
ApiGroup = Annotated[str, require_pattern(r"[a-z0-9.-]*", "an API group, such as apps, without a version")]
Kind = Annotated[str, require_pattern(r"[A-Z][A-Za-z0-9]*", "a kind, such as Deployment")]


class SelectorSpec(Spec):
    group: ApiGroup | None = None
    """The API group, which is empty for core kinds. By default, any."""
    kind: Kind | None = None
    """By default, any."""
    namespace: NonEmptyString | None = None
    """By default, any."""
    name: NonEmptyString | None = None
    """By default, any."""

    def build_selector(self) -> ObjectSelector:
        return ObjectSelector(self.group, self.kind, self.namespace, self.name)


class IgnoreSpec(SelectorSpec):
    json_pointers: list[Annotated[str, AfterValidator(_validate_pointer)]] = []
    """Fields, such as `/spec/replicas`. An index is that in your manifest, and `*` matches any segment."""
    managed_fields_managers: list[NonEmptyString] = []
    """Field managers. Each field that one of them has set is ignored."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if not self.json_pointers and not self.managed_fields_managers:
            raise ValueError("needs jsonPointers or managedFieldsManagers")
        if FIELD_MANAGER in self.managed_fields_managers:
            raise ValueError(f"cannot ignore the manager {FIELD_MANAGER}, which has every declared field")
        return self

    def build_rule(self) -> tuple[ObjectSelector, IgnoredFields]:
        pointers = tuple(map(parse_pointer, self.json_pointers))
        # The API server stores a Secret's stringData in its data.
        pointers += tuple(("data", *pointer[1:]) for pointer in pointers if pointer[0] == "stringData")
        return self.build_selector(), IgnoredFields(pointers, tuple(self.managed_fields_managers))


class HealthCheckSpec(SelectorSpec):
    kind: Kind
    """The kind of the objects."""
    current: Expression
    """True if the object is ready. Its top-level fields are the variables."""
    in_progress: Expression | None = None
    """True if it is not ready yet. This is evaluated first."""
    failed: Expression | None = None
    """True if it has failed, which ends the wait. This is evaluated before `current`."""

    def build_rule(self) -> tuple[ObjectSelector, HealthCheck]:
        return self.build_selector(), HealthCheck(self.current, self.in_progress or "", self.failed or "")
