"""Matches objects against a watch's namespace, name, label selector and field selector."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from tenantry.edge.errors import build_status_error
from tenantry.edge.request_target import RequestTarget
from tenantry.kube.model.objects import Object, get_labels, get_nested
from tenantry.kube.model.selectors import (
    SelectorTerm,
    build_name_selector,
    matches_terms,
    parse_label_selector,
)

FIELD_TERM_PATTERN = re.compile(r"([^=!,]+)(==|=|!=)((?:\\[\\,=]|[^\\,=])*)(?:,+|$)")
# The API server's selectable fields whose names differ from their JSON key paths.
KEY_PATHS_BY_FIELD: dict[str, list[tuple[str, ...]]] = {
    "source": [("source", "component"), ("reportingComponent",)],
    "status.successful": [("status", "succeeded")],
}
FIELD_DEFAULTS = {
    "spec.unschedulable": "false",
    "spec.hostNetwork": "false",
    "status.replicas": "0",
    "status.successful": "0",
}


@dataclass(frozen=True)
class WatchFilter:
    target: RequestTarget
    label_selector: str = ""
    field_selector: str = ""
    _label_terms: list[SelectorTerm] = field(default_factory=list, compare=False)
    # Each term is (path, is_equal, value).
    _field_terms: list[tuple[str, bool, str]] = field(default_factory=list, compare=False)

    @classmethod
    def from_selectors(
        cls, target: RequestTarget, label_selector: str = "", field_selector: str = ""
    ) -> Self:
        """Parse `label_selector` and `field_selector` for `target`. Raise a 400 `ApiError` if invalid."""
        trimmed_selector = field_selector.strip(",")
        try:
            label_terms = parse_label_selector(label_selector) if label_selector.strip() else []
        except ValueError as error:
            raise build_status_error(400, f"labelSelector {label_selector!r} {error}") from None
        if "".join(match[0] for match in FIELD_TERM_PATTERN.finditer(trimmed_selector)) != trimmed_selector:
            raise build_status_error(400, f"fieldSelector {field_selector!r} is not of the form a=b,c!=d")
        field_terms = [
            (path, operator != "!=", re.sub(r"\\(.)", r"\1", value))
            for path, operator, value in FIELD_TERM_PATTERN.findall(trimmed_selector)
        ]
        target_fields = (("metadata.namespace", target.namespace), ("metadata.name", target.name))
        target_terms = [(path, True, value) for path, value in target_fields if value]
        return cls(target, label_selector, trimmed_selector, label_terms, target_terms + field_terms)

    @property
    def query(self) -> dict[str, str]:
        name = self.target.name
        field_selector = ",".join(filter(None, (name and build_name_selector(name), self.field_selector)))
        return {
            key: value
            for key, value in (("labelSelector", self.label_selector), ("fieldSelector", field_selector))
            if value
        }

    @property
    def resource_attributes(self) -> Object:
        """The `resourceAttributes` of an access review that covers exactly the matching objects."""
        name = next(
            (value for path, is_equal, value in self._field_terms if is_equal and path == "metadata.name"), ""
        )
        selectors = {key: {"rawSelector": selector} for key, selector in self.query.items()}
        return {
            "group": self.target.group,
            "version": self.target.version,
            "resource": self.target.resource,
            "subresource": self.target.subresource,
            "namespace": self.target.namespace,
            "name": name,
            "verb": "watch",
            **selectors,
        }

    @cached_property
    def without_selectors(self) -> "WatchFilter":
        return WatchFilter.from_selectors(self.target._replace(name=self.resource_attributes["name"]))

    def matches_object(self, obj: Object | None) -> bool:
        """Return whether `obj` satisfies all field and label terms. None never matches."""
        if not obj or "metadata" not in obj:
            return False
        matches_fields = all(
            (_get_field_value(obj, path) == value) == is_equal for path, is_equal, value in self._field_terms
        )
        return matches_fields and matches_terms(get_labels(obj), self._label_terms)

    def __str__(self) -> str:
        return f"{self.label_selector};{self.field_selector}"


def _get_field_value(obj: Object, path: str) -> str:
    values = (get_nested(obj, *keys) for keys in KEY_PATHS_BY_FIELD.get(path) or [tuple(path.split("."))])
    value = next((value for value in values if value not in (None, "")), FIELD_DEFAULTS.get(path, ""))
    return str(value).lower() if isinstance(value, bool) else str(value)
