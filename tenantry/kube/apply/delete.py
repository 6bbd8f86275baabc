"""Deletes objects with their planned UIDs as preconditions, and waits for the deletions to complete."""

from collections.abc import Collection, Mapping
from functools import partial

from tenantry.errors import ObjectError, TenantryError
from tenantry.kube.apply.batch import run_batch
from tenantry.kube.apply.drain import prepare_orphaning
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.retry import is_stale_read, retry_on_conflict
from tenantry.kube.deletion import guards
from tenantry.kube.deletion.owner_references import detach_dependents
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.objects import Object, ObjectRef, is_terminating
from tenantry.kube.model.stages import WORKLOAD_KINDS
from tenantry.kube.status.wait import wait_until_deleted


async def delete_with_dependents(
    client: Client,
    owner: str,
    changes: Collection[Change],
    progress: ProgressCallback,
    later_deletes: Mapping[ObjectRef, str] | None = None,
) -> list[ObjectError]:
    """Detach the protected dependents of `changes`, then call `delete_objects` as `owner`. Return the errors.

    `later_deletes` has the UIDs of the objects that a later stage deletes.
    """
    deletes, follow_up_deletes = await detach_dependents(client, list(changes), later_deletes or {})
    errors = await prepare_orphaning(client, deletes, progress)
    errors = errors or await delete_objects(client, owner, deletes, progress)
    if follow_up_deletes and not errors:
        return await delete_with_dependents(client, owner, follow_up_deletes, progress, later_deletes)
    return errors


async def delete_objects(
    client: Client, owner: str, changes: Collection[Change], progress: ProgressCallback
) -> list[ObjectError]:
    """Delete the objects of `changes` concurrently as `owner`, wait for deletion, and return the errors.

    Use `delete_with_dependents` unless the dependents are detached or are deleted with their workspace.
    """
    terminating: list[Change] = []

    async def delete(change: Change) -> None:
        if await _delete_object(client, owner, change):
            terminating.append(change)

    errors = await run_batch(client, changes, delete, progress, "retiring")
    return errors + await wait_until_deleted(client, terminating, progress)


async def _delete_object(client: Client, owner: str, change: Change) -> bool:
    """Delete the object of `change` if it has the planned UID. Return whether it is still terminating."""
    ref = change.ref
    is_foreground = change.action is Action.DELETE_UNOWNED or ref.group_kind in WORKLOAD_KINDS
    propagation_policy = "Orphan" if change.orphan_reason else "Foreground" if is_foreground else "Background"
    planned = {"metadata": {"uid": change.uid, "resourceVersion": change.resource_version}}

    async def delete_version(live: Object) -> bool:
        if live["metadata"]["uid"] != change.uid:
            return False
        if is_terminating(live):
            return True
        preconditions = {"uid": change.uid}
        if change.action is Action.RETIRE:
            preconditions["resourceVersion"] = live["metadata"]["resourceVersion"]
            if live is not planned:  # the plan's owner check and guards are for an older resourceVersion
                if ownership.get_owner(ref, live) != owner:
                    return False
                if reason := guards.get_orphan_reason(ref, live):
                    raise TenantryError(f"the object changed after planning: {reason}")
        options = {"preconditions": preconditions, "propagationPolicy": propagation_policy}
        response = await client.send_request(
            "DELETE", change.api.build_path(ref.namespace, ref.name), options
        )
        return response.get("kind") != "Status" and is_terminating(response)

    try:
        return bool(await retry_on_conflict(partial(client.get, change.api, ref), delete_version, planned))
    except ApiError as error:
        if is_stale_read(error):
            raise TenantryError(
                "resourceVersion conflict on every attempt, as another client keeps updating the object"
            ) from None
        raise
