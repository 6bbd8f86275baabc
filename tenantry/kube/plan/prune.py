"""Plans the deletion or orphaning of the objects that a set owns but no longer declares."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain

from tenantry.errors import Cause, ObjectError, raise_cluster_errors
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.client.workspaces import WorkspaceClient, get_deletion_blocker, get_unready_reason
from tenantry.kube.deletion import contents, guards
from tenantry.kube.deletion.candidates import list_accounts
from tenantry.kube.deletion.cascade import PREREQUISITE_KINDS, CascadeOptions, get_collected_uids
from tenantry.kube.deletion.owner_reader import OwnerReader
from tenantry.kube.deletion.owner_references import merge_detachments
from tenantry.kube.deletion.unlabelled import is_reclaimable, plan_reclaim
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import Declaration
from tenantry.kube.model.deletion_policy import (
    RETAINED_REASON,
    DeletionPolicy,
    Removal,
    TeardownSpec,
    get_deletion_policy,
    get_teardown_spec,
    is_grant,
)
from tenantry.kube.model.objects import NAMESPACE, WORKSPACES, Object, ObjectRef, is_terminating
from tenantry.kube.model.operations import Orphan, PurgeAccount, Retire, Teardown
from tenantry.kube.plan.context import PlanContext
from tenantry.kube.plan.dependents import predict_cascade_in_context


async def plan_prunes(
    reader: OwnerReader, context: PlanContext, purges: Collection[Change]
) -> dict[str, list[Change]]:
    """Return the changes that prune each set of `context`. `reader` loads the dependents.

    A Namespace or CRD is retired if nothing remains in it after the deletes of all sets and the `purges`.
    """
    pruned_by_set: dict[str, dict[ObjectRef, Object]] = {set_name: {} for set_name in context.sets}
    for ref, set_name in context.owner_set_by_ref.items():
        if ref not in context.desired and not context.is_prune_exempt(context.live[ref]):
            pruned_by_set[set_name][ref] = context.live[ref]
    set_names = [set_name for set_name, pruned in pruned_by_set.items() if pruned]
    prunes = await gather_or_cancel(
        _plan_set_prune(reader.client, context, set_name, pruned_by_set[set_name]) for set_name in set_names
    )
    in_use_reasons = await _find_prerequisites_in_use(
        reader, context, [*purges, *chain.from_iterable(prunes)]
    )
    changes_by_set: dict[str, list[Change]] = {set_name: [] for set_name in context.sets}
    for set_name, changes in zip(set_names, prunes, strict=True):
        for change in changes:
            if (
                isinstance(change.operation, Retire)
                and not change.workspace_path
                and change.ref in in_use_reasons
            ):
                change = replace(change, operation=Orphan(), reason=in_use_reasons[change.ref])
            if (
                change.action is Action.RETIRE
                and not change.workspace_path
                and change.ref in context.reclaims
            ):
                changes_by_set[set_name].append(context.reclaims[change.ref])
            changes_by_set[set_name].append(change)
    return changes_by_set


async def _plan_set_prune(
    client: Client, context: PlanContext, set_name: str, undeclared: Mapping[ObjectRef, Object]
) -> list[Change]:
    """Return the changes for the `undeclared` objects of a set, as if no Namespace or CRD were in use."""
    declaration, discovery = context.sets[set_name][0], context.resolver.discovery
    pruned = {
        ref: live
        for ref, live in undeclared.items()
        if not any(rule.matches_ref(ref) for rule in declaration.purge_rules)
    }
    teardown_specs = {ref: spec for ref, live in pruned.items() if (spec := get_teardown_spec(live))}
    raise_cluster_errors(client.cluster, _validate_teardowns(context, teardown_specs))
    teardowns, orphan_reasons = await _plan_teardowns(client, context, set_name, teardown_specs)

    # The objects in a tenant's Namespace are deleted or retained together with it.
    teardown_refs = {change.ref for change in teardowns}
    pruned = {
        ref: live
        for ref, live in pruned.items()
        if is_grant(live) or teardown_refs.isdisjoint([ref, _get_namespace_ref(ref)])
    }
    retained_refs = _apply_removal_policies(client.cluster, declaration, pruned)
    for ref, live in pruned.items():
        is_retained = (
            declaration.is_retained or ref in retained_refs or _get_namespace_ref(ref) in orphan_reasons
        )
        if is_retained and get_deletion_policy(live) != DeletionPolicy.DELETE:
            orphan_reasons[ref] = RETAINED_REASON
        elif ref not in orphan_reasons and (reason := guards.get_orphan_reason(ref, live)):
            orphan_reasons[ref] = reason
    orphan_reasons = await guards.find_claim_secrets(client, discovery, pruned) | orphan_reasons
    return teardowns + [
        Change.from_live_object(
            Orphan() if ref in orphan_reasons else Retire(),
            discovery.resources_by_kind[ref.group_kind][0],
            live,
            reason=orphan_reasons.get(ref) or guards.describe_claim_deletion(live),
            timeout=declaration.timeout,
            is_early=ref not in orphan_reasons and is_grant(live),
        )
        for ref, live in pruned.items()
    ]


def _apply_removal_policies(
    cluster: str, declaration: Declaration, pruned: Mapping[ObjectRef, Object]
) -> set[ObjectRef]:
    """Return the refs of `pruned` that a removed unit retains. Raise an error for each protected unit."""
    refs_by_removal: defaultdict[Removal, list[ObjectRef]] = defaultdict(list)
    for ref, live in pruned.items():
        if declaration.find_removal and (removal := declaration.find_removal(ref, live)):
            refs_by_removal[removal].append(ref)
    errors = [
        ObjectError(
            cluster,
            min(refs),
            Cause.DATA_LOSS,
            f"{unit} is protected, and this would remove {format_names([*map(str, sorted(refs))])}. "
            "To allow that, declare it as before with protect: false, run pulumi up, then remove it.",
        )
        for (unit, policy), refs in refs_by_removal.items()
        if policy is DeletionPolicy.PROTECT
    ]
    raise_cluster_errors(cluster, errors)
    return set(chain.from_iterable(refs_by_removal.values()))


async def _find_prerequisites_in_use(
    reader: OwnerReader, context: PlanContext, changes: Collection[Change]
) -> dict[ObjectRef, str]:
    """Return a reason for each Namespace and CRD that `changes` retire, but that stays in use."""
    root_changes = [change for change in changes if not change.workspace_path]
    deletes = [change for change in root_changes if change.action in (Action.RETIRE, Action.PURGE)]
    guarded_refs = {
        change.ref
        for change in deletes
        if isinstance(change.operation, Retire)
        and change.ref.group_kind in PREREQUISITE_KINDS
        and not is_terminating(context.live[change.ref])
    }
    if not guarded_refs:
        return {}
    kept_uids = {change.uid for change in root_changes if change.action is Action.ORPHAN}
    collected_uids, surviving_refs = await _predict_contents(reader, context, deletes, kept_uids)
    reasons = await guards.find_prerequisites_in_use(
        reader.client,
        context.resolver.discovery,
        collected_uids | {change.ref: change.uid for change in deletes},
        {*context.standalone_objects, *surviving_refs},
        {
            c.ref.name
            for c in deletes
            if c.ref.group_kind == NAMESPACE and not isinstance(c.operation, Retire)
        },
    )
    return {ref: reason for ref, reason in reasons.items() if ref in guarded_refs}


async def _predict_contents(
    reader: OwnerReader, context: PlanContext, deletes: Collection[Change], kept_uids: Collection[str]
) -> tuple[dict[ObjectRef, str], list[ObjectRef]]:
    """Return the garbage-collected and surviving dependents of `deletes`, for Namespace and CRD guards."""
    roots = [change for change in deletes if change.ref.group_kind not in PREREQUISITE_KINDS]
    predicted = await predict_cascade_in_context(
        reader, context, roots, CascadeOptions(kept_uids, context.standalone_objects)
    )
    deleted_uids = {change.uid for change in deletes}
    surviving_refs = [
        dependent.ref for dependent in merge_detachments(predicted) if dependent.uid not in deleted_uids
    ]
    for change in (change for change in predicted if change.orphan_reason):
        surviving_refs += [
            node.ref for node in reader.graph.get_dependents(change.uid) if node.uid not in deleted_uids
        ]
    return get_collected_uids(predicted), surviving_refs


def _get_namespace_ref(ref: ObjectRef) -> ObjectRef:
    return ObjectRef(*NAMESPACE, "", ref.namespace)


def _validate_teardowns(
    context: PlanContext, teardown_specs: Mapping[ObjectRef, TeardownSpec]
) -> list[ObjectError]:
    policies = {ref: get_deletion_policy(context.live[ref]) for ref in teardown_specs}
    protected_tenants = {
        teardown_specs[ref].tenant: ref
        for ref, policy in policies.items()
        if policy == DeletionPolicy.PROTECT
    }
    errors = []
    for tenant, ref in sorted(protected_tenants.items()):
        message = (
            f"{tenant} is protected, and would be deleted. To delete it, declare it again with "
            "protect: false, run pulumi up, then remove it."
        )
        errors.append(ObjectError(context.cluster, ref, Cause.DATA_LOSS, message))
    for ref in teardown_specs:
        if message := get_deletion_blocker(context.live[ref]):
            errors.append(ObjectError(context.cluster, ref, Cause.NOT_READY, message))
    for ref, desired in context.standalone_objects.items() if policies else ():
        if policies.get(_get_namespace_ref(ref)) == DeletionPolicy.DELETE:
            tenant = teardown_specs[_get_namespace_ref(ref)].tenant
            message = (
                f"{ref} ({desired.origin}) would be deleted with the workspace of {tenant}. "
                "Remove its declaration too."
            )
            errors.append(ObjectError(context.cluster, ref, Cause.INVALID_DECLARATION, message))
    return errors


async def _plan_teardowns(
    client: Client, context: PlanContext, set_name: str, teardown_specs: Mapping[ObjectRef, TeardownSpec]
) -> tuple[list[Change], dict[ObjectRef, str]]:
    """Return the changes that show what each teardown deletes, and the reason for each orphaned workspace."""
    (declaration, record), discovery = context.sets[set_name], context.resolver.discovery
    orphan_reasons = {
        ref: RETAINED_REASON
        for ref in teardown_specs
        if get_deletion_policy(context.live[ref]) != DeletionPolicy.DELETE
    }
    orphan_reasons |= {
        ref: reason
        for ref in teardown_specs
        if ref not in orphan_reasons and (reason := guards.get_orphan_reason(ref, context.live[ref]))
    }

    async def plan_teardown(ref: ObjectRef) -> list[Change]:
        api, live, spec = (
            discovery.resources_by_kind[ref.group_kind][0],
            context.live[ref],
            teardown_specs[ref],
        )
        teardown = Change.from_live_object(Teardown(spec), api, live, timeout=declaration.timeout)
        reason, accounts = f"an account of {spec.tenant}", await list_accounts(client, api, spec)
        deletes: list[tuple[Change, Object]] = [
            (teardown, live),
            *(
                (Change.from_live_object(PurgeAccount(), api, account, reason=reason), account)
                for account in accounts
            ),
        ]
        if ref.group_kind == NAMESPACE:
            return [change for change, _ in deletes]
        root = WorkspaceClient(client)
        if not get_unready_reason(live) and (
            child := await root.create_child_client(live).get_child_workspace(spec.child_workspace)
        ):
            entry = record.last_applied.get(f"{ref.name}|{WORKSPACES.get_ref(child).key}")
            reclaims: list[Change] = []
            if entry and is_reclaimable(child, entry[0], [record.owner]):
                reclaim = plan_reclaim(api, child, record.owner, entry)
                reclaims = [replace(reclaim, workspace_path=ref.name)] if reclaim else []
            elif ownership.get_owner(WORKSPACES.get_ref(child), child) != record.owner:
                orphan_reasons[ref] = f"its Workspace {spec.child_workspace} is not owned by this stack"
                return []
            if blocker := get_deletion_blocker(child):
                cluster = f"{client.cluster}, workspace {ref.name}"
                raise ObjectError(cluster, WORKSPACES.get_ref(child), Cause.NOT_READY, blocker)
            child_delete = Change.from_live_object(Retire(), api, child, workspace_path=ref.name)
            return reclaims + await gather_or_cancel(
                [
                    *(_add_workspace_contents(root, *delete) for delete in deletes),
                    _add_workspace_contents(root.create_child_client(live), child_delete, child),
                ]
            )
        return await gather_or_cancel(_add_workspace_contents(root, *delete) for delete in deletes)

    plans = await gather_or_cancel(
        map(plan_teardown, [ref for ref in teardown_specs if ref not in orphan_reasons])
    )
    changes = list(
        {
            (change.workspace_path, change.ref, change.action): change for plan in plans for change in plan
        }.values()
    )
    namespaces = {change.ref.name for change in changes if change.ref.group_kind == NAMESPACE}
    contents_by_namespace = await contents.list_namespace_contents(client, discovery, namespaces)
    return [
        replace(change, contents=contents_by_namespace[change.ref.name])
        if change.ref.name in contents_by_namespace
        else change
        for change in changes
    ], orphan_reasons


async def _add_workspace_contents(parent: WorkspaceClient, change: Change, live: Object) -> Change:
    if unready_reason := get_unready_reason(live):
        return replace(change, reason=f"its contents cannot be listed, as {unready_reason}")
    workspace_client = parent.create_child_client(live)
    async with workspace_client.translate_api_errors():
        return replace(change, contents=await contents.list_workspace_contents(workspace_client.client))
