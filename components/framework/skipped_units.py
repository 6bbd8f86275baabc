"""Protects the units of one cluster that a run skips from the changes of those that it selects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from components.framework.component_plan import ComponentPlan
from components.framework.declare import DeclareContext, DeclareResult, DeclareStage
from components.framework.output import log_warning
from components.framework.pending import list_pending_units
from components.framework.state import PreviousState
from components.framework.units import RunScope
from tenantry.errors import Cause, ObjectError, TenantryError
from tenantry.graph.units import Node
from tenantry.kube.client.tasks import gather_or_cancel
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model import ownership
from tenantry.kube.model.change import Action
from tenantry.kube.model.declaration import AdoptionCheck, AdoptionDecision, ApplyOptions, DeclaredObject
from tenantry.kube.model.deletion_policy import follows_namespace
from tenantry.kube.model.objects import CRD, NAMESPACE, Object, ObjectRef
from tenantry.state.records import UNKNOWN_UNIT


@dataclass(frozen=True)
class SkippedUnitGuard:
    cluster: str
    plans: Sequence[ComponentPlan]  # of all the cluster's components
    scope: RunScope
    state: PreviousState

    def find_takeovers(self, selected: Sequence[ComponentPlan]) -> Iterator[ObjectError]:
        """Yield an error for each object that one of `selected` declares, and a skipped unit has deployed."""
        skipped_unit_by_ref = {
            ref: unit
            for item in self.plans
            for ref, _, unit in item.list_stored_objects(item.skipped_units - {UNKNOWN_UNIT})
        }
        for item in selected if skipped_unit_by_ref else ():
            # An app declares a shared object of a skipped unit only if that is missing from the cluster.
            shared_refs = {
                ObjectRef.from_object(shared.declared.body) for shared in item.result.shared_objects
            }
            for declared in item.result.declaration.objects:
                for ref in (_list_possible_refs(declared) - shared_refs) & skipped_unit_by_ref.keys():
                    message = (
                        f"{ref} ({declared.origin}) belongs to {skipped_unit_by_ref[ref]}, "
                        "which this run skips. To move the object, include both units in one run."
                    )
                    yield ObjectError(self.cluster, ref, Cause.NOT_OWNED, message)

    def allow_moves(self, check_adoption: AdoptionCheck | None) -> AdoptionCheck:
        """Return `check_adoption`, extended to the stack's own objects that no stored unit has."""

        def check_object(
            ref: ObjectRef, body: Object, options: ApplyOptions, live: Object
        ) -> AdoptionDecision | None:
            for item in self.plans:
                is_owner = item.stored and item.stored.nodes and item.owner == ownership.get_owner(ref, live)
                if (
                    is_owner
                    and item.stored
                    and not any(ref in refs for refs in item.stored.objects_by_unit.values())
                ):
                    return AdoptionDecision(is_allowed=True)
            return check_adoption(ref, body, options, live) if check_adoption else None

        return check_object

    def report_leftovers(self, item: ComponentPlan) -> None:
        """Warn about the objects of `item` that no unit has stored. Only a run of all units retires them."""
        if not item.skipped_units or item.has_deferred_deletes:
            return
        known_refs = {ref for ref, _, _ in item.list_stored_objects(set(item.stored_units))}
        known_refs |= {*item.plan.objects, *(change.ref for change in item.plan.changes)}
        if names := [
            str(ref)
            for ref, live in sorted(item.plan.owned_objects.items())
            if ref not in known_refs and not follows_namespace(live)
        ]:
            log_warning(
                f"cluster {self.cluster}: an earlier run has left {format_names(names)}. A run that includes "
                f"{format_names(sorted(item.skipped_units - {UNKNOWN_UNIT}))} retires what no unit declares."
            )

    async def defer_unsafe_deletes(self, context: DeclareContext, selected: Sequence[ComponentPlan]) -> bool:
        """Defer the deletes of each of `selected` that retires an object that a skipped unit may need.

        Return whether any are deferred. This is the only case in which a skipped unit is rendered.
        """
        pruning = [item for item in selected if _index_prunes(item)]
        if not pruning:
            return False
        # An app needs the CRDs in its crds/ even if another app owns them.
        retires_crd = any(ref.group_kind == CRD for item in pruning for ref in _index_prunes(item))
        context = replace(
            context,
            owners=frozenset(item.owner for item in self.plans if item.stored),
            prerequisites=[
                declared for item in selected for declared in item.result.declaration.prerequisites
            ],
        )
        claims = await gather_or_cancel(self._read_claim(context, item, retires_crd) for item in self.plans)
        claims += [_Claim([unit], None) for unit in sorted(self.scope.invalid_units)]
        for item in pruning:
            units = [unit for claim in claims if claim and claim.covers_any(item) for unit in claim.units]
            units += self._list_stored_dependents(item)
            users_by_namespace = {} if units else self._index_namespace_users(item)
            item.deferred_refs = set(
                item.plan.owned_objects.keys() - item.plan.objects.keys() if units else users_by_namespace
            )
            if item.deferred_refs:
                names = format_names(
                    [str(ref) for ref in sorted(item.deferred_refs & _index_prunes(item).keys())]
                )
                users = format_names(sorted({*units, *users_by_namespace.values()}))
                log_warning(
                    f"cluster {self.cluster}: retiring {names} is deferred, as {users} may declare or need "
                    "such an object. A run that includes both retires or moves it."
                )
        return any(item.has_deferred_deletes for item in pruning)

    def _index_namespace_users(self, item: ComponentPlan) -> dict[ObjectRef, str]:
        """Return a skipped unit for each Namespace that `item` must not prune while that unit is in it."""
        action_by_ref = {
            ref: action for ref, action in _index_prunes(item).items() if ref.group_kind == NAMESPACE
        }
        users = {}
        for other in self.plans if action_by_ref else ():
            for ref, body, unit in other.list_stored_objects(other.skipped_units):
                action = action_by_ref.get(namespace := ObjectRef(*NAMESPACE, "", ref.namespace))
                # A full run orphans it too, unless the unit is removed, or is an app, which takes it over.
                registration = other.registration
                is_orphaned_anyway = (
                    registration
                    and unit in registration.units
                    and registration.stage is not DeclareStage.CHARTS
                )
                if (
                    action
                    and not follows_namespace(body)
                    and (action is Action.RETIRE or not is_orphaned_anyway)
                ):
                    users[namespace] = unit or other.component
        return users

    def _list_stored_dependents(self, item: ComponentPlan) -> Iterator[str]:
        """Yield the skipped units that must be retired or updated before the removed units of `item`."""
        if not (removed_nodes := {Node(unit, self.cluster) for unit in item.removed_units}):
            return
        stored_nodes = {
            Node(unit, stored.cluster) for stored in self.state.components for unit in stored.units
        }
        for edge in self.state.edges:
            is_skipped = edge.dependent in stored_nodes and not self.scope.is_selected(*edge.dependent)
            is_ordered = edge.is_explicit or edge.dependent.unit not in self.scope.units
            if edge.dependency in removed_nodes and is_skipped and is_ordered:
                yield edge.dependent.unit

    async def _read_claim(
        self, context: DeclareContext, item: ComponentPlan, include_unchanged: bool
    ) -> "_Claim | None":
        """Return what the changed skipped units of `item` declare, or all with `include_unchanged`."""
        if not item.registration or item.is_pending:
            return None
        pending_units = await list_pending_units(item, self.scope)
        units = [
            unit
            for unit in item.registration.units
            if unit in (item.skipped_units if include_unchanged else pending_units)
        ]
        if not units:
            return None
        try:
            return _Claim(
                units, await item.registration.declare(replace(context, stored=item.stored, units=units))
            )
        except TenantryError:
            return _Claim(units, None)


@dataclass(frozen=True)
class _Claim:
    units: Sequence[str]
    result: DeclareResult | None  # None if the units cannot be rendered, so they may declare anything

    def covers_any(self, item: ComponentPlan) -> bool:
        """Return whether the units need an object that `item` retires or orphans."""
        if not self.result:
            return True
        declaration = self.result.declaration
        objects = [declared for declared in declaration.objects if not follows_namespace(declared.body)]
        declared_refs = {ref for declared in objects for ref in _list_possible_refs(declared)}
        # Orphaning one of these takes nothing from the units.
        used_refs = {ObjectRef(*NAMESPACE, "", ref.namespace) for ref in declared_refs}
        used_refs |= {ObjectRef.from_object(shared.declared.body) for shared in self.result.shared_objects}
        declared_refs |= {ObjectRef.from_object(declared.body) for declared in declaration.objects}
        is_exempt = declaration.is_prune_exempt or (lambda _live: False)
        return any(
            ref in declared_refs
            or (action is Action.RETIRE and ref in used_refs)
            or is_exempt(item.plan.owned_objects[ref])
            for ref, action in _index_prunes(item).items()
        )


def _index_prunes(item: ComponentPlan) -> dict[ObjectRef, Action]:
    """Return the action for each owned object that `item` retires or orphans."""
    return {
        change.ref: change.action
        for change in item.plan.changes
        if change.action in (Action.RETIRE, Action.ORPHAN)
        and not change.workspace_path
        and change.ref in item.plan.owned_objects
    }


def _list_possible_refs(declared: DeclaredObject) -> set[ObjectRef]:
    """Return the refs that `declared` has if its kind is namespaced, and if it is not."""
    ref = ObjectRef.from_object(declared.body)
    return {ref._replace(namespace=ref.namespace or declared.options.namespace), ref._replace(namespace="")}
