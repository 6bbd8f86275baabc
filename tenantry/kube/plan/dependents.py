"""Annotates each planned delete with its effect on the object's dependents."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tenantry.errors import Cause, ObjectError, raise_cluster_errors
from tenantry.kube.deletion.cascade import CascadeOptions, get_collected_uids, predict_cascade
from tenantry.kube.deletion.owner_graph import get_owner_references
from tenantry.kube.deletion.owner_reader import OwnerReader
from tenantry.kube.deletion.owner_references import merge_detachments, patch_dependents
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.objects import PVC, PVCS, ObjectRef, get_annotations
from tenantry.kube.model.operations import DeleteUnowned
from tenantry.kube.plan.context import PlanContext

DELETE_ACTIONS = (Action.DELETE_UNOWNED, Action.PURGE, Action.REPLACE, Action.RETIRE)


async def add_dependents(
    reader: OwnerReader, context: PlanContext, changes_by_set: Mapping[str, list[Change]]
) -> dict[str, list[Change]]:
    """Return `changes_by_set` with the dependents of each delete, from `reader` and `context`.

    Send no request if there are no deletes.
    """
    deletes = {
        change.uid: change for changes in changes_by_set.values() for change in changes if _is_delete(change)
    }
    hook_deletes = {set_name: _list_hook_deletes(context, set_name, deletes) for set_name in changes_by_set}
    deletes |= {change.uid: change for changes in hook_deletes.values() for change in changes}
    if not deletes:
        return dict(changes_by_set)
    kept_uids = {live["metadata"]["uid"] for live in context.live.values()} - deletes.keys()
    options = CascadeOptions(kept_uids, context.standalone_objects)
    predicted = {
        change.uid: change
        for change in await predict_cascade_in_context(reader, context, list(deletes.values()), options)
    }

    # Removed sets are deleted concurrently, each without the deletes of the others. A data object must
    # therefore be detached even if an object between it and a deleted owner has a second owner.
    removed_sets = (
        changes for set_name, changes in changes_by_set.items() if context.sets[set_name][0].is_removed
    )
    removals = [change for changes in removed_sets for change in changes if _is_delete(change)]
    for change in await predict_cascade(reader, removals, replace(options, any_owner=True)):
        planned = predicted[change.uid]
        known_uids = {dependent.uid for dependent in planned.dependents}
        extra_dependents = [
            dependent
            for dependent in merge_detachments([change])
            if dependent.uid not in known_uids and dependent.uid not in deletes
        ]
        predicted[change.uid] = replace(planned, dependents=(*planned.dependents, *extra_dependents))

    validated_deletes = await patch_dependents(reader.client, list(predicted.values()), dry_run=True)
    raise_cluster_errors(context.cluster, _find_declared_references(context, validated_deletes))
    predicted = {change.uid: change for change in validated_deletes}
    result = {}
    for set_name, changes in changes_by_set.items():
        hooks = [predicted[change.uid] for change in hook_deletes[set_name]]
        result[set_name] = [predicted[change.uid] if _is_delete(change) else change for change in changes]
        result[set_name] += [change for change in hooks if change.dependents or change.orphan_reason]
    return result


async def predict_cascade_in_context(
    reader: OwnerReader, context: PlanContext, deletes: Sequence[Change], options: CascadeOptions
) -> list[Change]:
    """Return `predict_cascade` for `deletes` and `options`, with `reader` seeded from `context`.

    The graph then contains the stack's own objects even if their kind cannot be listed cluster-wide.
    """
    if not reader.graph.nodes:
        for ref, live in context.live.items():
            reader.graph.add_object(context.resolver.discovery.resources_by_kind[ref.group_kind][0], live)
    return await predict_cascade(reader, deletes, options)


async def list_remaining_claims(
    reader: OwnerReader, context: PlanContext, changes: Sequence[Change]
) -> list[str]:
    """Return the PVCs that remain in the namespace of a StatefulSet or release that `changes` retire.

    `reader` lists the PVCs. Those that `context` declares are excluded.
    """
    retired = [
        change
        for change in changes
        if change.action is Action.RETIRE and not change.workspace_path and change.ref.namespace
    ]
    if not retired or PVC not in context.resolver.discovery.resources_by_kind:
        return []
    declared_releases = {
        None,
        *(
            get_annotations(desired.body).get(ownership.RELEASE_ANNOTATION)
            for desired in context.desired.values()
        ),
    }
    namespaces = {
        change.ref.namespace
        for change in retired
        if change.ref.kind == "StatefulSet"
        or get_annotations(context.live[change.ref]).get(ownership.RELEASE_ANNOTATION)
        not in declared_releases
    }
    excluded_refs = {*context.desired, *get_collected_uids(changes)}
    claims = await reader.load_kind(PVCS, namespaces)
    return sorted(claim.ref.path for claim in claims if claim.ref not in excluded_refs)


def _is_delete(change: Change) -> bool:
    return change.action in DELETE_ACTIONS and not change.workspace_path


def _list_hook_deletes(context: PlanContext, set_name: str, planned_uids: Collection[str]) -> list[Change]:
    """Return a delete for each hook object of `set_name` that an earlier run created and this run reruns."""
    declaration = context.sets[set_name][0]
    deletes = {}
    for declared in declaration.recreated_objects:
        if (
            ObjectRef.from_object(declared.body).group_kind
            not in context.resolver.discovery.resources_by_kind
        ):
            continue
        hook = context.resolver.resolve_object(declared)
        live = context.live.get(hook.ref)
        if live and hook.ref not in context.desired and live["metadata"]["uid"] not in planned_uids:
            deletes[hook.ref] = Change.from_live_object(
                DeleteUnowned(), hook.api, live, reason="its hook runs again"
            )
    return list(deletes.values())


def _find_declared_references(context: PlanContext, deletes: Collection[Change]) -> list[ObjectError]:
    """Return an error for each declared ownerReference to an object in `deletes`.

    The next apply would restore the reference, and the garbage collector would then delete the dependent.
    """
    detached_owner_uids: dict[ObjectRef, Sequence[str]] = {
        dependent.ref: dependent.detached_from for dependent in merge_detachments(deletes)
    }
    return [
        ObjectError(
            context.cluster,
            ref,
            Cause.INVALID_DECLARATION,
            f"{ref} ({context.desired[ref].origin}) declares an ownerReference to {owner['kind']} "
            f"{owner['name']}, which this run deletes. Remove that reference from its manifest.",
        )
        for ref in sorted(detached_owner_uids.keys() & context.desired.keys())
        for owner in get_owner_references(context.desired[ref].body)
        if owner["uid"] in detached_owner_uids[ref]
    ]
