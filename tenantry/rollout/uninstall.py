"""Retires releases, running their pre-delete hooks before and their post-delete hooks after."""

import os
from collections.abc import Collection, Iterable

import msgspec

from tenantry.errors import AggregateError, TenantryError
from tenantry.kube.apply.retire import retire_objects
from tenantry.kube.client.discovery import DiscoveryCache
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.phases import NO_SCHEDULE, Phase, Schedule
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.planner import ObjectSetPlan
from tenantry.rollout.hooks import HookRunner, select_hooks
from tenantry.rollout.lost_record import is_installed
from tenantry.rollout.release_record import (
    ReleaseEvent,
    ReleaseRecord,
    decode_release_record,
    get_record_ref,
    get_release_key,
    is_release_record,
    write_release_record,
)

SKIP_HOOKS_VARIABLE = "TENANTRY_SKIP_DELETE_HOOKS"
PRE_DELETE = "pre-delete"
POST_DELETE = "post-delete"


def list_records_with_delete_hooks(plan: ObjectSetPlan) -> list[ReleaseRecord]:
    """Return the records of the releases that `plan` retires and whose delete hooks must run.

    A release whose install never completed runs no delete hooks, and nor does one whose adoption failed.
    """
    retired_objects = (
        plan.owned_objects[change.ref]
        for change in plan.changes
        if change.action is Action.RETIRE and change.ref in plan.owned_objects
    )
    skipped_apps = os.environ.get(SKIP_HOOKS_VARIABLE, "").replace(",", " ").split()
    records = (decode_release_record(live) for live in retired_objects if is_release_record(live))
    return [
        record
        for record in records
        if record.app not in skipped_apps
        and record.pending_event is not ReleaseEvent.INSTALL
        and list_delete_hooks(record)
        and not _is_unadopted(record, plan.owned_objects.values())
    ]


def _is_unadopted(record: ReleaseRecord, owned_objects: Iterable[Object]) -> bool:
    """Return whether `record` is of an adoption that has not yet made any object one of `owned_objects`."""
    is_adopting = (
        record.pending_event in (ReleaseEvent.ADOPT, ReleaseEvent.UPGRADE) and not record.last_applied
    )
    return is_adopting and not is_installed(
        [live for live in owned_objects if get_release_key(live) == record.key]
    )


def list_delete_hooks(record: ReleaseRecord) -> list[tuple[str, Object]]:
    """Return the event and the body of each delete hook that `record` has yet to run."""
    events = (POST_DELETE,) if record.pending_event is ReleaseEvent.DELETE else (PRE_DELETE, POST_DELETE)
    return [
        (event, hook.body) for event in events for hook in select_hooks(event, record.current.output.hooks)
    ]


async def run_delete_hooks(
    client: Client,
    owner: str,
    changes: Collection[Change],
    records: Iterable[ReleaseRecord],
    progress: ProgressCallback,
    schedule: Schedule = NO_SCHEDULE,
) -> None:
    """Run the pre-delete and post-delete hooks of `records`.

    Between the two, retire the objects in `changes` that the hooks do not need, as `schedule` permits.
    """
    timeout = max((change.timeout for change in changes), default=0)
    discovery = DiscoveryCache(client)
    deletes = {change.uid: change for change in changes if change.action is Action.RETIRE}
    runners = [
        HookRunner(
            client,
            discovery,
            owner,
            record,
            ApplyOptions(namespace=record.namespace, timeout=timeout),
            progress,
            deletes,
        )
        for record in records
    ]
    if not runners:
        return
    await schedule.enter_phase(Phase.RETIRE_EXTENSIONS)
    orphaned_refs = {change.ref for change in changes if change.action is Action.ORPHAN}

    async def run_phase(runner: HookRunner, event: str) -> None:
        record = runner.record
        try:
            if event == POST_DELETE:
                await runner.run_hooks(POST_DELETE)
                await runner.delete_hook_objects(PRE_DELETE, orphaned_refs)
                await runner.delete_hook_objects(POST_DELETE, orphaned_refs)
            elif record.pending_event is not ReleaseEvent.DELETE:
                await runner.run_hooks(PRE_DELETE)
                await write_release_record(
                    client, owner, msgspec.structs.replace(record, pending_event=ReleaseEvent.DELETE)
                )
        except TenantryError as error:
            raise AggregateError(
                f"release {record.key}: {error.format_for_cluster(client.cluster)} "
                f"To uninstall without its hooks, run with {SKIP_HOOKS_VARIABLE}={record.app}.",
                [error],
                cluster=client.cluster,
            ) from None

    await gather_all_errors(run_phase(runner, PRE_DELETE) for runner in runners)
    required_refs = {
        ObjectRef.from_object(hook.body) for runner in runners for hook in runner.record.current.output.hooks
    }
    required_refs |= {get_record_ref(runner.record.namespace, runner.record.release) for runner in runners}
    required_names = {(ref.kind, ref.name) for ref in required_refs}
    non_prerequisites = (c for c in changes if get_stage(c.ref.group_kind) is not Stage.PREREQUISITES)
    await retire_objects(
        client,
        owner,
        [c for c in non_prerequisites if (c.ref.kind, c.ref.name) not in required_names],
        progress,
        schedule=schedule,
    )
    await gather_all_errors(run_phase(runner, POST_DELETE) for runner in runners)
