"""Plans all object sets of a stack against the live state of one cluster, without writing to it.

The sets are planned together because an object can move between sets, or need a CRD from another set.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from tenantry.errors import Cause, ObjectError, raise_cluster_errors
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.client.http import Client
from tenantry.kube.client.listing import get_objects
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.deletion.candidates import list_purge_candidates
from tenantry.kube.deletion.owner_reader import OwnerReader
from tenantry.kube.diff.formatting import MAX_NAME_COUNT, format_names
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.deletion_policy import is_grant
from tenantry.kube.model.object_rules import NO_RULES, ObjectRules
from tenantry.kube.model.objects import NAMESPACE, GroupKind, Object, ObjectRef, is_terminating
from tenantry.kube.model.operations import Update
from tenantry.kube.plan.admission import add_webhook_backends
from tenantry.kube.plan.classify import classify_objects
from tenantry.kube.plan.context import ObjectSets, PlanContext
from tenantry.kube.plan.dependents import add_dependents, list_remaining_claims
from tenantry.kube.plan.dry_run import DryRunner
from tenantry.kube.plan.live_state import read_live_objects
from tenantry.kube.plan.prune import plan_prunes
from tenantry.kube.plan.resolve import DesiredObject
from tenantry.kube.plan.validate import dry_run_plan
from tenantry.kube.status.diagnostics import diagnose_pending_deletion
from tenantry.kube.status.partial_failure import drop_deleted_namespace_errors


@dataclass
class ObjectSetPlan:
    changes: list[Change]
    notes: list[str]
    timeout: float
    # The kinds and namespaces of the objects that have this set's owner label, now or after the apply.
    kinds: set[GroupKind]
    namespaces: set[str] = field(default_factory=set)
    objects: dict[ObjectRef, Object] = field(default_factory=dict)
    owned_objects: dict[ObjectRef, Object] = field(default_factory=dict)  # live state, before the apply
    config_paths: dict[ObjectRef, str] = field(default_factory=dict)  # of the entry that declares each object
    rules: dict[ObjectRef, ObjectRules] = field(default_factory=dict)  # of the objects that have any
    isolate_namespace_errors: bool = False
    errors: list[ObjectError] = field(default_factory=list)  # only with `isolate_namespace_errors`


async def plan_object_sets(
    client: Client, discovery: Discovery, sets: ObjectSets, *, preview: bool
) -> dict[str, ObjectSetPlan]:
    """Return the plan for each of `sets`, or raise one error that lists every blocking error.

    With `preview`, dry-run every create and delete instead of a sample.
    """
    context = PlanContext(discovery, sets)
    raise_cluster_errors(client.cluster, [*context.resolve_objects(), *_find_delete_conflicts(context)])
    context.note_unused_rules()
    records = [record for _, record in sets.values()]
    context.set_live_objects(
        await read_live_objects(
            client, context.resolver, records, context.transient_objects | context.desired
        )
    )
    context.add_unlabelled_objects(await get_objects(client, context.list_missing_recorded()))
    plans, reader = _initialize_plans(context), OwnerReader(client, discovery)
    for set_name, plan in plans.items():
        purge_queries = (
            list_purge_candidates(client, discovery, rule, plan.timeout)
            for rule in sets[set_name][0].purge_rules
        )
        plan.changes += [change for purges in await gather_or_cancel(purge_queries) for change in purges]
    purges = [change for plan in plans.values() for change in plan.changes if change.action is Action.PURGE]
    for set_name, prunes in (await plan_prunes(reader, context, purges)).items():
        plans[set_name].changes += prunes
    root_changes = (change for plan in plans.values() for change in plan.changes if not change.workspace_path)
    deletes = [change for change in root_changes if change.action in (Action.RETIRE, Action.PURGE)]

    for ref in context.remove_namespace_bound_objects(
        {change.ref.name for change in deletes if change.ref.group_kind == NAMESPACE}
    ):
        del plans[context.declaring_set_by_ref[ref]].objects[ref]

    classification = await classify_objects(client, context, {change.ref for change in deletes})
    dry_runner = DryRunner(
        client, context, classification.missing, {*classification.missing, *classification.needs_dry_run}
    )
    changes, errors_by_ref = await dry_run_plan(dry_runner, classification, deletes, preview)
    invalid_refs = _find_rejected_in_all_namespaces(context, errors_by_ref)
    errors_by_ref |= {
        desired.ref: _build_ownership_error(context, desired)
        for desired in (*classification.unowned, *_list_unowned_transient_objects(context))
    }
    excluded_refs = set[ObjectRef]()
    for plan in (plan for plan in plans.values() if plan.isolate_namespace_errors):
        isolated_errors = {
            ref: errors_by_ref.pop(ref)
            for ref in errors_by_ref.keys() - invalid_refs
            if ref in plan.objects or ref in plan.owned_objects
        }
        excluded_refs |= _exclude_failed_namespaces(client.cluster, plan, isolated_errors)
    changes = [change for change in changes if change.ref not in excluded_refs]
    raise_cluster_errors(client.cluster, sorted(errors_by_ref.values(), key=str))

    for change in add_webhook_backends(context, changes):
        plans[context.declaring_set_by_ref[change.ref]].changes.append(change)
        if change.action is not Action.AWAIT and (items := context.desired[change.ref].dropped_items):
            context.add_note(
                change.ref, f"{change.ref} repeats {format_names(items)}, so the last one applies"
            )
    changes_by_set = await add_dependents(
        reader, context, {set_name: plan.changes for set_name, plan in plans.items()}
    )
    for set_name, plan in plans.items():
        plan.changes = changes_by_set[set_name]
        plan.notes += sorted(context.notes_by_set[set_name])
        if claim_paths := await list_remaining_claims(reader, context, plan.changes):
            plan.notes.append(
                "these PersistentVolumeClaims and their data are retained: "
                f"{format_names(claim_paths, MAX_NAME_COUNT)}"
            )
        plan.errors = await drop_deleted_namespace_errors(client, plan.errors)
        plan.changes = [
            _prioritize_webhook_change(change) if change.ref in dry_runner.failing_webhook_refs else change
            for change in plan.changes
        ]
        plan.changes = [
            replace(change, is_early=True) if _is_grant_update(change) else change for change in plan.changes
        ]
        plan.changes.sort(key=lambda change: change.ref)
        if deferred_kinds := sorted(
            {ref.kind for ref in dry_runner.deferred_refs if context.declaring_set_by_ref[ref] == set_name}
        ):
            plan.notes.append(
                f"no dry run can check {', '.join(deferred_kinds)} before this run's earlier stages"
            )
    return plans


def _initialize_plans(context: PlanContext) -> dict[str, ObjectSetPlan]:
    plans = {
        set_name: ObjectSetPlan(
            [*declaration.pre_apply_changes],
            [*declaration.notes],
            declaration.timeout,
            {*declaration.extra_kinds},
            {*declaration.extra_namespaces},
        )
        for set_name, (declaration, _) in context.sets.items()
    }
    for set_name, (declaration, _) in context.sets.items():
        plans[set_name].isolate_namespace_errors = declaration.isolate_namespace_errors
    for ref, set_name in context.owner_set_by_ref.items():
        plans[set_name].owned_objects[ref] = context.live[ref]
    for ref, set_name in [*context.owner_set_by_ref.items(), *context.declaring_set_by_ref.items()]:
        plans[set_name].kinds.add(ref.group_kind)
        if ref.namespace:
            plans[set_name].namespaces.add(ref.namespace)
    for ref, set_name in context.declaring_set_by_ref.items():
        plans[set_name].objects[ref] = context.desired[ref].body
        plans[set_name].config_paths[ref] = context.desired[ref].options.config_path
        if (rules := context.desired[ref].rules) is not NO_RULES and rules != NO_RULES:
            plans[set_name].rules[ref] = rules
    return plans


def _list_unowned_transient_objects(context: PlanContext) -> list[DesiredObject]:
    managed_refs = {*context.owner_set_by_ref, *(change.ref for change in context.pre_apply_changes)}
    return [
        desired
        for ref, desired in context.transient_objects.items()
        if ref in context.live and ref not in managed_refs
    ]


def _exclude_failed_namespaces(
    cluster: str, plan: ObjectSetPlan, errors_by_ref: dict[ObjectRef, ObjectError]
) -> set[ObjectRef]:
    """Add `errors_by_ref` to `plan`, drop its changes in their namespaces, and return the failed refs.

    Also drop the changes to terminating objects, which would wait for a tenant's finalizer.
    """
    terminating = {ref: live for ref, live in plan.owned_objects.items() if is_terminating(live)}
    for ref in terminating.keys() & plan.objects.keys():
        detail = diagnose_pending_deletion(ref, terminating[ref])
        message = f"{ref} is terminating: {detail}. Rerun pulumi up after it is deleted."
        errors_by_ref[ref] = ObjectError(cluster, ref, Cause.NOT_DELETED, message)
    plan.errors += errors_by_ref.values()
    # No object is retired from a namespace in which its replacement cannot be applied.
    failed_namespaces = {ref.namespace for ref in errors_by_ref}
    plan.changes = [
        change
        for change in plan.changes
        if change.action is Action.RECLAIM
        or (change.ref.namespace not in failed_namespaces and change.ref not in terminating)
    ]
    return set(errors_by_ref)


def _find_rejected_in_all_namespaces(
    context: PlanContext, rejected_refs: Collection[ObjectRef]
) -> set[ObjectRef]:
    """Return the copies of each manifest that has several, all in `rejected_refs`, and so is invalid."""
    refs_by_origin: defaultdict[str, set[ObjectRef]] = defaultdict(set)
    for ref, desired in context.desired.items() if rejected_refs else ():
        refs_by_origin[desired.origin].add(ref)
    return {
        ref
        for refs in refs_by_origin.values()
        if len(refs) > 1 and refs.issubset(rejected_refs)
        for ref in refs
    }


def _is_grant_update(change: Change) -> bool:
    return isinstance(change.operation, Update) and is_grant(change.operation.body)


def _prioritize_webhook_change(change: Change) -> Change:
    if change.action not in (Action.CHANGE, Action.RETIRE):
        return change
    return replace(change, is_early=True, reason="first, as its webhook fails and blocks other writes")


def _find_delete_conflicts(context: PlanContext) -> list[ObjectError]:
    """Return an error for each desired object that a pre-apply change or a purge rule would delete."""
    delete_reasons = {
        change.ref: change.reason
        for change in context.pre_apply_changes
        if change.action is Action.DELETE_UNOWNED
    }
    for declaration, _ in context.sets.values():
        delete_reasons |= {
            ref: rule.reason
            for rule in declaration.purge_rules
            for ref in context.desired
            if rule.matches_ref(ref)
        }
    return [
        ObjectError(
            context.cluster,
            ref,
            Cause.INVALID_DECLARATION,
            f"{ref} ({context.desired[ref].origin}) is also to be retired ({reason}). Remove it.",
        )
        for ref, reason in delete_reasons.items()
        if ref in context.desired
    ]


def _build_ownership_error(context: PlanContext, desired: DesiredObject) -> ObjectError:
    other_owner = ownership.get_owner(desired.ref, context.live[desired.ref])
    owner_detail = (
        f"belongs to another stack ({other_owner})" if other_owner else "is not owned by this stack"
    )
    hint = (
        f'add "{desired.ref}" to {desired.options.config_path}.adopt'
        if desired.options.config_path
        else "adopt it"
    )
    decision = context.check_adoption(desired)
    reason = decision.reason if decision and decision.reason else f"already exists and {owner_detail}"
    message = f"{desired.ref} ({desired.origin}) {reason}. To take ownership, {hint}."
    return ObjectError(context.cluster, desired.ref, Cause.NOT_OWNED, message)
