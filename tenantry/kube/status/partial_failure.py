"""Filters the errors of a set that spans tenant namespaces, which can be deleted during a run."""

from collections.abc import Collection, Iterable

from tenantry.errors import ObjectError
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects
from tenantry.kube.model.objects import NAMESPACES, ObjectRef, is_terminating


async def drop_deleted_namespace_errors(client: Client, errors: Collection[ObjectError]) -> list[ObjectError]:
    """Return `errors`, except for those of objects whose Namespace is deleted or terminating."""
    deleted_namespaces = await _find_deleted_namespaces(
        client, {error.ref.namespace for error in errors} - {""}
    )
    return sorted((error for error in errors if error.ref.namespace not in deleted_namespaces), key=str)


async def _find_deleted_namespaces(client: Client, namespaces: Iterable[str]) -> set[str]:
    api_by_ref = {ObjectRef(*NAMESPACES.group_kind, "", name): NAMESPACES for name in namespaces}
    live_objects = await get_objects(client, api_by_ref)
    return {ref.name for ref in api_by_ref if ref not in live_objects or is_terminating(live_objects[ref])}
