"""Removes ownerReferences from protected dependents, immediately before their owners are deleted."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.retry import retry_on_conflict
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.deletion import guards
from tenantry.kube.deletion.cascade import CascadeOptions, predict_cascade
from tenantry.kube.deletion.owner_graph import get_owner_references
from tenantry.kube.deletion.owner_reader import OwnerReader
from tenantry.kube.model.change import Change, Dependent
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.operations import DeleteUnowned
from tenantry.kube.model.selectors import build_name_selector

# An operator that watches a dependent may restore the ownerReference as soon as it sees the patch.
RESTORE_CHECK_DELAY_SECONDS = 1


async def detach_dependents(
    client: Client, deletes: Sequence[Change], later_deletes: Mapping[ObjectRef, str]
) -> tuple[list[Change], list[Change]]:
    """Detach the dependents of `deletes` that the plan protects, and data that has gained an owner since.

    `later_deletes` has the UIDs that a later stage deletes. Return `deletes`, with an `orphan_reason` where
    detaching is not enough, and the explicit deletes that replace the planned garbage collection of those.
    """
    options = CascadeOptions(later_deletes=later_deletes, data_only=True)
    predictions = await predict_cascade(OwnerReader(client), deletes, options)
    merged = [
        replace(
            predicted,
            dependents=() if predicted.orphan_reason else (*planned.dependents, *predicted.dependents),
        )
        for planned, predicted in zip(deletes, predictions, strict=True)
    ]
    merged = await patch_dependents(client, merged)
    if not (detached := merge_detachments(merged)):
        return merged, []

    await asyncio.sleep(RESTORE_CHECK_DELAY_SECONDS)
    reason_by_restored_uid: dict[str, str] = {}

    async def check_dependent(dependent: Dependent) -> None:
        if _build_patch(dependent, await _read_metadata(client, dependent)):
            reason_by_restored_uid[dependent.uid] = (
                f"a controller restores the ownerReference of {dependent.ref}"
            )

    await run_for_each(detached, check_dependent)
    affected_deletes = [
        change
        for change in merged
        if any(dependent.uid in reason_by_restored_uid for dependent in change.dependents)
    ]
    return _orphan_owners(merged, reason_by_restored_uid), await _list_direct_deletes(
        client, affected_deletes
    )


async def patch_dependents(client: Client, deletes: list[Change], *, dry_run: bool = False) -> list[Change]:
    """Remove the references to `deletes` from their protected dependents, or only validate it if `dry_run`.

    Return `deletes`, with an `orphan_reason` on each that has a dependent whose patch is rejected.
    """
    reason_by_rejected_uid: dict[str, str] = {}

    async def patch_dependent(dependent: Dependent) -> None:
        try:
            await _remove_references(client, dependent, dry_run)
        except ApiError as error:
            if error.code == 429 or (error.code >= 500 and not dry_run):
                raise
            reason_by_rejected_uid[dependent.uid] = f"{dependent.ref} cannot be patched (HTTP {error.code})"

    await run_for_each(merge_detachments(deletes), patch_dependent)
    return _orphan_owners(deletes, reason_by_rejected_uid)


def merge_detachments(deletes: Iterable[Change]) -> list[Dependent]:
    """Return one entry for each dependent that is detached from `deletes`, with all those owners' UIDs."""
    merged: dict[str, Dependent] = {}
    for dependent in (d for change in deletes for d in change.dependents if d.detached_from):
        owner_uids = {*merged.get(dependent.uid, dependent).detached_from, *dependent.detached_from}
        merged[dependent.uid] = dependent._replace(detached_from=tuple(sorted(owner_uids)))
    return list(merged.values())


async def _remove_references(client: Client, dependent: Dependent, dry_run: bool) -> None:
    async def patch_references(live: Object) -> None:
        if patch := _build_patch(dependent, live):
            await client.patch_object(dependent.api, dependent.ref, patch, dry_run=dry_run)

    await retry_on_conflict(partial(_read_metadata, client, dependent), patch_references)


async def _read_metadata(client: Client, dependent: Dependent) -> Object | None:
    """Read `dependent` with a list by name: it was found with `list`, and `get` may be forbidden."""
    query = {"fieldSelector": build_name_selector(dependent.ref.name)}
    items, _ = await client.list_objects(dependent.api, dependent.ref.namespace, query, metadata_only=True)
    return items[0] if items else None


def _build_patch(dependent: Dependent, live: Object | None) -> Object | None:
    if live is None or live["metadata"]["uid"] != dependent.uid:
        return None
    references = get_owner_references(live)
    remaining = [reference for reference in references if reference["uid"] not in dependent.detached_from]
    if remaining == references:
        return None
    resource_version = live["metadata"]["resourceVersion"]
    return {"metadata": {"ownerReferences": remaining or None, "resourceVersion": resource_version}}


def _orphan_owners(deletes: Iterable[Change], reason_by_dependent_uid: Mapping[str, str]) -> list[Change]:
    updated_deletes = []
    for change in deletes:
        reasons = [
            reason_by_dependent_uid[d.uid] for d in change.dependents if d.uid in reason_by_dependent_uid
        ]
        orphaning_delete = replace(change, orphan_reason=reasons[0], dependents=()) if reasons else None
        updated_deletes.append(orphaning_delete or change)
    return updated_deletes


async def _list_direct_deletes(client: Client, deletes: Collection[Change]) -> list[Change]:
    """Return a delete for each direct dependent that would have been garbage-collected with `deletes`."""
    reader, deletes_by_uid = OwnerReader(client), {}
    protected_uids = {dependent.uid for dependent in merge_detachments(deletes)}
    for change in await predict_cascade(reader, list(deletes), CascadeOptions(kept_uids=protected_uids)):
        collected_uids = {dependent.uid for dependent in change.dependents if not dependent.detached_from}
        for node in reader.graph.get_dependents(change.uid):
            if node.uid in collected_uids or guards.is_controller_managed(node.ref, node.live):
                deletes_by_uid[node.uid] = Change.from_live_object(
                    DeleteUnowned(), node.api, node.live, timeout=change.timeout
                )
    return list(deletes_by_uid.values())
