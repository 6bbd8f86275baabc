"""Computes the desired content and the release event for each of an app's releases on one cluster."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import msgspec

from components.apps.adoption import HelmHandover, HelmHistoryIndex, plan_hook_adoption
from components.apps.desired_revision import DesiredRevision
from components.apps.record_plan import RecordPlanner
from components.apps.release_secrets import ReleaseSecrets
from components.apps.requests import RequestBuilder
from components.apps.spec import AppSpec
from components.apps.targets import Target
from components.framework.declare import DeclareContext
from components.framework.state import ReleaseData
from components.framework.update_plan import uses_update_plan
from tenantry.errors import (
    AggregateError,
    Cause,
    ClusterUnreachableError,
    HelmError,
    ObjectError,
    TenantryError,
    format_errors,
)
from tenantry.helm.install_only import depends_on_event, find_install_only_fields
from tenantry.helm.render_cache import RenderCache
from tenantry.helm.sensitive_fields import find_generated_values, redact_render_error
from tenantry.kube.client.listing import get_objects, list_in_namespaces
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.engine.payload import ChangeList
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import ApplyOptions
from tenantry.kube.model.object_rules import ObjectSelector
from tenantry.kube.model.objects import SECRETS, ApiResource, Object, ObjectRef, get_labels
from tenantry.rollout.payload import TargetStep
from tenantry.rollout.release_record import (
    MAX_RECORD_BYTES,
    RECORD_LABEL,
    ReleaseEvent,
    ReleaseRecord,
    decode_release_record,
    get_record_ref,
)
from tenantry.rollout.revisions import COMPONENT_PREFIX


@dataclass
class ReleasePlanner:
    app: str
    config_path: str
    spec: AppSpec
    desired: DesiredRevision
    requests: RequestBuilder
    context: DeclareContext
    secrets: Collection[str]
    helm_histories: HelmHistoryIndex
    # The values that the chart generated in new renders. Collected only if an update plan is in use.
    generated_values: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    async def plan_steps(
        self, targets: Sequence[Target], pending_resources: Sequence[ApiResource]
    ) -> tuple[dict[Target, TargetStep], ReleaseData]:
        """Return the step for each of `targets`, and the release data to store in the state.

        Each step has its event, and only its adoption patches as changes: the engine plans the other changes.
        `pending_resources` are the API resources that other components add in this update.
        """
        client, steps, errors = self.context.client, dict[Target, TargetStep](), dict[Target, TenantryError]()
        records, server_version = await gather_or_cancel(
            [self._read_records(targets), client.send_request("GET", "/version")]
        )

        async def try_plan_step(target: Target) -> None:
            try:
                live_record = records.get(get_record_ref(target.namespace, target.release).key)
                steps[target] = await self._plan_step(target, live_record, render_cache, release_secrets)
            except ClusterUnreachableError:
                raise
            except TenantryError as error:
                errors[target] = error

        async with AsyncExitStack() as exit_stack:
            render_cache = RenderCache(
                self.desired.chart,
                client,
                self.context.discovery,
                server_version,
                pending_resources,
                self.context.run_context.merger,
                exit_stack,
                self.context.run_context.is_reconcile_run,
            )
            release_secrets = ReleaseSecrets(
                COMPONENT_PREFIX + self.app,
                self.desired,
                self.requests,
                self.context,
                render_cache,
                self.secrets,
            )
            await gather_or_cancel(map(try_plan_step, targets))
        if errors:
            raise self._aggregate_errors(errors, client.cluster)
        return steps, release_secrets.get_results()

    def _aggregate_errors(self, errors: Mapping[Target, TenantryError], cluster: str) -> AggregateError:
        """Report each distinct message of `errors` once, with its targets, whose names include `cluster`."""
        targets_by_message: dict[str, list[str]] = {}
        for target, error in errors.items():
            message = error.format_for_cluster(cluster).rstrip(".")
            targets_by_message.setdefault(message, []).append(str(target))
        lines = [
            f"{format_names(sorted(targets))}: {message}." for message, targets in targets_by_message.items()
        ]
        return AggregateError(format_errors(f"app {self.app}", sorted(lines)), errors.values())

    async def _read_records(self, targets: Sequence[Target]) -> Object:
        refs = {get_record_ref(target.namespace, target.release): SECRETS for target in targets}
        selector = f"{RECORD_LABEL},{ownership.APP_LABEL}={self.app}"
        records_by_ref = await list_in_namespaces(
            self.context.client, SECRETS, {ref.namespace for ref in refs}, selector
        )
        records_by_ref |= await get_objects(
            self.context.client, {ref: api for ref, api in refs.items() if ref not in records_by_ref}
        )
        return {ref.key: live for ref, live in records_by_ref.items()}

    def _validate_other_owner(
        self, ref: ObjectRef, owner: str | None, key: str, options: ApplyOptions
    ) -> None:
        """Raise ObjectError unless `options` adopt the release `key`. Its record `ref` has `owner`."""
        if skipped := next((item for item in self.context.state.components if item.owner == owner), None):
            unit = skipped.units[0] or skipped.component
            message = f"belongs to {unit}, which this run skips. To move it, include both units in one run"
        elif not options.adopt:
            message = f"belongs to another stack ({owner}). To adopt it, set {self.config_path}.adopt to true"
        else:
            return
        raise ObjectError(self.context.client.cluster, ref, Cause.NOT_OWNED, f"release {key} {message}")

    async def _find_handover(
        self, target: Target, old_record: ReleaseRecord | None, *, is_adopting: bool
    ) -> HelmHandover | None:
        """Return the Helm release of `target`. Only an adoption searches all namespaces for its records."""
        histories = await self.helm_histories.list_histories(self.context.client, target.release)
        namespaces = (target.namespace, old_record and old_record.helm_namespace)
        candidates = (item for item in histories if is_adopting or item.storage_namespace in namespaces)
        handover = await HelmHandover.find_release(self.context, candidates, target.namespace)
        if not handover:
            return None
        if self.context.run_context.is_reconcile_run:  # it can run during an export, or with an old `adopt`
            belongs_to_helm = handover.is_exported or not old_record
        else:
            belongs_to_helm = handover.is_exported and not old_record and not is_adopting
        if belongs_to_helm:
            raise TenantryError(
                "the release belongs to Helm. Remove the app or, to take the release back, run pulumi up "
                f"with {self.config_path}.adopt"
            )
        return handover

    async def _plan_step(
        self,
        target: Target,
        live_record: Object | None,
        render_cache: RenderCache,
        release_secrets: ReleaseSecrets,
    ) -> TargetStep:
        options = self.spec.build_apply_options(self.config_path, target.namespace)
        request = self.requests.build_request(target)
        owner = ownership.get_owner(ObjectRef.from_object(live_record), live_record) if live_record else None
        is_orphaned = live_record and not owner and live_record.get("type") == RECORD_LABEL
        if live_record and is_orphaned and RECORD_LABEL not in get_labels(live_record):
            live_record = None  # its labels were removed, so the record is rebuilt as if it had been deleted
        if live_record and not is_orphaned and owner not in self.context.owners:
            self._validate_other_owner(ObjectRef.from_object(live_record), owner, request.key, options)
        old_record = decode_release_record(live_record) if live_record else None
        is_owned = self.context.stored and owner == self.context.stored.record.owner
        is_adopting = bool(options.adopt) and not (old_record and is_owned and not old_record.pending_event)
        handover = await self._find_handover(target, old_record, is_adopting=is_adopting)
        if adopted_release := handover if handover and is_adopting and handover.is_installed else None:
            adopted_release.reject_pending_operation()
            # After an attempt that failed before it applied an object, Helm's are still the live ones.
            if is_owned and old_record and not old_record.last_applied:
                old_record = None

        planner = RecordPlanner(
            self.app, self.config_path, self.spec, self.desired, self.context, release_secrets
        )
        try:
            if old_record:
                event, new_record, is_rebuilt = await planner.plan_from_record(old_record, request)
            else:
                event, new_record, is_rebuilt = await planner.plan_without_record(
                    target, request, adopted_release
                )
        except HelmError as error:
            message = await redact_render_error(
                render_cache, request, self.secrets, str(error), is_upgrade=bool(old_record)
            )
            raise TenantryError(message) from None
        if is_rebuilt:
            self.notes.append(f"the record of release {request.key} is missing, and is rebuilt")
        await release_secrets.register_release(
            target, request, old_record.current if old_record else None, new_record.current
        )
        if old_record and old_record.current.output.objects and not self.desired.chart.has_templates:
            raise TenantryError(
                "the chart has no templates, so its objects would be retired. Restore them, or remove the app"
            )
        if uses_update_plan() and not (
            old_record and new_record.current in (old_record.current, old_record.previous)
        ):
            self.generated_values |= await find_generated_values(render_cache, request, new_record.current)
        if event and len(str(new_record.current)) > MAX_RECORD_BYTES // 2:
            new_record.compress_record()  # raises if the compressed record exceeds the size limit

        if new_record.install_only_fields is msgspec.UNSET and depends_on_event(
            render_cache, new_record.current
        ):
            fields = await find_install_only_fields(render_cache, request, new_record.current)
            new_record = msgspec.structs.replace(new_record, install_only_fields=fields)
        if new_record.install_only_fields:
            rules = tuple(
                (ObjectSelector(ref.group, ref.kind, None, ref.name), ignored)
                for ref, ignored in new_record.install_only_fields
            )
            options = msgspec.structs.replace(options, ignore_rules=options.ignore_rules + rules)

        patches = (
            await plan_hook_adoption(self.context, new_record, options) if is_adopting or not is_owned else []
        )
        if handover and (adopted_release or handover.shares_objects(new_record)):
            patches += handover.history.plan_hiding()
            self.notes += await handover.list_notes(new_record, is_adopting=is_adopting)
            new_record = msgspec.structs.replace(
                new_record,
                revision=max(new_record.revision, handover.history.newest_revision),
                helm_namespace=handover.history.storage_namespace,
            )
        is_resumed = bool(
            old_record
            and old_record.rollout_id == self.desired.rollout_id
            and (old_record.pending_event or old_record.current != old_record.previous)
        )
        event = event or (ReleaseEvent.RECONCILE if old_record and not is_owned else ReleaseEvent.NONE)
        return TargetStep(
            target.cluster,
            str(target),
            event,
            new_record,
            options,
            ChangeList(patches),
            is_new=not old_record and event is ReleaseEvent.INSTALL,
            is_resumed=is_resumed,
        )
