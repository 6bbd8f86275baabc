"""Runs a chart's hooks as Helm does: one at a time, by weight, each with its delete policy."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tenantry.errors import AggregateError, Cause, ObjectError, TenantryError, raise_cluster_errors
from tenantry.helm.output import parse_annotation_list
from tenantry.kube.apply.delete import delete_with_dependents
from tenantry.kube.apply.executor import apply_changes
from tenantry.kube.client.discovery import DiscoveryCache
from tenantry.kube.client.http import Client
from tenantry.kube.deletion import guards
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change, ProgressCallback, WaitMode
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.kube.model.objects import HOOK_ANNOTATION, GroupKind, Object, ObjectRef, get_annotations
from tenantry.kube.model.operations import Create, DeleteUnowned, Update
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.dry_run import build_change
from tenantry.kube.plan.resolve import DesiredObject, ResourceResolver
from tenantry.rollout.release_record import ReleaseRecord

DELETE_POLICY_ANNOTATION = f"{HOOK_ANNOTATION}-delete-policy"
BEFORE_HOOK_CREATION = "before-hook-creation"
WAIT_MODE_BY_KIND = {("batch", "Job"): WaitMode.READY, ("", "Pod"): WaitMode.COMPLETE}


def select_hooks(event: str, hooks: Iterable[Document]) -> list[Document]:
    """Return those of `hooks` that run on `event`, sorted by weight and then by name."""

    def get_sort_key(hook: Document) -> tuple[int, str]:
        weight = get_annotations(hook.body).get(f"{HOOK_ANNOTATION}-weight", "")
        return int(weight) if re.fullmatch(r"[-+]?[0-9]+", weight) else 0, hook.body["metadata"]["name"]

    return sorted(
        (hook for hook in hooks if event in parse_annotation_list(hook.body, HOOK_ANNOTATION)),
        key=get_sort_key,
    )


def is_recreated(hook: Object) -> bool:
    """Return whether a successful run of `hook` deletes the object from its previous run."""
    kind, policies = (
        ObjectRef.from_object(hook).group_kind,
        parse_annotation_list(hook, DELETE_POLICY_ANNOTATION) or [BEFORE_HOOK_CREATION],
    )
    return _is_deletable(kind) and (
        kind in WAIT_MODE_BY_KIND or BEFORE_HOOK_CREATION in policies or "hook-succeeded" in policies
    )


def _is_deletable(kind: GroupKind) -> bool:
    return kind not in guards.VOLUME_KINDS and get_stage(kind) is not Stage.PREREQUISITES


@dataclass(frozen=True)
class HookRunner:
    client: Client
    discovery: DiscoveryCache
    owner: str
    record: ReleaseRecord
    options: ApplyOptions
    progress: ProgressCallback
    planned_deletes: Mapping[str, Change] = field(default_factory=dict)  # by UID, for their dependents

    async def run_hooks(self, event: str) -> None:
        """Run the hooks of `event` in order. Raise `AggregateError` at the first one that fails."""
        succeeded_hooks: list[DesiredObject] = []
        try:
            for hook in await self._resolve_hooks(event):
                try:
                    await self._run_hook(hook)
                except TenantryError:
                    with suppress(TenantryError):  # report the hook's failure, not the cleanup's
                        await self._apply_delete_policy([hook], "hook-failed")
                        await self._apply_delete_policy(succeeded_hooks, "hook-succeeded")
                    raise
                succeeded_hooks.insert(0, hook)
            await self._apply_delete_policy(succeeded_hooks, "hook-succeeded")
        except TenantryError as error:
            cause = error.format_for_cluster(self.client.cluster)
            raise AggregateError(f"its {event} hook failed: {cause}", [error]) from None

    async def delete_hook_objects(self, event: str, orphaned_refs: Collection[ObjectRef]) -> None:
        """Delete the objects of the `event` hooks, except `orphaned_refs`, which the plan orphans.

        Nothing else would delete them once the release is uninstalled.
        """
        for hook in (hook for hook in await self._resolve_hooks(event) if hook.ref not in orphaned_refs):
            if (live := await self._get_live_object(hook)) and not guards.get_orphan_reason(hook.ref, live):
                await self._delete_object(hook, live)

    async def _resolve_hooks(self, event: str) -> list[DesiredObject]:
        declared = self.record.declare_objects(
            select_hooks(event, self.record.current.output.hooks), self.options
        )
        discovery = await self.discovery.get_discovery_for([item.body for item in declared])
        return list(map(ResourceResolver(discovery, declared).resolve_object, declared))

    async def _run_hook(self, hook: DesiredObject) -> None:
        live, policies = (
            await self._get_live_object(hook),
            parse_annotation_list(hook.body, DELETE_POLICY_ANNOTATION) or [BEFORE_HOOK_CREATION],
        )
        # A Job from an interrupted run is deleted regardless of its policy, or it could never run again.
        if (
            live
            and (BEFORE_HOOK_CREATION in policies or hook.ref.group_kind in WAIT_MODE_BY_KIND)
            and await self._delete_object(hook, live)
        ):
            live = None
        operation = Update(hook.body, hook.digest) if live else Create(hook.create_body, hook.digest)
        change = build_change(operation, hook, live)
        change = replace(change, wait=WAIT_MODE_BY_KIND.get(hook.ref.group_kind, WaitMode.NONE))
        await apply_changes(self.client, self.owner, [change], self.progress)

    async def _apply_delete_policy(self, hooks: Iterable[DesiredObject], policy: str) -> None:
        for hook in hooks:
            if policy in parse_annotation_list(hook.body, DELETE_POLICY_ANNOTATION) and (
                live := await self._get_live_object(hook)
            ):
                await self._delete_object(hook, live)

    async def _get_live_object(self, hook: DesiredObject) -> Object | None:
        live = await self.client.get(hook.api, hook.ref)
        if live and ownership.get_owner(hook.ref, live) != self.owner:
            message = f"{hook.ref} already exists and is not owned by this app. Delete it, then run again."
            raise ObjectError(self.client.cluster, hook.ref, Cause.NOT_OWNED, message)
        return live

    async def _delete_object(self, hook: DesiredObject, live: Object) -> bool:
        """Delete `live`, the object of `hook`. Return False if its kind must not be deleted."""
        if not _is_deletable(hook.ref.group_kind):
            return False
        change = Change.from_live_object(DeleteUnowned(), hook.api, live, timeout=self.options.timeout)
        if planned := self.planned_deletes.get(change.uid):
            change = replace(change, dependents=planned.dependents, orphan_reason=planned.orphan_reason)
        raise_cluster_errors(
            self.client.cluster,
            await delete_with_dependents(self.client, self.owner, [change], self.progress),
        )
        return True
