"""Reads another tool's spec, and tracks the fields that were not read, so that none is lost silently."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tenantry.errors import TenantryError
from tenantry.kube.model.objects import Object

T = TypeVar("T")
SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
TYPE_NAMES = {str: "a string", bool: "true or false", list: "a list", dict: "a map", int: "an integer"}


@dataclass
class SpecReader:
    """A map at `path`. A getter raises TenantryError if a value has another type than its default."""

    content: Object
    path: str = ""
    _children: dict[str, list["SpecReader"]] = field(default_factory=dict)  # of each key that was read

    def get(self, key: str, default: T) -> T:
        self._children.setdefault(key, [])
        if (value := self.content.get(key)) is None:
            return default
        if isinstance(default, str) and type(value) in (int, float):
            value = str(value)
        if not isinstance(value, type(default)):
            raise TenantryError(f"{self._join_path(key)} must be {TYPE_NAMES[type(default)]}")
        return value

    def get_value(self, key: str) -> Any:
        self.skip_keys(key)
        return self.content.get(key)

    def skip_keys(self, *keys: str) -> None:
        """Count `keys` as read, as they need no translation."""
        self._children |= {key: [] for key in keys}

    def get_map(self, key: str) -> Object:
        return self.get(key, dict[str, Any]())

    def get_list(self, key: str) -> list[Any]:
        return self.get(key, list[Any]())

    def get_strings(self, key: str) -> list[str]:
        return list(map(str, self.get_list(key)))

    def get_child(self, key: str) -> "SpecReader":
        """Return the reader of the map `key`, which is empty if that is missing."""
        if not self._children.get(key):
            self._children[key] = [SpecReader(self.get_map(key), self._join_path(key))]
        return self._children[key][0]

    def get_children(self, key: str) -> list["SpecReader"]:
        """Return a reader for each map in the list `key`."""
        if not self._children.get(key):
            if not all(isinstance(item, dict) for item in self.get_list(key)):
                raise TenantryError(f"{self._join_path(key)} must be a list of maps")
            self._children[key] = [
                SpecReader(item, f"{self._join_path(key)}[]") for item in self.get_list(key)
            ]
        return self._children[key]

    def get_seconds(self, key: str) -> float:
        """Return the Go duration `key` in seconds, or 0 if it is missing."""
        if not re.fullmatch(r"(\d+(\.\d+)?(ms|s|m|h))*|0", duration := self.get(key, "")):
            raise TenantryError(f"{self._join_path(key)} must be a duration, such as 5m")
        parts = re.findall(r"([\d.]+)(ms|s|m|h)", duration)
        seconds = sum(float(number) * SECONDS_BY_UNIT[unit] for number, unit in parts)
        return int(seconds) if float(seconds).is_integer() else seconds

    def reject_keys(self, *keys: str) -> None:
        """Raise TenantryError if one of `keys`, which cannot be translated and affect the objects, is set."""
        self.skip_keys(*keys)
        if paths := [self._join_path(key) for key in keys if self.content.get(key)]:
            raise TenantryError(f"{' and '.join(paths)} cannot be translated")

    def list_unread_paths(self) -> Iterator[str]:
        """Yield the path of each field that has a value, and that no getter has returned."""
        for key, value in self.content.items():
            if key not in self._children and value not in (None, "", [], {}):
                yield self._join_path(key)
            for child in self._children.get(key, ()):
                yield from child.list_unread_paths()

    def _join_path(self, key: str) -> str:
        return f"{self.path}.{key}".removeprefix(".")
