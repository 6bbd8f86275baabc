"""Traverses nested JSON values. `walk_values` also descends into the fields of a msgspec struct."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

KeyPath = tuple[str | int, ...]


def walk_values(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield `value` and every value nested in it, each with its key path, prefixed by `path`."""
    yield path, value
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_values(child, (*path, key))


def list_strings(value: Any) -> list[str]:
    """Return every string in the maps and lists of `value`, except for keys."""
    return [item for _, item in walk_values(value) if isinstance(item, str)]


def map_scalars(value: Any, transform: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` with `transform` applied to every scalar, except for keys."""
    if isinstance(value, dict):
        return {key: map_scalars(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_scalars(item, transform) for item in value]
    return transform(value)


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Return a copy of `value` with `transform` applied to every string, except for keys."""
    return map_scalars(value, lambda scalar: transform(scalar) if isinstance(scalar, str) else scalar)


def strip_nulls(value: Any) -> Any:
    """Return `value` without the map entries that are null, at any depth."""
    if isinstance(value, dict):
        return {key: strip_nulls(item) for key, item in value.items() if item is not None}
    return [strip_nulls(item) for item in value] if isinstance(value, list) else value
