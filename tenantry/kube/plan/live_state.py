"""Reads a stack's owned and desired objects from one cluster, with one label-selected list per kind."""

from collections.abc import Collection, Mapping

from tenantry.errors import TenantryError
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects, list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import InventoryRecord
from tenantry.kube.model.objects import ApiResource, Object, ObjectRef
from tenantry.kube.plan.resolve import DesiredObject, ResourceResolver


async def read_live_objects(
    client: Client,
    resolver: ResourceResolver,
    records: Collection[InventoryRecord],
    desired_objects: Mapping[ObjectRef, DesiredObject],
) -> dict[ObjectRef, Object]:
    """Return the live objects that have the owner label of one of `records` or are in `desired_objects`.

    A desired object is read at its declared version if `resolver` reports that version as served.
    """
    readable_apis = {
        api: resolver.get_readable_resource(api)
        for api in {desired.api for desired in desired_objects.values()}
    }
    api_by_ref = {ref: api for ref, desired in desired_objects.items() if (api := readable_apis[desired.api])}
    desired_apis = set(api_by_ref.values())
    apis: set[ApiResource] = set()
    for group_kind in {group_kind for record in records for group_kind in record.kinds}:
        if versions := {api for api in desired_apis if api.group_kind == group_kind}:
            apis |= versions
        elif preferred := resolver.discovery.get_preferred_resource(group_kind):
            apis.add(preferred)
        elif group_kind[0] in resolver.discovery.unavailable_groups:
            raise TenantryError(
                f"API group {group_kind[0]} is unavailable, so the stack's {group_kind[1]} objects "
                "cannot be read. Check its APIService.",
                cluster=client.cluster,
            )
    namespaces = {namespace for record in records for namespace in record.namespaces}
    selector = ownership.build_owner_selector(record.owner for record in records if record.owner)
    live_objects: dict[ObjectRef, Object] = {}

    async def list_owned_objects(api: ApiResource) -> None:
        listed = await list_in_namespaces(client, api, namespaces, selector)
        live_objects.update({ref: live for ref, live in listed.items() if api_by_ref.get(ref, api) == api})

    await gather_or_cancel(map(list_owned_objects, apis))
    return live_objects | await get_objects(
        client, {ref: api for ref, api in api_by_ref.items() if ref not in live_objects}
    )
