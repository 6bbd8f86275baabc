"""Tears down tenants concurrently. For each, deletes the accounts, then components, then the workspace."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from tenantry.errors import Cause, ClusterUnreachableError, ObjectError, TenantryError
from tenantry.kube.apply.delete import delete_objects
from tenantry.kube.apply.purge import purge_objects
from tenantry.kube.client.discovery import Discovery, discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.client.workspaces import (
    WorkspaceClient,
    WorkspaceNotReadyError,
    get_deletion_blocker,
    get_unready_reason,
)
from tenantry.kube.deletion.candidates import list_accounts, list_purge_candidates
from tenantry.kube.deletion.owner_references import detach_dependents
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, ProgressCallback, select_changes
from tenantry.kube.model.deletion_policy import DeletionPolicy, get_deletion_policy, is_grant
from tenantry.kube.model.objects import (
    NAMESPACES,
    RBAC_GROUP,
    WORKSPACES,
    ApiResource,
    Object,
    is_terminating,
)
from tenantry.kube.model.operations import PurgeAccount, Retire, Teardown
from tenantry.kube.model.purge_rule import PurgeRule

CLUSTER_ROLE_BINDINGS = ApiResource(RBAC_GROUP, "v1", "ClusterRoleBinding", "clusterrolebindings", False)


async def tear_down_tenants(
    client: Client, owner: str, changes: Collection[Change[Teardown]], progress: ProgressCallback
) -> list[ObjectError]:
    """Execute the teardowns in `changes` as `owner`. Return the errors, each of which stops one tenant."""
    if not changes:
        return []
    discovery = await discover_resources(client)
    changes_by_tenant: defaultdict[str, list[Change[Teardown]]] = defaultdict(list)
    # Detach once for all tenants, because a workspace can own objects anywhere in the cluster.
    deletes, _ = await detach_dependents(client, list(changes), {})
    for change in select_changes(deletes, Teardown):
        changes_by_tenant[change.operation.spec.tenant].append(change)
    removed_count = 0

    async def tear_down_tenant(tenant: str) -> list[ObjectError]:
        nonlocal removed_count

        def report_progress(status: str) -> None:
            progress(f"{removed_count:,} of {len(changes_by_tenant):,} removed; {tenant}: {status}")

        try:
            errors = await _TenantTeardown(
                client, discovery, owner, changes_by_tenant[tenant], report_progress
            ).run()
        except ClusterUnreachableError:
            raise
        except ObjectError as error:
            errors = [error]
        except TenantryError as error:
            errors = [
                ObjectError(client.cluster, changes_by_tenant[tenant][0].ref, Cause.WRITE_FAILED, str(error))
            ]
        removed_count += not errors
        return [error.with_prefix(f"{tenant}: ") for error in errors]

    return [
        error
        for errors in await gather_or_cancel(map(tear_down_tenant, changes_by_tenant))
        for error in errors
    ]


class _TenantTeardown:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        owner: str,
        changes: list[Change[Teardown]],
        progress: ProgressCallback,
    ) -> None:
        self.client, self.discovery, self.owner, self.progress = client, discovery, owner, progress
        self.changes, self.api, self.timeout = changes, changes[0].api, changes[0].timeout
        self.spec = changes[0].operation.spec

    async def run(self) -> list[ObjectError]:
        live_objects = [
            live for live in await gather_or_cancel(map(self._read_deletable_object, self.changes)) if live
        ]
        ready_workspaces = [
            live for live in live_objects if live["kind"] == WORKSPACES.kind and not get_unready_reason(live)
        ]
        workspace_clients = await self._connect_workspaces(ready_workspaces[0]) if ready_workspaces else []
        if errors := _flatten_errors(await gather_or_cancel(map(self._revoke_grants, workspace_clients))):
            return errors
        if errors := await purge_objects(
            self.client, self._list_account_deletes, self.timeout, self.progress
        ):
            return errors
        if self.api.group_kind == NAMESPACES.group_kind:
            purge_rules = (
                PurgeRule(self.spec.component_kinds, live["metadata"]["name"]) for live in live_objects
            )
            errors = _flatten_errors(
                await gather_or_cancel(
                    self._purge_components(self.client, self.discovery, rule) for rule in purge_rules
                )
            )
        elif workspace_clients:
            errors = await self._delete_workspace_contents(workspace_clients)
        deletes = (
            delete_objects(self.client, self.owner, [change], self.progress) for change in self.changes
        )
        return errors or _flatten_errors(await gather_or_cancel(deletes))

    async def _read_deletable_object(self, change: Change) -> Object | None:
        """Return the object of `change`, or None if deleted or terminating. Raise if it is not deletable."""
        live = await self.client.get(change.api, change.ref)
        if live is None or is_terminating(live):
            return None
        is_owned = (
            live["metadata"]["uid"] == change.uid and ownership.get_owner(change.ref, live) == self.owner
        )
        if not is_owned or get_deletion_policy(live) != DeletionPolicy.DELETE:
            message = (
                f"{change.ref}: its UID, owner or deletion policy changed after planning. Rerun the command."
            )
            raise ObjectError(self.client.cluster, change.ref, Cause.NOT_OWNED, message)
        if blocker := get_deletion_blocker(live):
            raise ObjectError(self.client.cluster, change.ref, Cause.NOT_READY, blocker)
        return live

    async def _list_account_deletes(self) -> list[Change]:
        accounts = await list_accounts(self.client, self.api, self.spec)
        return [Change.from_live_object(PurgeAccount(), self.api, live) for live in accounts]

    async def _connect_workspaces(self, workspace: Object) -> list[WorkspaceClient]:
        """Return clients for the tenant's kcp `workspace` and, if it is ready, its child workspace."""
        with suppress(WorkspaceNotReadyError):  # the contents of an unready workspace cannot be deleted first
            child = await self._get_owned_child(
                parent := WorkspaceClient(self.client).create_child_client(workspace)
            )
            return (
                [parent, parent.create_child_client(child)]
                if child and not get_unready_reason(child)
                else [parent]
            )
        return []

    async def _get_owned_child(self, parent: WorkspaceClient) -> Object | None:
        child = await parent.get_child_workspace(self.spec.child_workspace)
        if child and ownership.get_owner(WORKSPACES.get_ref(child), child) != self.owner:
            message = (
                f"its Workspace {self.spec.child_workspace} is no longer owned by this stack. "
                "Rerun the command."
            )
            raise ObjectError(parent.client.cluster, WORKSPACES.get_ref(child), Cause.NOT_OWNED, message)
        return child

    async def _revoke_grants(self, workspace_client: WorkspaceClient) -> list[ObjectError]:
        with suppress(WorkspaceNotReadyError):
            async with workspace_client.translate_api_errors():
                owned_bindings, _ = await workspace_client.client.list_objects(
                    CLUSTER_ROLE_BINDINGS,
                    query={"labelSelector": ownership.build_owner_selector([self.owner])},
                )
                grants = [
                    Change.from_live_object(Retire(), CLUSTER_ROLE_BINDINGS, live)
                    for live in owned_bindings
                    if is_grant(live)
                ]
                return _add_workspace_prefix(
                    workspace_client,
                    await delete_objects(workspace_client.client, self.owner, grants, self.progress),
                )
        return []

    async def _delete_workspace_contents(self, workspace_clients: list[WorkspaceClient]) -> list[ObjectError]:
        """Purge the components in each of `workspace_clients`, then delete the child workspace."""
        with suppress(WorkspaceNotReadyError):
            errors = _flatten_errors(await gather_or_cancel(map(self._purge_workspace, workspace_clients)))
            if errors or not (child := await self._get_owned_child(parent := workspace_clients[0])):
                return errors
            async with parent.translate_api_errors():
                change = Change.from_live_object(Retire(), WORKSPACES, child, timeout=self.timeout)
                return _add_workspace_prefix(
                    parent, await delete_objects(parent.client, self.owner, [change], self.progress)
                )
        return []

    async def _purge_workspace(self, workspace_client: WorkspaceClient) -> list[ObjectError]:
        with suppress(WorkspaceNotReadyError):
            async with workspace_client.translate_api_errors():
                discovery = await discover_resources(workspace_client.client)
                return _add_workspace_prefix(
                    workspace_client,
                    await self._purge_components(
                        workspace_client.client, discovery, PurgeRule(self.spec.component_kinds)
                    ),
                )
        return []

    async def _purge_components(
        self, client: Client, discovery: Discovery, rule: PurgeRule
    ) -> list[ObjectError]:
        list_candidates = partial(list_purge_candidates, client, discovery, rule, self.timeout)
        return await purge_objects(
            client, list_candidates, self.timeout, self.progress, protect_dependents=False
        )


def _flatten_errors(error_lists: list[list[ObjectError]]) -> list[ObjectError]:
    return [error for errors in error_lists for error in errors]


def _add_workspace_prefix(workspace_client: WorkspaceClient, errors: list[ObjectError]) -> list[ObjectError]:
    return [error.with_prefix(f"in workspace {workspace_client.path}, ") for error in errors]
