"""Deletes undeclared objects in reverse stage order, and orphans those that a guard protects."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from tenantry.errors import ObjectError, raise_cluster_errors
from tenantry.kube.apply.batch import run_batch
from tenantry.kube.apply.delete import delete_with_dependents
from tenantry.kube.apply.reclaim import reclaim_objects
from tenantry.kube.apply.teardown import tear_down_tenants
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.deletion import guards
from tenantry.kube.deletion.cascade import get_collected_uids
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, ProgressCallback, select_changes
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.operations import Orphan, Teardown
from tenantry.kube.model.phases import NO_SCHEDULE, Schedule, get_retire_phase
from tenantry.kube.model.stages import Stage, group_by_stage


async def retire_objects(
    client: Client,
    owner: str,
    changes: Collection[Change],
    progress: ProgressCallback,
    on_errors: Callable[[list[ObjectError]], None] | None = None,
    schedule: Schedule = NO_SCHEDULE,
) -> list[Change]:
    """Execute the RETIRE and ORPHAN `changes` as `owner`, and return the changes that orphaned an object.

    The errors of each stage are passed to `on_errors`, or raised if it is None. `schedule` orders the stages
    relative to other lists of changes.
    """
    orphaned: list[Change] = []
    retired_uids: dict[ObjectRef, str] = {}
    report_errors = on_errors or partial(raise_cluster_errors, client.cluster)
    report_errors(await reclaim_objects(client, owner, changes, progress))
    changes = [change for change in changes if change.action is not Action.RECLAIM]
    planned_uids = {change.ref: change.uid for change in changes if change.action is Action.RETIRE}
    for stage, batch in reversed(group_by_stage(changes).items()):
        await schedule.enter_phase(get_retire_phase(stage))
        teardowns = select_changes(batch, Teardown)
        batch = [change for change in batch if not isinstance(change.operation, Teardown)]
        retired_uids |= {change.ref: change.uid for change in batch if change.action is Action.RETIRE}
        if stage is Stage.CUSTOM_RESOURCES:  # this run may have removed the planned version from the CRD
            discovery = await discover_resources(client)
            batch = [
                replace(change, api=discovery.get_preferred_resource(change.ref.group_kind) or change.api)
                for change in batch
            ]
        if stage is Stage.PREREQUISITES and batch:  # a Namespace or CRD may have new objects since planning
            deleted_uids = {**schedule.deleted_uids, **get_collected_uids(changes), **retired_uids}
            in_use_reasons = await guards.find_prerequisites_in_use(
                client, await discover_resources(client), deleted_uids
            )
            batch = [_orphan_if_in_use(change, in_use_reasons.get(change.ref)) for change in batch]
        orphans = [change for change in batch if change.action is Action.ORPHAN]
        errors = await run_batch(
            client, orphans, lambda change: _orphan_object(client, change), progress, "orphaning"
        )
        deletes = [change for change in batch if change.action is Action.RETIRE]
        errors += await delete_with_dependents(client, owner, deletes, progress, planned_uids)
        errors += await tear_down_tenants(client, owner, teardowns, progress)
        # Later stages delete objects that the terminating ones need for finalization, such as their operator.
        report_errors(errors)
        orphaned += orphans
    return orphaned


def _orphan_if_in_use(change: Change, in_use_reason: str | None) -> Change:
    if not in_use_reason or change.action is not Action.RETIRE:
        return change
    return replace(
        change, operation=Orphan(), reason=in_use_reason, dependents=(), orphan_reason="", unlistable_kinds=()
    )


async def _orphan_object(client: Client, change: Change) -> None:
    try:
        await client.patch_object(
            change.api, change.ref, {"metadata": {**ownership.ORPHAN_METADATA_PATCH, "uid": change.uid}}
        )
    except ApiError as error:
        live = await client.get(change.api, change.ref)
        if live is not None and live["metadata"]["uid"] == change.uid:
            raise error
