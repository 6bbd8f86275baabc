"""Classifies desired objects by their live state, so that in-sync objects need no dry run."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from tenantry.kube.client.http import Client
from tenantry.kube.deletion import guards
from tenantry.kube.diff.drift import is_in_sync
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Change
from tenantry.kube.model.field_managers import has_interrupted_update, list_entries
from tenantry.kube.model.ignored_fields import find_default_ignored_fields, preserve_live_values
from tenantry.kube.model.objects import ObjectRef, get_annotations, get_labels, is_terminating
from tenantry.kube.model.operations import Adopt, Replace, Update
from tenantry.kube.model.readiness import has_ttl_after_finished
from tenantry.kube.model.tool_metadata import find_tool, list_tracking_paths
from tenantry.kube.plan.autoscaling import REPLICAS, find_autoscaled_refs
from tenantry.kube.plan.context import PlanContext
from tenantry.kube.plan.resolve import DesiredObject


@dataclass
class Classification:
    missing: dict[ObjectRef, DesiredObject] = field(default_factory=dict)  # includes terminating objects
    needs_dry_run: dict[ObjectRef, DesiredObject] = field(default_factory=dict)
    in_sync: list[DesiredObject] = field(default_factory=list)
    unowned: list[DesiredObject] = field(default_factory=list)


async def classify_objects(
    client: Client, context: PlanContext, deleted_refs: Collection[ObjectRef]
) -> Classification:
    """Classify the desired objects of `context`. `deleted_refs` are the objects that this run deletes."""
    classification = Classification()
    patched_refs = {change.ref for change in context.pre_apply_changes}
    terminating_refs = {
        ref for ref in context.desired if ref in context.live and is_terminating(context.live[ref])
    }
    for ref, desired in context.desired.items():
        if ref not in context.live:
            # A Job that ttlSecondsAfterFinished has deleted must not be recreated, which would rerun it.
            if not (has_ttl_after_finished(desired.body) and desired.digest in context.get_last_applied(ref)):
                classification.missing[ref] = desired
        elif terminating_refs and not terminating_refs.isdisjoint(
            [ref, *context.resolver.list_prerequisites(ref)]
        ):
            classification.missing[ref] = desired
        elif ref not in context.owner_set_by_ref and not _can_adopt(context, desired):
            classification.unowned.append(desired)
        else:
            if ignored := find_default_ignored_fields(ref.group_kind, desired.body, context.live[ref]):
                desired = replace(desired, ignored=desired.ignored | ignored)
            if ref not in patched_refs and _is_up_to_date(context, desired):
                classification.in_sync.append(desired)
            else:
                classification.needs_dry_run[ref] = desired
    candidates = classification.needs_dry_run.values()
    for ref in await find_autoscaled_refs(
        client, context.resolver.discovery, candidates, context.desired, context.live, deleted_refs
    ):
        desired = classification.needs_dry_run[ref]
        classification.needs_dry_run[ref] = replace(desired, ignored=desired.ignored | REPLICAS)
        if _is_up_to_date(context, classification.needs_dry_run[ref]):
            classification.in_sync.append(classification.needs_dry_run.pop(ref))
    return classification


def classify_change(
    context: PlanContext, desired: DesiredObject, dry_run_change: Change[Update | Replace]
) -> Change | None:
    """Return `dry_run_change`, adjusted for the owner of `desired` in `context`, or None if it is a no-op."""
    ref = desired.ref
    live, owner_set = context.live[ref], context.owner_set_by_ref.get(ref)
    operation = dry_run_change.operation
    if isinstance(operation, Replace):
        return (
            dry_run_change
            if owner_set is not None
            else replace(dry_run_change, reason=f"adopted, and {dry_run_change.reason}")
        )
    if owner_set is None or ownership.get_applied_fields(live) is None:
        previous_owner = (ownership.get_owner(ref, live) if owner_set is None else None) or find_tool(live)
        tracking_paths = list_tracking_paths(live)
        fields = tuple(item for item in dry_run_change.fields if item.key_path not in tracking_paths)
        change: Change = replace(dry_run_change, fields=fields)
        adopt = Adopt(operation.body, operation.digest, operation.ignored, operation.client_side)
        return replace(change, operation=adopt, reason=f"from {previous_owner}" if previous_owner else "")
    if owner_set != context.declaring_set_by_ref[ref]:
        return replace(dry_run_change, reason=f"moves here from {owner_set}")
    if operation.client_side and (managers := operation.client_side.previous_managers):
        return replace(dry_run_change, reason=f"takes over the fields of {', '.join(managers)}")
    if dry_run_change.fields:
        return dry_run_change
    return (
        None
        if _has_current_ownership_metadata(context, desired) and not has_interrupted_update(live)
        else replace(dry_run_change, reason="ownership metadata only")
    )


def _can_adopt(context: PlanContext, desired: DesiredObject) -> bool:
    ref = desired.ref
    if decision := context.check_adoption(desired):
        return decision.is_allowed
    is_namespace_declared = all(
        prerequisite in context.desired for prerequisite in context.resolver.list_prerequisites(ref)
    )
    is_unowned_default = (
        guards.is_namespace_default(ref)
        and is_namespace_declared
        and not ownership.get_owner(ref, context.live[ref])
    )
    release = get_annotations(desired.body).get(ownership.RELEASE_ANNOTATION)
    return (
        is_unowned_default
        or ownership.is_orphaned_by_release(release, context.live[ref])
        or desired.options.allows_adoption(ref)
    )


def _has_current_ownership_metadata(context: PlanContext, desired: DesiredObject) -> bool:
    live = context.live[desired.ref]
    owner_and_digest = (
        get_labels(live).get(ownership.OWNER_LABEL),
        get_annotations(live).get(ownership.DIGEST_ANNOTATION),
    )
    return owner_and_digest == (context.get_owner_id(desired.ref), desired.digest)


def _is_up_to_date(context: PlanContext, desired: DesiredObject) -> bool:
    live = context.live[desired.ref]
    return (
        _has_current_ownership_metadata(context, desired)
        and is_in_sync(preserve_live_values(desired.body, live, desired.ignored), live)
        and not context.should_rerun(desired.ref)
        # Most objects have a single entry.
        and not (
            len(list_entries(live)) > 1
            and (has_interrupted_update(live) or context.list_previous_managers(desired))
        )
    )
