"""Expands `${cluster.…}` in parsed strings, so that a value cannot change a document's structure."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from tenantry.errors import TenantryError
from tenantry.kube.model.objects import Object

KEY_PATTERN = r"[\w./-]+"
REFERENCE_PREFIX = "${cluster."
REFERENCE_PATTERN = re.compile(
    rf"\$(?P<escape>\$?)\{{(?P<name>cluster\.(name|(labels|vars)\.{KEY_PATTERN}))\}}"
)

# The location of a value for messages, or a function that finds it from the name of a variable in the value.
Origin = str | Callable[[str], str]


@dataclass(frozen=True)
class ClusterVariables:
    cluster: str
    labels: Mapping[str, str] = field(default_factory=dict)
    vars: Mapping[str, str] = field(default_factory=dict, repr=False)
    secret_values: Collection[str] = field(default=(), repr=False)  # among those of `vars`
    only_names: Collection[str] | None = None  # if set, references to other variables stay as they are

    @cached_property
    def value_by_name(self) -> dict[str, str]:
        return {
            "cluster.name": self.cluster,
            **{f"cluster.labels.{key}": value for key, value in self.labels.items()},
            **{f"cluster.vars.{key}": value for key, value in self.vars.items()},
        }

    def expand_value(self, value: Any, origin: Origin) -> Any:
        """Return the JSON `value` with the variables in its strings and keys expanded.

        Raise TenantryError, naming `origin`, if a variable is undefined or two keys become equal.
        """
        return self._expand_node(value, origin) if REFERENCE_PREFIX in _serialize_value(value) else value

    def expand_object(self, body: Object, origin: Origin) -> Any:
        """Like `expand_value`, but also inside the base64 of a Secret `body`, as generators emit that."""
        expanded = self.expand_value(body, origin)
        if (
            not isinstance(body, dict)
            or body.get("kind") != "Secret"
            or not isinstance(body.get("data"), dict)
        ):
            return expanded
        pairs = zip(expanded["data"].items(), body["data"].values(), strict=True)
        data = {key: self._expand_base64(new, origin) if new == old else new for (key, new), old in pairs}
        return expanded | {"data": data}

    def _expand_base64(self, encoded: Any, origin: Origin) -> Any:
        with suppress(TypeError, ValueError):  # binary data, or a value that validation rejects
            if REFERENCE_PREFIX in (text := b64decode(encoded).decode()):
                return b64encode(self._expand_node(text, origin).encode()).decode()
        return encoded

    def _expand_node(self, node: Any, origin: Origin) -> Any:
        if isinstance(node, str):
            return REFERENCE_PATTERN.sub(lambda match: self._resolve_reference(match, origin), node)
        if isinstance(node, list | tuple):
            return [self._expand_node(item, origin) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {self._expand_node(key, origin): self._expand_node(node[key], origin) for key in node}
        if len(expanded) < len(node):
            name = min(find_variable_names(list(node)))
            raise TenantryError(
                f"{_resolve_origin(origin, name)}: two keys of a map are equal on cluster {self.cluster}, "
                f"once ${{{name}}} is expanded. Rename one."
            )
        return expanded

    def _resolve_reference(self, match: re.Match[str], origin: Origin) -> str:
        name = match["name"]
        if self.only_names is not None and name not in self.only_names:
            return match[0]
        if match["escape"]:
            return match[0][1:]
        if name not in self.value_by_name:
            raise TenantryError(
                f"{_resolve_origin(origin, name)}: ${{{name}}} is not defined for cluster {self.cluster}. "
                f"Set tenantry:clusters.{self.cluster}{name.removeprefix('cluster')}, or write $${{{name}}} "
                "for that literal text."
            )
        return self.value_by_name[name]


def find_variable_names(value: Any) -> set[str]:
    """Return the names of the variables that the JSON `value` refers to, also in escaped references."""
    return {match["name"] for match in REFERENCE_PATTERN.finditer(_serialize_value(value))}


def _serialize_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()


def _resolve_origin(origin: Origin, name: str) -> str:
    return origin if isinstance(origin, str) else origin(name)
