"""Merges sections from several files, and keeps the location of each value."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from components.config.nodes import ConfigNode
from tenantry.helm.values import AnswerLayer, list_layer_leaves, parse_value_path
from tenantry.kube.model.json_values import KeyPath, walk_values
from tenantry.kube.model.objects import get_nested

ANSWER_SCOPE_KEYS = ("cluster", "clusters", "project")


@dataclass
class Sections:
    """Sections by name, with the node that declares each value in them."""

    values: dict[str, Any] = field(default_factory=dict)
    nodes: dict[KeyPath, ConfigNode] = field(default_factory=dict)

    def locate_path(self, path: KeyPath) -> str:
        """Return the file and line of the value at `path`, or else of its nearest parent, or ""."""
        for length in range(len(path), 0, -1):
            if node := self.nodes.get(path[:length]):
                parent = self.nodes.get(path[: length - 1])
                is_parents_entry = parent and parent.children.get(path[length - 1]) is node
                return (
                    parent.keys.get(path[length - 1], node) if parent and is_parents_entry else node
                ).location
        return ""

    def add_missing(self, other: "Sections") -> list[tuple[KeyPath, KeyPath]]:
        """Add the values of `other` that this lacks. Return both paths of each value that differs."""
        return list(self._merge_value(self.values, other.values, (), (), other))

    def _merge_value(
        self, value: Any, other_value: Any, path: KeyPath, other_path: KeyPath, other: "Sections"
    ) -> Iterator[tuple[KeyPath, KeyPath]]:
        if (key_pairs := _pair_children(value, other_value, path)) is None:
            if json.dumps(value, sort_keys=True) != json.dumps(other_value, sort_keys=True):
                yield path, other_path
            return
        for key, other_key in key_pairs:
            child, child_path = other_value[other_key], (*other_path, other_key)
            if key is not None:
                yield from self._merge_value(value[key], child, (*path, key), child_path, other)
                continue
            if isinstance(value, list):
                key = len(value)
                value.append(child)
            else:
                value[key := other_key] = child
            for suffix, _ in walk_values(child):
                self.nodes[(*path, key, *suffix)] = other.nodes[(*child_path, *suffix)]


def _pair_children(value: Any, other: Any, path: KeyPath) -> list[tuple[Any, Any]] | None:
    """Return each key of `other` after its match in `value`, or None if the values at `path` do not merge."""
    if isinstance(value, dict) and isinstance(other, dict):
        # Merging two selectors would select fewer clusters or Namespaces than either.
        is_selector = len(path) == 3 and (path[2] == "clusters" or str(path[2]).endswith("Selector"))
        return None if is_selector else [(key if key in value else None, key) for key in other]
    if (
        path[::2] == ("apps", "answers")
        and len(path) == 3
        and isinstance(value, list)
        and isinstance(other, list)
    ):
        index_by_scope = {_serialize_scope(answer): index for index, answer in enumerate(value)}
        return [
            (index_by_scope.pop(_serialize_scope(answer), None), index) for index, answer in enumerate(other)
        ]
    return None


def _serialize_scope(answer: Any) -> str:
    scope = [answer.get(key) for key in ANSWER_SCOPE_KEYS] if isinstance(answer, dict) else answer
    return json.dumps(scope, sort_keys=True)


def remove_overridden_answers(included: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Remove the answers of `included` that `overrides` sets, in any form: flat, nested or as a string."""
    apps = included.get("apps")
    for key in apps if isinstance(apps, dict) else ():
        answers, own_answers = (get_nested(item, "apps", key, "answers") for item in (included, overrides))
        for index, other_index in _pair_children(own_answers, answers, ("apps", key, "answers")) or ():
            if index is not None and isinstance(answers, list):
                with suppress(ValueError):  # validation reports a malformed key
                    own_paths = {
                        path
                        for values in _list_value_maps(own_answers[index])
                        for path in list_layer_leaves(AnswerLayer({}, values))
                    }
                    for values in _list_value_maps(answers[other_index]):
                        _remove_paths(values, own_paths, ())


def _list_value_maps(answer: Any) -> list[dict[str, Any]]:
    maps = (get_nested(answer, key) for key in ("values", "stringValues"))
    return [values for values in maps if isinstance(values, dict)]


def _remove_paths(values: dict[str, Any], paths: Collection[KeyPath], parent: KeyPath) -> None:
    """Remove `paths` from `values`, the map at `parent`. The keys of an answer's own map are flat."""
    for key, value in list(values.items()):
        path = (*parent, key) if parent else parse_value_path(key)
        was_nonempty_map = isinstance(value, dict) and bool(value)
        if was_nonempty_map:
            _remove_paths(value, paths, path)
        if path in paths or (was_nonempty_map and not value):
            del values[key]
