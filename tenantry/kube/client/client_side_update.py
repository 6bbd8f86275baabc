"""Sends a client-side update, which the planner dry-runs and the writer makes."""

from functools import partial

from tenantry.errors import TenantryError
from tenantry.kube.client.http import JSON_PATCH_CONTENT_TYPE, Client
from tenantry.kube.client.retry import retry_on_conflict
from tenantry.kube.model.field_managers import UPDATE_MANAGER
from tenantry.kube.model.ignored_fields import IgnoredFields, preserve_live_values
from tenantry.kube.model.merge import ClientSideUpdate, merge_object
from tenantry.kube.model.objects import ApiResource, Object


async def send_client_side_update(
    client: Client,
    api: ApiResource,
    body: Object,
    live: Object,
    ignored: IgnoredFields,
    update: ClientSideUpdate,
    *,
    dry_run: bool = False,
) -> Object:
    """Merge `body` into `live` as `update` describes, except for the `ignored` fields. Return the result.

    If the object has changed since `live` was read, the merge is repeated.
    """
    ref = api.get_ref(live)
    query = {"fieldManager": UPDATE_MANAGER, "fieldValidation": "Strict"} | (
        {"dryRun": "All"} if dry_run else {}
    )

    async def patch_object(current: Object) -> Object | None:
        if current["metadata"]["uid"] != live["metadata"]["uid"]:
            return None
        merged = merge_object(
            preserve_live_values(body, current, ignored, omit_unowned=False), current, update
        )
        # A patch needs no other permission than an apply. Its metadata has the resourceVersion to check.
        patch = [{"op": "add", "path": f"/{key}", "value": value} for key, value in merged.items()]
        patch += ({"op": "remove", "path": f"/{key}"} for key in current.keys() - merged.keys())
        path = api.build_path(ref.namespace, ref.name)
        return await client.send_request(
            "PATCH", path, patch, query=query, content_type=JSON_PATCH_CONTENT_TYPE
        )

    if (result := await retry_on_conflict(partial(client.get, api, ref), patch_object, cached=live)) is None:
        raise TenantryError(f"{ref} was deleted during the run")
    return result
