"""Applies, prunes and rolls back the releases of a rollout on one cluster."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.helm.release_history import set_patch_owner
from tenantry.kube.apply.executor import ApplyResult, apply_changes
from tenantry.kube.apply.retire import retire_objects
from tenantry.kube.client.discovery import DiscoveryCache, discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.engine.payload import ChangeList
from tenantry.kube.model.change import Action, Change, ProgressCallback, WaitMode, select_changes
from tenantry.kube.model.declaration import Declaration, InventoryRecord
from tenantry.kube.model.objects import NAMESPACE, Object, ObjectRef
from tenantry.kube.model.operations import Await, Patch, Write
from tenantry.kube.model.phases import NO_SCHEDULE, Phase, Schedule
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.planner import plan_object_sets
from tenantry.kube.status.wait import wait_until_ready
from tenantry.rollout.hooks import HookRunner, is_recreated, select_hooks
from tenantry.rollout.payload import PrunePlan, TargetStep, get_declared_entries, group_changes_by_release
from tenantry.rollout.release_record import (
    ReleaseEvent,
    ReleaseRecord,
    get_release_key,
    is_release_record_or_hook,
    write_release_record,
)
from tenantry.rollout.uninstall import list_records_with_delete_hooks, run_delete_hooks


@dataclass
class ClusterRunner:
    client: Client
    inventory: InventoryRecord
    retire_timeout: float
    deleted_uids: Mapping[ObjectRef, str] = field(default_factory=dict)  # as in Schedule
    orphaned: list[Change] = field(default_factory=list)  # objects that a rollback has orphaned
    _shared_tasks: dict[ObjectRef, asyncio.Task[ApplyResult]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._discovery = DiscoveryCache(self.client)

    async def apply_step(
        self, step: TargetStep, progress: ProgressCallback, schedule: Schedule = NO_SCHEDULE
    ) -> list[ObjectRef]:
        """Apply `step` with its hooks, as `schedule` permits, and await it. Return its unverified objects."""
        client, owner = self.client, self.inventory.owner
        prerequisite_changes = step.list_prerequisite_changes()
        written_refs = {change.ref for change in prerequisite_changes}
        with client.translate_api_errors():
            prerequisite_entries = await self._apply_shared_changes(prerequisite_changes, progress)
            await schedule.enter_phase(Phase.START)
            live_record = await write_release_record(
                client, owner, msgspec.structs.replace(step.record, pending_event=step.event)
            )
            patches = select_changes(step.changes, Patch)
            if hook_adoptions := [change for change in patches if change.operation.adoption_digest]:
                await apply_changes(client, owner, hook_adoptions, progress)
            # A step's DELETE_UNOWNED changes are executed by its hooks, when they run.
            deletes = {c.uid: c for c in step.changes if c.action in (Action.DELETE_UNOWNED, Action.RETIRE)}
            hook_runner = HookRunner(
                client, self._discovery, owner, step.record, step.options, progress, deletes
            )
            await hook_runner.run_hooks(f"pre-{step.event}")
            # Helm keeps its release until then, as a failed hook leaves all the objects unadopted.
            if helm_patches := [change for change in patches if not change.operation.adoption_digest]:
                owned_patches = [set_patch_owner(change, live_record) for change in helm_patches]
                await apply_changes(client, owner, owned_patches, progress)
            result = await apply_changes(
                client,
                owner,
                [
                    c
                    for c in step.changes
                    if c.action not in (Action.PATCH, Action.DELETE_UNOWNED) and c.ref not in written_refs
                ],
                progress,
                # The release is not ready before it is pruned and its post hooks have run.
                schedule=Schedule(lambda phase: schedule.enter_phase(min(phase, Phase.READY))),
            )
            result.last_applied |= {
                c.ref: prerequisite_entries[c.ref] for c in step.changes if c.ref in prerequisite_entries
            }
            await hook_runner.run_hooks(f"post-{step.event}")
            # An empty digest makes the next plan await the object. A Job keeps its digest, as it may be
            # deleted automatically once it has finished.
            last_applied = {
                ref.key: [uid, digest * (ref.kind == "Job")]
                for ref, (uid, digest, *_) in result.last_applied.items()
            }
            job_entries = {key: entry for key, entry in get_declared_entries(step.record).items() if entry[1]}
            await write_release_record(
                client,
                owner,
                msgspec.structs.replace(
                    step.record, pending_event=ReleaseEvent.NONE, last_applied=job_entries | last_applied
                ),
            )
        return result.unverified_refs

    async def recheck_steps(
        self, steps: Sequence[TargetStep], progress: ProgressCallback
    ) -> dict[str, TenantryError]:
        """Await the workloads and custom resources of `steps` again. Return the errors by target."""
        # A Job or a Pod has finished, and may have been deleted since.
        changes = {
            change.ref: (change, step.target)
            for step in steps
            for change in step.changes
            if isinstance(change.operation, Write | Await)
            and change.wait is not WaitMode.NONE
            and change.ref.kind not in ("Job", "Pod")
            and get_stage(change.ref.group_kind) in (Stage.WORKLOADS, Stage.CUSTOM_RESOURCES)
        }
        awaited = [change for change, _ in changes.values()]
        with self.client.translate_api_errors():
            result = await wait_until_ready(
                self.client, self.inventory.owner, awaited, progress, is_recheck=True
            )
        errors = {error.ref: error for error in result.errors}
        return {target: errors[ref] for ref, (_, target) in changes.items() if ref in errors}

    async def prune_releases(
        self, prune_plan: PrunePlan, progress: ProgressCallback, schedule: Schedule = NO_SCHEDULE
    ) -> list[Change]:
        """Execute `prune_plan` with its delete hooks, as `schedule` permits. Return the orphaning changes."""
        client, owner, changes = self.client, self.inventory.owner, prune_plan.changes
        with client.translate_api_errors():
            await run_delete_hooks(client, owner, changes, prune_plan.records_with_hooks, progress, schedule)
            return await retire_objects(client, owner, changes, progress, schedule=schedule)

    async def roll_back(
        self, steps: Sequence[TargetStep], progress: ProgressCallback
    ) -> dict[str, TenantryError]:
        """Roll back `steps`, and return the errors by target.

        A release is restored to its previous render or, if it is new, uninstalled.
        """
        try:
            return await self._roll_back(steps, progress)
        except TenantryError as error:
            if isinstance(error, ClusterUnreachableError) or len(steps) == 1:
                return dict.fromkeys((step.target for step in steps), error)
        # Retry each step separately, so that one failure does not block the others.
        error_maps = await gather_or_cancel(self.roll_back([step], progress) for step in steps)
        return {target: error for errors in error_maps for target, error in errors.items()}

    async def _roll_back(
        self, steps: Sequence[TargetStep], progress: ProgressCallback
    ) -> dict[str, TenantryError]:
        restored_records = {
            s.record.key: msgspec.structs.replace(s.record, current=previous, revision=s.record.revision + 1)
            for s in steps
            if (previous := s.record.previous)
        }
        created_refs = {
            c.ref for step in steps if step.is_new for c in step.shared_changes if c.action is Action.CREATE
        }
        release_keys = {step.record.key for step in steps}

        def is_prune_exempt(live: Object) -> bool:
            if (key := get_release_key(live)) in release_keys:
                return key in restored_records and is_release_record_or_hook(live)
            return (
                ObjectRef.from_object(live) not in created_refs
                or ObjectRef.from_object(live).group_kind != NAMESPACE
            )

        records = (
            (restored_records[step.record.key], step.options)
            for step in steps
            if step.record.key in restored_records
        )
        objects = [
            item
            for record, options in records
            for item in record.declare_objects(record.split_duplicates()[0], options)
        ]
        hooks = [
            item
            for step in steps
            if (record := restored_records.get(step.record.key))
            for event in ("pre-rollback", "post-rollback")
            for item in record.declare_objects(select_hooks(event, record.current.output.hooks), step.options)
        ]
        recreated_hooks = [hook for hook in hooks if is_recreated(hook.body)]
        declaration = Declaration(
            objects,
            is_prune_exempt=is_prune_exempt,
            timeout=self.retire_timeout,
            recreated_objects=recreated_hooks,
        )
        object_sets = {"": (declaration, self.inventory)}
        with self.client.translate_api_errors():
            plan = (
                await plan_object_sets(
                    self.client, await discover_resources(self.client), object_sets, preview=False
                )
            )[""]
        changes_by_release, errors = group_changes_by_release(plan), {}

        async def restore_release(step: TargetStep, record: ReleaseRecord) -> None:
            try:
                await self.apply_step(
                    msgspec.structs.replace(
                        step,
                        event=ReleaseEvent.ROLLBACK,
                        record=record,
                        changes=ChangeList(changes_by_release[record.key]),
                        shared_changes=ChangeList(),
                    ),
                    progress,
                )
            except TenantryError as error:
                errors[step.target] = error

        await gather_or_cancel(
            restore_release(step, restored_records[step.record.key])
            for step in steps
            if step.record.key in restored_records
        )
        prune_changes = [
            change
            for key, release_changes in changes_by_release.items()
            if key not in restored_records
            for change in release_changes
        ]
        self.orphaned += await self.prune_releases(
            PrunePlan(ChangeList(prune_changes), list_records_with_delete_hooks(plan)), progress
        )
        return errors

    async def _apply_shared_changes(
        self, changes: Sequence[Change], progress: ProgressCallback
    ) -> dict[ObjectRef, tuple[Any, ...]]:
        """Apply `changes` once, and return their last-applied entries. Later callers wait for the first."""
        if new_changes := [change for change in changes if change.ref not in self._shared_tasks]:
            task = asyncio.ensure_future(
                apply_changes(self.client, self.inventory.owner, new_changes, progress)
            )
            self._shared_tasks |= dict.fromkeys((change.ref for change in new_changes), task)
        results = await asyncio.gather(*{self._shared_tasks[change.ref] for change in changes})
        return {ref: entry for result in results for ref, entry in result.last_applied.items()}
