"""Filters an inventory's last-applied entries to those of the declared objects."""

from collections.abc import Iterable, Mapping
from typing import Any

from tenantry.kube.model.objects import Object, ObjectRef


def filter_declared_entries(
    entries: Mapping[str, Any], objects: Iterable[Object], workspace_objects: Mapping[str, list[Object]]
) -> dict[str, Any]:
    """Return the `entries` for `objects`, and for `workspace_objects`, keyed by kcp workspace path."""
    declared_keys = {ObjectRef.from_object(body).key for body in objects}
    for path, bodies in workspace_objects.items():
        for ref in map(ObjectRef.from_object, bodies):
            # Whether the kind is namespaced is unknown without the workspace's discovery.
            for namespace in ("", ref.namespace or "default"):
                declared_keys.add(f"{path}|{ref._replace(namespace=namespace).key}")
    return {key: entry for key, entry in entries.items() if key in declared_keys}
