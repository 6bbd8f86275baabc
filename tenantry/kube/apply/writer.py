"""Writes single objects with server-side apply, and tracks those that are not ready yet."""

import asyncio
from collections.abc import Collection
from typing import Any

from tenantry.errors import TenantryError
from tenantry.kube.apply.managed_fields import take_over_fields
from tenantry.kube.client.client_side_update import send_client_side_update
from tenantry.kube.client.http import ApiError, Client
from tenantry.kube.client.workspaces import strip_creator_annotation
from tenantry.kube.deletion import guards
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change, WaitMode
from tenantry.kube.model.conditions import READY
from tenantry.kube.model.field_managers import has_interrupted_update
from tenantry.kube.model.ignored_fields import preserve_live_values
from tenantry.kube.model.merge import ClientSideUpdate, find_stale_fields
from tenantry.kube.model.objects import CRD, WORKSPACE, Object, ObjectRef, with_metadata
from tenantry.kube.model.operations import Await, WriteInPlace, WriteOperation, get_applied_body
from tenantry.kube.model.ownership import FIELD_MANAGER
from tenantry.kube.status.health import NO_CONTEXT

# Rejections that end when a controller or an API server cache has observed the writes of an earlier stage.
TRANSIENT_ERROR_MESSAGES = (
    "status unknown for quota",
    "error looking up service account",
    "no PriorityClass with name",
)
MAX_APPLY_ATTEMPTS = 20
RETRY_DELAY_SECONDS = 0.25


class ObjectWriter:
    def __init__(self, client: Client, owner: str, changed_crd_names: set[str]) -> None:
        self.client, self.owner, self.changed_crd_names = client, owner, changed_crd_names
        self.last_applied: dict[ObjectRef, tuple[Any, ...]] = {}
        self._unready_changes: dict[ObjectRef, Change] = {}

    def pop_unready_changes(self, only_refs: Collection[ObjectRef] | None = None) -> list[Change]:
        """Remove and return the written changes that were not ready: all, or those of `only_refs`."""
        refs = [ref for ref in self._unready_changes if only_refs is None or ref in only_refs]
        return [self._unready_changes.pop(ref) for ref in refs]

    async def write_change(self, change: Change[WriteOperation | Await]) -> None:
        """Apply `change` unless it is an AWAIT, record it in `last_applied`, and queue it if not ready."""
        operation, live = change.operation, None
        if not isinstance(operation, Await):
            live = await self._apply_with_retries(change, operation)
            if change.action is Action.ADOPT or has_interrupted_update(live) or _is_new_workspace(change):
                await take_over_fields(self.client, change.api, live)
        body = get_applied_body(operation)
        removal_annotations = ownership.get_removal_annotations(body) if body else {}
        entry = live["metadata"]["uid"] if live else change.uid, operation.digest
        self.last_applied[change.ref] = (*entry, removal_annotations) if removal_annotations else entry
        should_wait = change.wait is not WaitMode.NONE or change.ref.group_kind == CRD
        if should_wait and (live is None or NO_CONTEXT.compute_change_health(change, live) != READY):
            self._unready_changes[change.ref] = change

    async def _apply_with_retries(self, change: Change, operation: WriteOperation) -> Object:
        """Apply `operation` with a precondition, so that another owner's new object is never overwritten."""
        body = ownership.add_ownership_metadata(operation.body, self.owner, operation.digest)
        uid = change.uid if change.action in (Action.ADOPT, Action.CHANGE) else ""
        if _is_new_workspace(change):
            uid, body = await self._create_workspace(change, body), strip_creator_annotation(body)
        attempt_count = 0
        while True:
            try:
                if uid and isinstance(operation, WriteInPlace):
                    return await self._update_object(change, operation, with_metadata(body, uid=uid))
                return await self.client.apply_object(
                    change.api, with_metadata(body, uid=uid) if uid else body, create=not uid
                )
            except ApiError as error:
                attempt_count += 1
                is_conflict = error.code == 409 or any(
                    cause.get("field") == "metadata.uid" for cause in error.causes
                )
                if attempt_count == MAX_APPLY_ATTEMPTS or not (
                    is_conflict or self._is_transient_error(change, error)
                ):
                    raise
            if is_conflict:
                uid = await self._read_owned_uid(change)
            await asyncio.sleep(RETRY_DELAY_SECONDS if attempt_count > 1 else 0)

    async def _update_object(self, change: Change, operation: WriteInPlace, body: Object) -> Object:
        """Apply `body`, which has the UID to check, after any client-side update that `operation` needs."""
        client, api, ignored = self.client, change.api, operation.ignored

        async def read_live() -> Object | None:
            live = await client.get(api, change.ref)
            return live if live and live["metadata"]["uid"] == body["metadata"]["uid"] else None

        async def apply_body(
            update: ClientSideUpdate | None, live: Object | None, has_fallback: bool
        ) -> Object:
            applied_body = body
            if live and update:
                live = await send_client_side_update(client, api, body, live, ignored, update)
            if live and ignored:
                resource_version = live["metadata"]["resourceVersion"]
                applied_body = with_metadata(
                    preserve_live_values(body, live, ignored), resourceVersion=resource_version
                )
            return await client.apply_object(api, applied_body, has_fallback=has_fallback)

        # No dry run can check an object against a CRD that changes in the same run.
        has_fallback = self._has_new_schema(change) and not operation.client_side
        live = await read_live() if ignored or operation.client_side else None
        try:
            return await apply_body(operation.client_side, live, has_fallback)
        except ApiError as error:
            if (
                not has_fallback
                or not error.may_be_merge_error
                or error.is_schema_error
                or not (live := await read_live())
            ):
                raise
        stale_fields = find_stale_fields(
            preserve_live_values(body, live, ignored, omit_unowned=False), live, ()
        )
        return await apply_body(ClientSideUpdate([], stale_fields), live, False)

    def _has_new_schema(self, change: Change) -> bool:
        return f"{change.api.plural}.{change.api.group}" in self.changed_crd_names

    async def _create_workspace(self, change: Change, body: Object) -> str:
        """POST `body` and return the UID. After an apply, the next apply would remove create-only fields."""
        try:
            query = {"fieldManager": FIELD_MANAGER}
            created = await self.client.send_request("POST", change.api.build_path(), body, query=query)
            return str(created["metadata"]["uid"])
        except ApiError as error:
            if error.code == 409 and (uid := await self._read_owned_uid(change)):
                return uid
            raise

    def _is_transient_error(self, change: Change, error: ApiError) -> bool:
        return (self._has_new_schema(change) and error.code in (400, 404, 422)) or any(
            message in str(error) for message in TRANSIENT_ERROR_MESSAGES
        )

    async def _read_owned_uid(self, change: Change) -> str:
        """Return the live UID for `change`, or "" if there is none. Raise if it must not be overwritten."""
        live = await self.client.get(change.api, change.ref)
        if live is None:
            return ""
        uid, live_owner = str(live["metadata"]["uid"]), ownership.get_owner(change.ref, live)
        if uid == change.uid and change.action in (Action.CREATE, Action.REPLACE):
            raise TenantryError("the previous object with this name still exists")
        if (
            uid == change.uid
            or live_owner == self.owner
            or (guards.is_namespace_default(change.ref) and not live_owner)
        ):
            return uid
        raise TenantryError(
            f"{live_owner or 'another client'} created it after planning, and it is not owned by this stack"
        )


def _is_new_workspace(change: Change) -> bool:
    return change.action is Action.CREATE and change.ref.group_kind == WORKSPACE
