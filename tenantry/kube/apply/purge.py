"""Repeatedly deletes the objects that match a query, regardless of their owner, until none remain."""

import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

from tenantry.errors import Cause, ObjectError
from tenantry.kube.apply.delete import delete_objects, delete_with_dependents
from tenantry.kube.client.http import Client
from tenantry.kube.model.change import Change, ProgressCallback


async def purge_objects(
    client: Client,
    list_candidates: Callable[[], Awaitable[list[Change]]],
    timeout: float,
    progress: ProgressCallback,
    planned_changes: Collection[Change] = (),
    *,
    protect_dependents: bool = True,
) -> list[ObjectError]:
    """Delete what `list_candidates` returns until it is empty, within one `timeout`. Return the errors.

    `planned_changes` have the predicted dependents. With `protect_dependents`, protected ones are detached.
    """
    planned_by_uid = {change.uid: change for change in planned_changes}
    delete = delete_with_dependents if protect_dependents else delete_objects
    deadline = time.monotonic() + timeout
    while candidates := await list_candidates():
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            return [
                ObjectError(
                    client.cluster,
                    change.ref,
                    Cause.NOT_DELETED,
                    f"{change.ref} still exists after {timeout:g} s of repeated deletes. "
                    "Stop the controller that recreates it.",
                )
                for change in candidates
            ]
        deletes = [
            replace(planned_by_uid.get(change.uid, change), timeout=max(round(remaining_seconds), 1))
            for change in candidates
        ]
        if errors := await delete(client, "", deletes, progress):
            return errors
    return []
