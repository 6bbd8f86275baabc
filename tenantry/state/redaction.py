"""Registers the secrets in a resource's encoded properties with a `Redactor`."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from tenantry.kube.diff.redaction import Redactor, SensitiveFields
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.state.encoding import decode_value
from tenantry.state.records import NodeRecord
from tenantry.state.schema import RolloutsProperties


def register_properties(redactor: Redactor, properties: Mapping[str, Any]) -> None:
    """Add the secrets and objects in `properties` to `redactor`, which decodes them on first use."""
    for key, value in properties.items():
        if isinstance(value, Mapping):
            register_properties(redactor, value)
        elif key in PROPERTY_READERS and isinstance(value, str) and value:
            redactor.add_deferred(value, partial(_read_property, redactor, key, value))


def register_node(redactor: Redactor, node: NodeRecord) -> None:
    """Add the objects of `node` to `redactor`, which decodes them on first use."""
    register_properties(
        redactor, {"objects": node.objects, "about": node.policy_inputs, "inside": node.workspace_objects}
    )


def register_unanalyzed_releases(redactor: Redactor, rollouts: RolloutsProperties) -> None:
    """Make `redactor` mask all fields of apps with secret answers, if `rollouts` lacks `sensitive_fields`."""
    if rollouts.sensitive_fields is not None or not rollouts.secrets or not decode_value(rollouts.secrets):
        return
    histories = rollouts.get_histories()
    for app, clusters in (rollouts.clusters or {}).items():
        revisions = histories.get(app, {}).get("revisions")
        if not revisions or any(revision["secrets"] for revision in revisions):
            refs = [
                ObjectRef.from_object(body) for cluster in clusters.values() for body in cluster.get_objects()
            ]
            redactor.add_sensitive_fields(SensitiveFields("", [(ref, ()) for ref in refs], []))


def _read_property(redactor: Redactor, key: str, encoded: str) -> None:
    PROPERTY_READERS[key](redactor, decode_value(encoded))


def _add_workspace_objects(redactor: Redactor, objects_by_workspace: Mapping[str, list[Object]]) -> None:
    for objects in objects_by_workspace.values():
        redactor.add_objects(objects)


def _add_stored_fields(redactor: Redactor, fields_by_app: Mapping[str, Mapping[str, list[Object]]]) -> None:
    for documents_by_release in fields_by_app.values():
        for document in chain.from_iterable(documents_by_release.values()):
            redactor.add_sensitive_fields(msgspec.convert(document, SensitiveFields))


def _add_nodes(redactor: Redactor, documents: list[Object]) -> None:
    for node in msgspec.convert(documents, list[NodeRecord]):
        register_node(redactor, node)


PROPERTY_READERS: Mapping[str, Callable[[Redactor, Any], None]] = {
    "secrets": Redactor.add_secrets,
    "sensitiveFields": _add_stored_fields,
    "objects": Redactor.add_objects,
    "about": Redactor.add_objects,
    "nodes": _add_nodes,
    "inside": _add_workspace_objects,
}
