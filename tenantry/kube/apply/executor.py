"""Executes a plan in order: patch, delete unowned objects, apply by stage, wait for readiness, prune."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from tenantry.errors import (
    AggregateError,
    ClusterUnreachableError,
    ObjectError,
    TenantryError,
    raise_cluster_errors,
)
from tenantry.kube.apply.batch import run_batch
from tenantry.kube.apply.delete import delete_with_dependents
from tenantry.kube.apply.purge import purge_objects
from tenantry.kube.apply.reclaim import reclaim_objects
from tenantry.kube.apply.retire import retire_objects
from tenantry.kube.apply.stuck_pods import delete_stuck_pods
from tenantry.kube.apply.writer import ObjectWriter
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.deletion.candidates import list_purge_candidates
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, ProgressCallback, select_changes
from tenantry.kube.model.objects import CRD, ObjectRef, with_metadata
from tenantry.kube.model.operations import Adopt, Await, Create, Patch, Purge, Replace, Update, WriteOperation
from tenantry.kube.model.phases import NO_SCHEDULE, Phase, Schedule, get_write_phase
from tenantry.kube.model.stages import Stage, group_by_stage
from tenantry.kube.status.partial_failure import drop_deleted_namespace_errors
from tenantry.kube.status.wait import wait_until_deleted, wait_until_ready

WRITE_ACTIONS = (Action.CREATE, Action.ADOPT, Action.CHANGE, Action.REPLACE)


@dataclass
class ApplyResult:
    last_applied: dict[ObjectRef, tuple[Any, ...]] = field(default_factory=dict)  # as in InventoryRecord
    orphaned: list[Change] = field(default_factory=list)
    errors: list[ObjectError] = field(default_factory=list)  # only with `isolate_namespace_errors`
    unverified_refs: list[ObjectRef] = field(default_factory=list)


async def apply_changes(
    client: Client,
    owner: str,
    changes: Collection[Change],
    progress: ProgressCallback,
    before_prune: Callable[[], Awaitable[None]] | None = None,
    *,
    isolate_namespace_errors: bool = False,
    schedule: Schedule = NO_SCHEDULE,
) -> ApplyResult:
    """Execute `changes` for the inventory `owner`, awaiting `before_prune` between readiness and pruning.

    Raise on the first failed stage or, with `isolate_namespace_errors`, return the errors in the result.
    `schedule` orders the phases relative to other lists of changes.
    """
    await schedule.enter_phase(Phase.PREREQUISITES)

    # Purges run concurrently with the other changes, so that stopping one tenant's workloads and writing
    # the objects of other tenants do not block each other.
    async def run_purges() -> list[ObjectError]:
        purges_by_rule: dict[bytes, list[Change[Purge]]] = {}
        for change in select_changes(changes, Purge):
            purges_by_rule.setdefault(msgspec.json.encode(change.operation.rule), []).append(change)
        if not purges_by_rule:
            return []
        list_candidates = partial(list_purge_candidates, client, await discover_resources(client))

        async def run_purge(purges: list[Change[Purge]]) -> list[ObjectError]:
            rule, timeout = purges[0].operation.rule, purges[0].timeout
            return await purge_objects(
                client, partial(list_candidates, rule, timeout), timeout, progress, purges
            )

        results = await gather_or_cancel(map(run_purge, purges_by_rule.values()))
        return [error for errors in results for error in errors]

    purge_task = asyncio.ensure_future(run_purges())
    try:
        result = await _apply_in_order(
            client, owner, changes, progress, before_prune, isolate_namespace_errors, schedule
        )
    except ClusterUnreachableError:
        raise
    except TenantryError as error:
        if not (purge_errors := await purge_task):
            raise
        errors = [error, *purge_errors]
        message = "\n".join(member.message for member in errors)
        raise AggregateError(message, errors, cluster=error.cluster) from None
    else:
        raise_cluster_errors(client.cluster, await purge_task)
        return result
    finally:
        purge_task.cancel()


async def _apply_in_order(
    client: Client,
    owner: str,
    changes: Collection[Change],
    progress: ProgressCallback,
    before_prune: Callable[[], Awaitable[None]] | None,
    isolate_namespace_errors: bool,
    schedule: Schedule,
) -> ApplyResult:
    isolated_errors: list[ObjectError] = []
    unverified_refs: list[ObjectRef] = []

    def filter_changes(*actions: Action, is_early: bool = False) -> list[Change]:
        return [change for change in changes if change.action in actions and change.is_early == is_early]

    def handle_errors(errors: list[ObjectError]) -> None:
        isolated_errors.extend(errors)
        raise_cluster_errors(client.cluster, () if isolate_namespace_errors else errors)

    handle_errors(await reclaim_objects(client, owner, changes, progress))
    patches = select_changes(changes, Patch)
    handle_errors(await run_batch(client, patches, partial(_send_patch, client, owner), progress, "patching"))
    delete_errors = await delete_with_dependents(
        client,
        owner,
        filter_changes(Action.DELETE_UNOWNED) + filter_changes(Action.RETIRE, is_early=True),
        progress,
    )
    writer = ObjectWriter(
        client,
        owner,
        {change.ref.name for change in filter_changes(*WRITE_ACTIONS) if change.ref.group_kind == CRD},
    )
    early_updates = select_changes(filter_changes(Action.CHANGE, is_early=True), Update)
    handle_errors(
        delete_errors + await run_batch(client, early_updates, writer.write_change, progress, "applying")
    )
    writes: list[Change[WriteOperation | Await]] = select_changes(
        filter_changes(*WRITE_ACTIONS, Action.AWAIT), Create, Adopt, Update, Replace, Await
    )

    async def write_batch(batch: list[Change[WriteOperation | Await]]) -> None:
        terminating = [change for change in batch if change.action is Action.CREATE and change.uid]
        handle_errors(await wait_until_deleted(client, terminating, progress))
        replace_errors = await delete_with_dependents(
            client, owner, [change for change in batch if change.action is Action.REPLACE], progress
        )
        # The deleted objects are recreated even if another delete failed.
        handle_errors(
            replace_errors + await run_batch(client, batch, writer.write_change, progress, "applying")
        )

    async def await_changes(unready_changes: list[Change]) -> None:
        await delete_stuck_pods(client, unready_changes, progress)
        wait_result = await wait_until_ready(client, owner, unready_changes, progress)
        unverified_refs.extend(wait_result.unverified_refs)
        handle_errors(wait_result.errors)

    for stage, batch in group_by_stage(writes).items():
        await schedule.enter_phase(get_write_phase(stage))
        await write_batch([change for change in batch if not change.backends])
        if admitted := [change for change in batch if change.backends]:
            await await_changes(
                writer.pop_unready_changes({ref for change in admitted for ref in change.backends})
            )
            await write_batch(admitted)
        if stage is Stage.PREREQUISITES:
            await await_changes(writer.pop_unready_changes())
    await schedule.enter_phase(Phase.READY)
    await await_changes(writer.pop_unready_changes())
    if before_prune:
        await before_prune()
    failed_namespaces = {error.ref.namespace for error in isolated_errors}
    prunes = [
        change
        for change in filter_changes(Action.RETIRE, Action.ORPHAN)
        if change.ref.namespace not in failed_namespaces
    ]
    orphaned = await retire_objects(client, owner, prunes, progress, handle_errors, schedule)
    last_applied = {
        ref: entry for ref, entry in writer.last_applied.items() if ref.namespace not in failed_namespaces
    }
    return ApplyResult(
        last_applied, orphaned, await drop_deleted_namespace_errors(client, isolated_errors), unverified_refs
    )


async def _send_patch(client: Client, owner: str, change: Change[Patch]) -> None:
    patch = with_metadata(change.operation.merge_patch, uid=change.uid)
    if digest := change.operation.adoption_digest:
        patch = ownership.add_ownership_metadata(patch, owner, digest)
    await client.patch_object(change.api, change.ref, patch)
