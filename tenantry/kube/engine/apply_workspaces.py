"""Applies a payload to a cluster and, after its writes and before its pruning, to its kcp workspaces."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from typing import Any

from tenantry.errors import Cause, ObjectError, TenantryError
from tenantry.kube.apply.executor import apply_changes
from tenantry.kube.client import workspaces
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.client.workspaces import WorkspaceClient
from tenantry.kube.deletion.unlabelled import is_reclaimable
from tenantry.kube.engine.payload import ApplyPayload
from tenantry.kube.engine.plan_workspaces import list_unserved_objects, plan_workspace, resolve_workspace_ids
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, ProgressCallback
from tenantry.kube.model.declaration import Declaration, InventoryRecord
from tenantry.kube.model.deletion_policy import is_grant
from tenantry.kube.model.objects import API_BINDING, WORKSPACE, WORKSPACES, ObjectRef
from tenantry.kube.model.phases import NO_SCHEDULE, Phase, Schedule

# kcp can report a workspace as Ready before the APIs of its type are bound.
API_BINDING_TIMEOUT_SECONDS = 20


@dataclass
class PayloadResult:
    last_applied: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # as in InventoryRecord
    orphaned: list[Change] = field(default_factory=list)
    addresses: dict[str, dict[str, str]] = field(default_factory=dict)
    errors: list[ObjectError] = field(default_factory=list)
    unverified_refs: list[ObjectRef] = field(default_factory=list)


async def apply_payload(
    client: Client,
    record: InventoryRecord,
    payload: ApplyPayload,
    progress: ProgressCallback,
    schedule: Schedule = NO_SCHEDULE,
) -> PayloadResult:
    """Apply `payload` for the inventory `record`. Return the merged result of the cluster and workspaces.

    `schedule` orders the phases relative to other payloads.
    """
    await schedule.enter_phase(Phase.PREREQUISITES)
    applier = _WorkspaceApplier(
        client, replace(record, kinds=payload.kinds, namespaces=payload.namespaces), payload, progress
    )
    if any(change.action in (Action.RETIRE, Action.ORPHAN) for change in payload.changes):
        await applier.update_grants()
    cluster_result = await apply_changes(
        client,
        record.owner,
        payload.changes,
        progress,
        applier.run,
        isolate_namespace_errors=payload.isolate_namespace_errors,
        schedule=schedule,
    )
    result = applier.result
    result.last_applied |= {ref.key: entry for ref, entry in cluster_result.last_applied.items()}
    result.orphaned += cluster_result.orphaned
    result.errors = cluster_result.errors
    result.unverified_refs += cluster_result.unverified_refs
    return result


class _WorkspaceApplier:
    def __init__(
        self, client: Client, record: InventoryRecord, payload: ApplyPayload, progress: ProgressCallback
    ) -> None:
        self.record, self.payload, self.progress = record, payload, progress
        self.clients_by_path, self.result = {"": WorkspaceClient(client)}, PayloadResult()

    async def update_grants(self) -> None:
        """Apply the grants in every ready workspace, so that access is revoked even if a later step fails."""
        await workspaces.connect_workspaces(
            self.clients_by_path, {*self.payload.workspaces, *self.payload.changed_workspaces}
        )

        async def apply_grants(path: str) -> None:
            self._check_ownership(path)
            grants = Declaration(
                [
                    declared
                    for declared in self.payload.changed_workspaces[path].to_declaration().objects
                    if is_grant(declared.body)
                ]
            )
            await self._reconcile_workspace(
                path,
                resolve_workspace_ids(grants, self.clients_by_path, drop_unresolved=True),
                InventoryRecord(self.record.owner),
            )

        await gather_all_errors(
            apply_grants(path) for path in self.payload.changed_workspaces if path in self.clients_by_path
        )

    async def run(self) -> None:
        """Create all workspaces first, because grants reference them by ID, then reconcile their contents.

        The deepest are reconciled first, so that a workspace's contents are orphaned before the workspace.
        """
        for level in workspaces.group_by_depth({*self.payload.workspaces, *self.payload.changed_workspaces}):
            await workspaces.connect_workspaces(self.clients_by_path, level)
            await gather_all_errors(map(self._apply_prerequisites, level))
        self.result.addresses = {
            path: address
            for path, address in workspaces.get_workspace_addresses(self.clients_by_path).items()
            if path in self.payload.workspaces
        }
        for level in reversed(workspaces.group_by_depth(self.payload.changed_workspaces)):
            declarations = (
                (
                    path,
                    resolve_workspace_ids(
                        self.payload.changed_workspaces[path].to_declaration(), self.clients_by_path
                    ),
                )
                for path in level
            )
            await gather_all_errors(
                self._reconcile_workspace(path, declaration, self.record)
                for path, declaration in declarations
            )

    def _check_ownership(self, path: str) -> None:
        cluster, workspace_client = self.clients_by_path[""].client.cluster, self.clients_by_path.get(path)
        if not workspace_client:
            raise TenantryError(f"workspace {path} is no longer ready. Rerun pulumi up.", cluster=cluster)
        ref, parent_path = WORKSPACES.get_ref(workspace_client.workspace), path.rpartition(":")[0]
        entry = self.record.last_applied.get(f"{parent_path}|{ref.key}" if parent_path else ref.key)
        is_recorded = entry and is_reclaimable(workspace_client.workspace, entry[0], [self.record.owner])
        if not is_recorded and ownership.get_owner(ref, workspace_client.workspace) != self.record.owner:
            raise ObjectError(
                cluster,
                ref,
                Cause.NOT_OWNED,
                f"workspace {path} is no longer owned by this stack. Rerun pulumi up.",
            )

    async def _apply_prerequisites(self, path: str) -> None:
        """Apply the child Workspaces and the APIBindings that are declared in the workspace `path`."""
        self._check_ownership(path)
        declared_objects = (
            self.payload.changed_workspaces[path].to_declaration().objects
            if path in self.payload.changed_workspaces
            else ()
        )
        if prerequisites := [
            declared
            for declared in declared_objects
            if ObjectRef.from_object(declared.body).group_kind in (WORKSPACE, API_BINDING)
        ]:
            # A record without kinds lists no other objects, so nothing is pruned.
            await self._reconcile_workspace(
                path, Declaration(prerequisites), InventoryRecord(self.record.owner)
            )

    async def _reconcile_workspace(
        self, path: str, declaration: Declaration, record: InventoryRecord
    ) -> None:
        workspace_client, deadline = (
            self.clients_by_path[path],
            time.monotonic() + API_BINDING_TIMEOUT_SECONDS,
        )

        def report_progress(status: str) -> None:
            self.progress(f"workspace {path}: {status}")

        async with workspace_client.translate_api_errors():
            while list_unserved_objects(
                declaration, discovery := await discover_resources(workspace_client.client)
            ):
                if time.monotonic() > deadline:
                    break  # `plan_workspace` raises an error that names the unserved kinds
                report_progress("waiting for its APIs")
                await asyncio.sleep(0.5)
            plan = await plan_workspace(workspace_client, discovery, declaration, record, preview=False)
            result = await apply_changes(workspace_client.client, record.owner, plan.changes, report_progress)
        self.result.last_applied |= {f"{path}|{ref.key}": entry for ref, entry in result.last_applied.items()}
        self.result.unverified_refs += result.unverified_refs
        self.result.orphaned += [replace(change, workspace_path=path) for change in result.orphaned]
