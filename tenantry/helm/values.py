"""Merges answers. Flat keys, typed as by `helm --set`, override values files, scope by scope."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tenantry.kube.model.json_values import KeyPath
from tenantry.kube.model.selectors import SelectorTerm

PATH_SEGMENT_PATTERN = re.compile(
    r"((?:\\.|[^.\[\\])+)((?:\[\d{1,4}\])*)(?:\.(?!\Z)|\Z)", re.DOTALL | re.ASCII
)
CLUSTER_NAME_KEY = "(name)"
LITERALS = {"true": True, "false": False, "null": None}


class AnswerLayer(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The answers of one scope. This is a stored format, as revisions contain it."""

    files: dict[str, Any] = msgspec.field(name="files")  # all its values files, merged
    values: dict[str, Any] = msgspec.field(name="values")  # by flat key, typed
    # Replaces `files` if their paths have variables.
    files_by_cluster: dict[str, dict[str, Any]] | None = msgspec.field(name="clusterFiles", default=None)
    # Set for an answer with `clusters`. The key CLUSTER_NAME_KEY stands for a cluster's name.
    selector_terms: list[SelectorTerm] | None = msgspec.field(name="clusters", default=None)

    __repr__ = object.__repr__  # the fields contain secrets


@dataclass(frozen=True)
class Values:
    tree: dict[str, Any]
    # Helm parses a number in a values file as a float, which prints as 1e+06, so integers also use --set.
    integer_assignments: list[str]


def parse_set_value(raw_value: str) -> Any:
    """Return `raw_value` as the list, integer, boolean, null or string that `helm --set` parses it to."""
    if list_match := re.fullmatch(r'\{([^{}"]+)\}', raw_value):  # excludes JSON and templates
        return [parse_set_value(item) for item in list_match[1].split(",")]
    if (
        re.fullmatch(r"0|[1-9]\d{0,18}|[-+]\d{1,19}", raw_value, re.ASCII)
        and -(2**63) <= int(raw_value) < 2**63
    ):
        return int(raw_value)
    return LITERALS.get(raw_value.lower(), raw_value)


def parse_value_path(key: str) -> KeyPath:
    """Return the key path of `key`, in `helm --set` syntax. Raise `ValueError` if it is malformed."""
    path: list[str | int] = []
    end = 0
    while end < len(key) or not path:
        if not (match := PATH_SEGMENT_PATTERN.match(key, end)):
            raise ValueError(rf"has the key {key!r}, which is not a path such as image.tag, hosts[0] or a\.b")
        path += [re.sub(r"\\(.)", r"\1", match[1]), *map(int, re.findall(r"\d+", match[2]))]
        end = match.end()
    return tuple(path)


def format_value_path(path: KeyPath) -> str:
    """Return `path` as a key in `helm --set` syntax."""
    segments = (f"[{s}]" if isinstance(s, int) else "." + re.sub(r"[.,=\[\\]", r"\\\g<0>", s) for s in path)
    return "".join(segments)[1:]


def walk_leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each leaf of `value` with its key path, prefixed by `path`. Lists and empty maps are leaves."""
    if isinstance(value, dict) and (value or not path):
        for key, child in value.items():
            yield from walk_leaves(child, (*path, key))
    else:
        yield path, value


def list_layer_leaves(layer: AnswerLayer) -> dict[KeyPath, Any]:
    """Return the leaves that `layer` sets, by key path."""
    flat_leaves = (
        leaf for key, value in layer.values.items() for leaf in walk_leaves(value, parse_value_path(key))
    )
    return dict([*walk_leaves(layer.files), *flat_leaves])


def merge_values(base: Any, override: Any) -> Any:
    """Return `override` merged into `base`. Maps merge recursively, and any other value replaces."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merge_values(base.get(key), value) for key, value in override.items()}
    return copy.deepcopy(override)


def merge_layers(layers: Iterable[AnswerLayer], expand: Callable[[Any], Any] = lambda tree: tree) -> Values:
    """Return `expand` of the merged values of `layers`, which are in order of increasing precedence."""
    tree: dict[str, Any] = {}
    for layer in layers:
        tree = merge_values(tree, layer.files)
        for path, value in sorted(
            ((parse_value_path(key), value) for key, value in layer.values.items()),
            key=lambda item: len(item[0]),
        ):
            tree = set_at_path(tree, path, _tag_integers(value))
    tree = expand(tree)
    return Values(tree, sorted(_list_integer_assignments(tree, ())))


class _SetInteger(int):
    """An integer from a flat key, which is passed to Helm with --set."""


def _tag_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tag_integers(child) if key else child for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_tag_integers, value))
    return _SetInteger(value) if type(value) is int else value


def set_at_path(node: Any, path: KeyPath, value: Any) -> Any:
    """Return a copy of `node` with `value` merged in at `path`."""
    if not path:
        return merge_values(node, value)
    if isinstance(segment := path[0], str):
        node = node if isinstance(node, dict) else {}
        return node | {segment: set_at_path(node.get(segment), path[1:], value)}
    items = list(node) if isinstance(node, list) else []
    items += [None] * (segment + 1 - len(items))
    items[segment] = set_at_path(items[segment], path[1:], value)
    return items


def _list_integer_assignments(node: Any, path: KeyPath) -> Iterator[str]:
    if isinstance(node, _SetInteger):
        yield f"{format_value_path(path)}={node}"
    for segment, child in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        yield from _list_integer_assignments(child, (*path, segment))
