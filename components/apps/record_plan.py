"""Computes the next record of a release, and the release event that produces it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from components.apps.adoption import HelmHandover, index_objects, resolve_refs
from components.apps.desired_revision import DesiredRevision
from components.apps.release_secrets import ReleaseSecrets
from components.apps.spec import AppSpec
from components.apps.targets import Target
from components.framework.declare import DeclareContext
from tenantry.helm.render_cache import Render
from tenantry.helm.render_request import RenderRequest
from tenantry.kube.client.listing import get_objects
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.kube.model.readiness import has_ttl_after_finished
from tenantry.kube.model.stages import WORKLOAD_KINDS
from tenantry.kube.plan.resolve import ResourceResolver
from tenantry.rollout.lost_record import (
    is_installed,
    list_release_objects,
    match_output,
    recover_render,
    restore_passwords,
)
from tenantry.rollout.release_record import ReleaseEvent, ReleaseRecord


class RecordPlan(NamedTuple):
    event: ReleaseEvent
    record: ReleaseRecord
    is_rebuilt: bool = False  # the release is installed, but its record was deleted


@dataclass(frozen=True)
class RecordPlanner:
    """Plans the release records of one app on one cluster."""

    app: str
    config_path: str
    spec: AppSpec
    desired: DesiredRevision
    context: DeclareContext
    release_secrets: ReleaseSecrets

    async def plan_from_record(self, old_record: ReleaseRecord, request: RenderRequest) -> RecordPlan:
        """Plan the transition from `old_record` to the render of `request`."""
        was_installed = old_record.pending_event not in (ReleaseEvent.INSTALL, ReleaseEvent.DELETE)
        is_incomplete = old_record.pending_event not in (ReleaseEvent.NONE, ReleaseEvent.RECONCILE) or (
            old_record.rollout_id == self.desired.rollout_id and old_record.previous
        )
        request = replace(request, revision=old_record.revision + 1 if was_installed else 1)
        # Reuse the previous render only to revert an incomplete rollout. After a completed rollout,
        # its generated values can be stale.
        known_renders = [old_record.current, old_record.previous if is_incomplete else None]
        render = await self.release_secrets.render_cache.get_render(
            request, filter(None, known_renders), is_upgrade=was_installed
        )
        if render is old_record.current:
            event, new_record = old_record.pending_event, msgspec.structs.replace(old_record, app=self.app)
        else:
            event = ReleaseEvent.ROLLBACK if self.spec.rollback_to else ReleaseEvent.UPGRADE
            new_record = self._build_record(
                request, render, old_record.previous if is_incomplete else old_record.current
            )
        record = msgspec.structs.replace(
            new_record, last_applied=old_record.last_applied, helm_namespace=old_record.helm_namespace
        )
        return RecordPlan(event if was_installed else ReleaseEvent.INSTALL, record)

    async def plan_without_record(
        self, target: Target, request: RenderRequest, handover: HelmHandover | None
    ) -> RecordPlan:
        """Plan an install of `request` on `target`, or an adoption, from Helm if there is a `handover`.

        If this stack installed the release and only its record was deleted, rebuild the record instead.
        """
        context, render_cache = self.context, self.release_secrets.render_cache
        stored_secrets = self.release_secrets.get_stored_secret_objects(request)
        render = await (
            handover.build_render(render_cache, request)
            if handover
            else render_cache.get_render(request, [], is_upgrade=False)
        )
        live_objects = []
        if context.stored or context.removed_components or self.spec.adopt:
            inventory_kinds = context.stored.record.kinds if context.stored else ()
            live_objects = await list_release_objects(
                context.client, context.discovery, request, render.output, inventory_kinds
            )
        if is_installed(live_objects):
            return await self._rebuild_record(target, request, [*live_objects, *stored_secrets])
        if handover:
            return await self._plan_helm_adoption(request, render, handover)
        if self.spec.adopt and (plan := await self._plan_adoption(request, render)):
            return plan
        if stored_secrets:  # a remaining PersistentVolumeClaim can contain data that needs these passwords
            if self._is_unchanged(target, request):
                render = await recover_render(render_cache, request, stored_secrets, is_upgrade=False)
            else:
                render = await restore_passwords(render_cache, request, render, stored_secrets)
        return RecordPlan(ReleaseEvent.INSTALL, self._build_record(request, render))

    async def _read_live_objects(self, render: Render, namespace: str) -> dict[ObjectRef, Object]:
        api_by_ref = resolve_refs(self.context, [*render.output.objects, *render.output.hooks], namespace)
        return await get_objects(self.context.client, api_by_ref)

    async def _plan_adoption(self, request: RenderRequest, render: Render) -> RecordPlan | None:
        """Plan the adoption of the objects of `render`, with their generated values, if any exists."""
        live_by_ref = await self._read_live_objects(render, request.namespace)
        if not is_installed(live_objects := list(live_by_ref.values())):
            return None
        refs = resolve_refs(self.context, render.output.objects, request.namespace)
        has_workload = any(ref.group_kind in WORKLOAD_KINDS for ref in refs.keys() & live_by_ref.keys())
        is_running = has_workload or refs.keys() <= live_by_ref.keys()
        event = ReleaseEvent.UPGRADE if is_running else ReleaseEvent.INSTALL
        render_cache = self.release_secrets.render_cache
        current = await recover_render(render_cache, request, live_objects, is_upgrade=False)
        return RecordPlan(event, self._build_record(request, current))

    async def _plan_helm_adoption(
        self, request: RenderRequest, render: Render, handover: HelmHandover
    ) -> RecordPlan:
        """Plan the adoption of the release of `handover`, whose base revision is `render`."""
        render_cache = self.release_secrets.render_cache
        # A later revision that failed, or a rotation, can have replaced the values in Helm's manifest.
        live_by_ref = await self._read_live_objects(render, request.namespace)
        live_output = match_output(render.output, list(live_by_ref.values()), request.namespace)
        current = await render_cache.rerender_release(request, render, [live_output])
        request = replace(request, revision=handover.history.newest_revision)
        if handover.is_deployed and index_objects(render) == index_objects(current):
            return RecordPlan(ReleaseEvent.ADOPT, self._build_record(request, current, render))
        request = replace(request, revision=request.revision + 1)
        current = await render_cache.rerender_as_upgrade(request, current)
        return RecordPlan(ReleaseEvent.UPGRADE, self._build_record(request, current, render))

    async def _rebuild_record(
        self, target: Target, request: RenderRequest, existing_objects: list[Object]
    ) -> RecordPlan:
        render_cache = self.release_secrets.render_cache
        revision = self.release_secrets.get_stored_revision(request)
        revisions = self.desired.history.revisions or [self.desired.revision]
        requests = [self.release_secrets.requests.build_recorded_request(target, item) for item in revisions]
        last_request = requests[-1]
        was_upgraded = revision > 1 or any(
            (item.chart_digest, recorded_request) != (revisions[-1].chart_digest, last_request)
            for item, recorded_request in zip(revisions, requests, strict=True)
        )
        if not self._is_unchanged(target, request):
            request, last_request = (
                replace(request, revision=revision + 1),
                replace(last_request, revision=revision),
            )
            last_render_cache = self.release_secrets.last_render_cache
            previous = await recover_render(
                last_render_cache, last_request, existing_objects, is_upgrade=was_upgraded
            )
            current = await render_cache.get_render(request, [], is_upgrade=True)
            current = await restore_passwords(render_cache, request, current, existing_objects)
            return RecordPlan(
                ReleaseEvent.UPGRADE, self._build_record(request, current, previous), is_rebuilt=True
            )
        request = replace(request, revision=revision)
        record = self._build_record(
            request, await recover_render(render_cache, request, existing_objects, is_upgrade=was_upgraded)
        )
        # A Job that was deleted after its ttlSecondsAfterFinished must not run again.
        options = self.spec.build_apply_options(self.config_path, target.namespace)
        jobs = [
            document for document in record.current.output.objects if has_ttl_after_finished(document.body)
        ]
        resolved_jobs = map(
            ResourceResolver(self.context.discovery, ()).resolve_object, record.declare_objects(jobs, options)
        )
        last_applied = {job.ref.key: ["", job.digest] for job in resolved_jobs}
        return RecordPlan(
            ReleaseEvent.RECONCILE,
            msgspec.structs.replace(record, last_applied=last_applied),
            is_rebuilt=True,
        )

    def _is_unchanged(self, target: Target, request: RenderRequest) -> bool:
        """Return whether `target` has the same chart and `request` in the last revision, if there is one."""
        last_revision = (self.desired.history.revisions or [self.desired.revision])[-1]
        return last_revision.chart_digest == self.desired.revision.chart_digest and (
            self.release_secrets.requests.build_recorded_request(target, last_revision) == request
        )

    def _build_record(
        self, request: RenderRequest, current: Render, previous: Render | None = None
    ) -> ReleaseRecord:
        return ReleaseRecord(
            self.app,
            request.namespace,
            request.release,
            current,
            previous,
            self.desired.rollout_id,
            revision=request.revision,
        )
