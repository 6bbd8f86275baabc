"""Predicts a cluster's Namespaces after this run's other components have been applied."""

from collections.abc import Iterable

from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import DeclaredObject
from tenantry.kube.model.objects import NAMESPACE, Object, ObjectRef, get_nested, is_terminating


def predict_namespaces(live: Iterable[Object], declared: Iterable[DeclaredObject]) -> dict[str, Object]:
    """Return the Namespaces in `live` and `declared`, merged, by name, with only labels and annotations."""
    live_by_name = {
        namespace["metadata"]["name"]: namespace for namespace in live if not is_terminating(namespace)
    }
    declared_by_name = {
        item.body["metadata"]["name"]: item.body
        for item in declared
        if ObjectRef.from_object(item.body).group_kind == NAMESPACE
    }
    return {
        name: _predict_namespace(name, live_by_name.get(name), declared_by_name.get(name))
        for name in sorted({*live_by_name, *declared_by_name})
    }


def _predict_namespace(name: str, live: Object | None, declared: Object | None) -> Object:
    managed_fields = (
        get_nested(ownership.get_applied_fields(live), "f:metadata") if live and declared else None
    )
    metadata: Object = {"name": name}
    for field_name in ("labels", "annotations"):
        unmanaged_entries = {
            key: value
            for key, value in (get_nested(live, "metadata", field_name) or {}).items()
            if get_nested(managed_fields, f"f:{field_name}", f"f:{key}") is None
        }
        metadata[field_name] = unmanaged_entries | (get_nested(declared, "metadata", field_name) or {})
    metadata["labels"]["kubernetes.io/metadata.name"] = name
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
