"""Resolves a config key path in the validated spec."""

from typing import Any, NamedTuple, get_args

from components.spec import Spec
from tenantry.kube.model.json_values import KeyPath


class ResolvedPath(NamedTuple):
    value: Any  # None if validation normalized the value to another form, as for a selector's labels
    is_untyped: bool  # inside a field that accepts any YAML, such as `objects`


def resolve_path(spec: Spec, path: KeyPath) -> ResolvedPath:
    """Return the value at `path` in `spec`, and whether it is inside an untyped field."""
    value: Any = spec
    is_untyped = False
    for key in path:
        if isinstance(value, Spec):
            fields = type(value).model_fields
            name = next((name for name, field in fields.items() if key in (name, field.alias)), None)
            is_untyped = name is not None and _contains_any(fields[name].annotation)
            value = getattr(value, name) if name else None
        elif isinstance(value, dict):
            value = value.get(key)
        else:
            value = value[key] if isinstance(value, list) and isinstance(key, int) else None
    return ResolvedPath(value, is_untyped)


def _contains_any(annotation: Any) -> bool:
    return annotation is Any or any(map(_contains_any, get_args(annotation)))


def is_flat_answer(path: KeyPath) -> bool:
    """Return whether `path` is a key directly under an answer's `values`, typed as by `helm --set`."""
    return len(path) == 6 and (path[0], path[2], path[4]) == ("apps", "answers", "values")
