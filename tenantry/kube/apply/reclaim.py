"""Restores the ownership metadata of objects that have lost it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from tenantry.errors import ObjectError, raise_cluster_errors
from tenantry.kube.apply.batch import run_batch
from tenantry.kube.client import workspaces
from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects, list_in_namespaces
from tenantry.kube.client.retry import retry_on_conflict
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.deletion.unlabelled import (
    LastApplied,
    is_reclaimable,
    parse_last_applied_key,
    plan_reclaim,
    restore_ownership_metadata,
)
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, ProgressCallback, select_changes
from tenantry.kube.model.objects import GroupKind, Object, ObjectRef
from tenantry.kube.model.operations import Reclaim

PATCHED_METADATA_KEYS = ("labels", "annotations", "managedFields", "resourceVersion")


async def reclaim_objects(
    client: Client, owner: str, changes: Collection[Change], progress: ProgressCallback
) -> list[ObjectError]:
    """Execute the RECLAIM actions in `changes` for the inventory `owner`. Return the errors."""
    reclaims = select_changes(changes, Reclaim)
    clients_by_path = {"": workspaces.WorkspaceClient(client)}
    await workspaces.connect_workspaces(clients_by_path, {change.workspace_path for change in reclaims})

    async def reclaim_object(change: Change[Reclaim]) -> None:
        workspace_client = clients_by_path[change.workspace_path].client

        async def restore_metadata(live: Object) -> None:
            if is_reclaimable(live, change.uid, [owner]):
                metadata = restore_ownership_metadata(live, change)["metadata"]
                patch = {key: metadata[key] for key in PATCHED_METADATA_KEYS}
                await workspace_client.patch_object(change.api, change.ref, {"metadata": patch})

        await retry_on_conflict(partial(workspace_client.get, change.api, change.ref), restore_metadata)

    return await run_batch(
        client,
        [change for change in reclaims if change.workspace_path in clients_by_path],
        reclaim_object,
        progress,
        "relabeling",
    )


async def reclaim_recorded_objects(
    client: Client, owner: str, last_applied: LastApplied, progress: ProgressCallback
) -> None:
    """Restore the ownership metadata of each object in `last_applied`, or raise the errors.

    The inventory `owner` can then find the objects by label, without these entries.
    """
    entries_by_path: defaultdict[str, dict[ObjectRef, Sequence[Any]]] = defaultdict(dict)
    for key, entry in last_applied.items():
        path, ref = parse_last_applied_key(key)
        entries_by_path[path][ref] = entry
    clients_by_path = {"": workspaces.WorkspaceClient(client)}
    await workspaces.connect_workspaces(clients_by_path, entries_by_path)

    async def reclaim_in_workspace(path: str) -> list[ObjectError]:
        workspace_client = clients_by_path[path].client
        async with clients_by_path[path].translate_api_errors():
            discovery = await discover_resources(workspace_client)
            changes = await _plan_reclaims(workspace_client, discovery, owner, entries_by_path[path])
            return await reclaim_objects(workspace_client, owner, changes, progress)

    results = await gather_or_cancel(
        reclaim_in_workspace(path) for path in entries_by_path if path in clients_by_path
    )
    raise_cluster_errors(client.cluster, [error for errors in results for error in errors])


async def _plan_reclaims(
    client: Client, discovery: Discovery, owner: str, entries: Mapping[ObjectRef, Sequence[Any]]
) -> list[Change]:
    api_by_ref = {ref: api for ref in entries if (api := discovery.get_preferred_resource(ref.group_kind))}
    namespaces_by_kind: defaultdict[GroupKind, set[str]] = defaultdict(set)
    for ref in api_by_ref:
        namespaces_by_kind[ref.group_kind].add(ref.namespace)
    list_results = await gather_or_cancel(
        list_in_namespaces(
            client,
            api,
            namespaces_by_kind[api.group_kind],
            ownership.build_owner_selector([owner]),
            metadata_only=True,
        )
        for api in set(api_by_ref.values())
    )
    live_objects = {ref: live for listed in list_results for ref, live in listed.items() if ref in entries}
    live_objects |= await get_objects(
        client, {ref: api for ref, api in api_by_ref.items() if ref not in live_objects}
    )
    reclaimable_refs = (
        ref for ref, live in live_objects.items() if is_reclaimable(live, entries[ref][0], [owner])
    )
    return list(
        filter(
            None,
            (
                plan_reclaim(api_by_ref[ref], live_objects[ref], owner, entries[ref])
                for ref in reclaimable_refs
            ),
        )
    )
