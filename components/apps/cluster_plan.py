"""Declares an app's releases on one cluster as one object set, and splits the resulting plan by target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from components.apps.release_plan import ReleasePlanner
from components.apps.shared_objects import declare_shared_objects, list_shared_documents
from components.apps.targets import Target
from components.framework.declare import DeclareResult
from tenantry.helm.output import list_defined_resources
from tenantry.kube.deletion.unlabelled import LastApplied, add_release_annotation
from tenantry.kube.engine.payload import ChangeList
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.declaration import Declaration, DeclaredObject
from tenantry.kube.model.deletion_policy import DeletionPolicy, Removal, select_strictest_policy
from tenantry.kube.model.objects import (
    NAMESPACE,
    SECRET,
    Object,
    ObjectRef,
    with_metadata,
)
from tenantry.kube.model.operations import Await, Update
from tenantry.kube.model.stages import Stage, get_stage
from tenantry.kube.plan.planner import ObjectSetPlan
from tenantry.rollout.hooks import is_recreated
from tenantry.rollout.payload import PrunePlan, TargetStep, get_declared_entries, group_changes_by_release
from tenantry.rollout.release_record import (
    ReleaseEvent,
    get_release_key,
    is_release_record_or_hook,
)
from tenantry.rollout.uninstall import list_records_with_delete_hooks


async def declare_releases(planner: ReleasePlanner, targets: Sequence[Target]) -> DeclareResult:
    """Declare the releases that `planner` computes for `targets`, which are all on one cluster.

    The result's `details` is a `ClusterSteps`.
    """
    pending_resources = list_defined_resources(
        Document(declared.body, declared.origin) for declared in planner.context.prerequisites
    )
    steps_by_target, release_data = await planner.plan_steps(targets, sorted(pending_resources))
    steps = [steps_by_target[target] for target in targets]
    objects: list[DeclaredObject] = []
    for step in steps:
        documents, replaced_documents = step.record.split_duplicates()
        objects += step.record.declare_objects(documents, step.options)
        planner.notes += (
            f"the chart renders {ObjectRef.from_object(body)} again after {origin}, so the last one applies"
            for body, origin in (replaced_documents if step.event else ())
        )
    hooks = [
        declared
        for step in steps
        for declared in step.record.declare_objects(step.select_event_hooks("pre", "post"), step.options)
    ]
    # The inventory must cover every kind and namespace that a hook or a rollback can write.
    outputs = [
        render.output for step in steps for render in (step.record.current, step.record.previous) if render
    ]
    writable_refs = [
        ObjectRef.from_object(body) for output in outputs for body, _ in (*output.objects, *output.hooks)
    ]
    release_keys = {step.record.key for step in steps}
    shared_by_target = {
        target: list(list_shared_documents(planner, target, step))
        for target, step in sorted(steps_by_target.items())
    }
    shared_objects, notes = await declare_shared_objects(
        planner, steps_by_target, shared_by_target, [*objects, *hooks]
    )

    stored_policies = planner.context.stored.entry.deletion_policies if planner.context.stored else {}
    policy = select_strictest_policy([planner.spec.deletion_policy, *stored_policies.values()])

    def find_removal(_ref: ObjectRef, live: Object) -> Removal | None:
        is_of_removed_target = (key := get_release_key(live)) and key not in release_keys
        return Removal(planner.config_path, policy) if is_of_removed_target else None

    declaration = Declaration(
        objects,
        notes=[*notes, *planner.notes],
        pre_apply_changes=[change for step in steps for change in step.changes],
        extra_kinds=frozenset({SECRET, *(ref.group_kind for ref in writable_refs)}),
        timeout=planner.spec.retire_timeout,
        transient_objects=hooks,
        recreated_objects=[hook for hook in hooks if is_recreated(hook.body)],
        is_prune_exempt=lambda live: (
            is_release_record_or_hook(live) and get_release_key(live) in release_keys
        ),
        find_removal=None if policy is DeletionPolicy.DELETE else find_removal,
        extra_namespaces=frozenset(
            {*(target.namespace for target in targets), *(ref.namespace for ref in writable_refs)} - {""}
        ),
    )
    shared_refs = {
        target: {ObjectRef.from_object(body) for body, _ in documents}
        for target, documents in shared_by_target.items()
    }
    return DeclareResult(
        declaration,
        ClusterSteps(steps_by_target, shared_refs),
        releases=release_data,
        shared_objects=shared_objects,
        policy_inputs=[
            with_metadata(body, namespace=body["metadata"].get("namespace") or step.record.namespace)
            for step in steps
            for body, _ in step.record.current.output.hooks
        ],
        last_applied={key: entry for step in steps for key, entry in _get_last_applied(step).items()},
    )


@dataclass(frozen=True)
class ClusterSteps:
    """The steps of an app's targets on one cluster, before the engine's changes are assigned to them."""

    steps: Mapping[Target, TargetStep]
    shared_refs: Mapping[Target, set[ObjectRef]]  # each target's Namespace and CRDs

    def split_plan(self, plan: ObjectSetPlan) -> tuple[dict[Target, TargetStep], PrunePlan]:
        """Return each target's step with its changes from `plan`, and the changes that no target claims."""
        changes_by_release, steps = group_changes_by_release(plan), {}
        # A Namespace or CRD is pruned after the rollout, and after other units' objects in it.
        for key in [key for key in changes_by_release if key]:
            late_changes = [c for c in changes_by_release[key] if _is_prerequisite_prune(c)]
            changes_by_release[key] = [c for c in changes_by_release[key] if not _is_prerequisite_prune(c)]
            changes_by_release[""] += late_changes
        shared_by_ref = {
            change.ref: change
            for change in changes_by_release.pop("", [])
            if change.action is not Action.PATCH
        }
        for target, step in self.steps.items():
            target_changes = list(step.changes) + [
                change
                for change in changes_by_release.pop(step.record.key, [])
                if change.action is not Action.PATCH
            ]
            target_changes = _adjust_for_hook_collisions(target_changes, step, plan)
            shared_candidates = (
                shared_by_ref[ref]
                for ref in sorted(self.shared_refs[target])
                if ref in shared_by_ref and ref in plan.objects
            )
            shared_changes = [
                change
                for change in shared_candidates
                if change.action is not Action.AWAIT or change.ref.group_kind != NAMESPACE
            ]
            has_drift = any(
                change.action is not Action.AWAIT for change in (*target_changes, *shared_changes)
            )
            event = ReleaseEvent.ADOPT if _is_plain_adoption(step, target_changes) else step.event
            steps[target] = msgspec.structs.replace(
                step,
                event=event or (ReleaseEvent.RECONCILE if has_drift else ReleaseEvent.NONE),
                changes=ChangeList(target_changes),
                shared_changes=ChangeList(shared_changes),
                is_new=step.is_new
                and not any(change.uid for change in target_changes if change.action is not Action.CREATE),
            )
        prune_changes = [change for change in shared_by_ref.values() if change.ref not in plan.objects]
        prune_changes += [
            change
            for release_changes in changes_by_release.values()
            for change in release_changes
            if change.action is not Action.PATCH
        ]
        return steps, PrunePlan(ChangeList(prune_changes), list_records_with_delete_hooks(plan))


def _is_plain_adoption(step: TargetStep, changes: Sequence[Change]) -> bool:
    """Return whether `step` upgrades from a tool without release records, and `changes` only adopt."""
    writes = [change for change in changes if change.action is not Action.PATCH]
    return (
        step.event is ReleaseEvent.UPGRADE
        and not step.record.previous
        and {change.action for change in writes} == {Action.ADOPT}
        and all(field.path.startswith("metadata.") for change in writes for field in change.fields)
    )


def _is_prerequisite_prune(change: Change) -> bool:
    return (
        change.action in (Action.RETIRE, Action.ORPHAN)
        and get_stage(change.ref.group_kind) is Stage.PREREQUISITES
    )


def _get_last_applied(step: TargetStep) -> LastApplied:
    """Return the last-applied entries of `step`. A release with no event has nothing left to prune."""
    entries = step.record.last_applied if step.event else get_declared_entries(step.record)
    return add_release_annotation(entries, step.record.key)


def _adjust_for_hook_collisions(changes: list[Change], step: TargetStep, plan: ObjectSetPlan) -> list[Change]:
    """Adjust `changes` for objects that a pre-hook with the same kind and name deletes or overwrites.

    An await of such an object becomes an update, and a retire is omitted.
    """
    hook_identities = {(body["kind"], body["metadata"]["name"]) for body, _ in step.select_event_hooks("pre")}
    adjusted_changes = []
    for change in changes:
        if (change.ref.kind, change.ref.name) not in hook_identities or change.action not in (
            Action.AWAIT,
            Action.RETIRE,
        ):
            adjusted_changes.append(change)
        elif isinstance(change.operation, Await):
            update = Update(plan.objects[change.ref], change.operation.digest)
            adjusted_changes.append(replace(change, operation=update, reason="a hook has the same name"))
    return adjusted_changes
