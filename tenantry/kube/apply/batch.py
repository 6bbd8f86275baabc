"""Sends a batch of writes, continuing after a rejection so that all errors are reported together."""

from collections.abc import Awaitable, Callable, Collection

from tenantry.errors import Cause, ClusterUnreachableError, ObjectError, TenantryError
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import run_for_each
from tenantry.kube.model.change import Change, OperationT, ProgressCallback


async def run_batch(
    client: Client,
    changes: Collection[Change[OperationT]],
    write: Callable[[Change[OperationT]], Awaitable[object]],
    progress: ProgressCallback,
    verb: str,
) -> list[ObjectError]:
    """Call `write` concurrently for each of `changes`, and return the errors.

    `verb`, such as "applying", names the operation in `progress` lines and error messages.
    """
    errors, completed_count = [], 0

    async def try_write(change: Change[OperationT]) -> None:
        nonlocal completed_count
        progress(f"{verb} {change.ref} ({completed_count + 1:,} of {len(changes):,} in this stage)")
        try:
            await write(change)
        except ClusterUnreachableError:
            raise
        except TenantryError as error:
            detail = str(error).rstrip(".")
            message = f"{change.ref}: {verb} it failed: {detail}. Fix the cause, then rerun the command."
            errors.append(ObjectError(client.cluster, change.ref, Cause.WRITE_FAILED, message))
        completed_count += 1

    await run_for_each(changes, try_write)
    return sorted(errors, key=str)
