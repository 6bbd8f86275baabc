"""Makes Tenantry the only field manager of the declared fields.

Server-side apply shares ownership of a field whose value it does not change. After an adoption or a
client-side update others would still manage some, so removing one from the manifest would not remove it.
"""

from functools import partial

from tenantry.errors import TenantryError
from tenantry.kube.client.http import Client
from tenantry.kube.client.retry import retry_on_conflict
from tenantry.kube.model import ownership
from tenantry.kube.model.field_managers import UPDATE_MANAGER
from tenantry.kube.model.field_sets import subtract_fields
from tenantry.kube.model.objects import ApiResource, Object


async def take_over_fields(client: Client, api: ApiResource, live: Object) -> None:
    """Remove the fields that Tenantry applied from the other managers of `live`, an object of `api`."""
    ref = api.get_ref(live)

    async def patch_managers(current: Object) -> Object:
        metadata, entries = current["metadata"], _build_exclusive_managed_fields(current)
        if entries == metadata["managedFields"]:
            return current
        patch = {"metadata": {"managedFields": entries, "resourceVersion": metadata["resourceVersion"]}}
        return await client.patch_object(api, ref, patch)

    if await retry_on_conflict(partial(client.get, api, ref), patch_managers, cached=live) is None:
        raise TenantryError("the object was deleted before its managedFields could be patched")


def _build_exclusive_managed_fields(live: Object) -> list[Object]:
    applied_fields = ownership.get_applied_fields(live) or {}
    entries = []
    for entry in live["metadata"]["managedFields"]:
        if ownership.is_own_apply_entry(entry) or entry.get("subresource") == "status":
            entries.append(entry)
        elif entry.get("manager") != UPDATE_MANAGER and (
            remaining_fields := subtract_fields(entry.get("fieldsV1", {}), applied_fields)
        ):
            entries.append({**entry, "fieldsV1": remaining_fields})
    return entries
