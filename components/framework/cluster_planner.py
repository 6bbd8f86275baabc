"""Plans the selected components of one cluster together."""

import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pulumi

from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.declare import DeclareContext, DeclareResult, declare_components
from components.framework.output import log_warning
from components.framework.run_context import RunContext
from components.framework.skipped_units import SkippedUnitGuard
from components.framework.state import PreviousState
from components.framework.units import RunScope
from tenantry.errors import raise_cluster_errors
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.engine.plan_workspaces import plan_cluster
from tenantry.kube.model.change import Action
from tenantry.kube.model.declaration import Declaration, InventoryRecord
from tenantry.kube.model.deletion_policy import RemovalLookup
from tenantry.kube.model.objects import Object, ObjectRef, get_labels
from tenantry.kube.model.ownership import OWNER_LABEL

MAX_API_WARNINGS = 5


@dataclass
class ClusterPlanner:
    client: Client
    identity: str
    plans: Sequence[ComponentPlan]  # of all the cluster's components
    scope: RunScope
    state: PreviousState
    run_context: RunContext
    preview: bool

    async def plan_components(self, stack_plan: StackPlan) -> None:
        """Complete the selected ones of `plans`, and add their release data to `stack_plan`."""
        selected = [item for item in self.plans if not item.is_skipped]
        if not selected:
            return
        with self.client.translate_api_errors():
            discovery = stack_plan.discoveries[self.client.cluster] = await discover_resources(self.client)
            context = DeclareContext(
                self.client,
                discovery,
                self.identity,
                frozenset(item.owner for item in selected if item.stored),
                frozenset(item.component for item in self.plans if not item.registration),
                self.state,
                self.run_context,
            )
            await self._declare_objects(context, selected)
            raise_cluster_errors(self.client.cluster, self._guard.find_takeovers(selected))
            await self._plan_sets(context, selected)
            if not self.run_context.is_reconcile_run and await self._guard.defer_unsafe_deletes(
                context, selected
            ):
                await self._plan_sets(context, selected)
        for item in () if self.run_context.is_reconcile_run else selected:
            self._guard.report_leftovers(item)
        warnings = [
            f"the API server warns: {message}" for message in list(self.client.warnings)[:MAX_API_WARNINGS]
        ]
        for item in selected:
            stack_plan.releases = stack_plan.releases.merge_entries(item.result.releases)
            if item.units and any(change.action is not Action.AWAIT for change in item.plan.changes):
                item.plan.notes, warnings = item.plan.notes + warnings, []

    @property
    def _guard(self) -> SkippedUnitGuard:
        return SkippedUnitGuard(self.client.cluster, self.plans, self.scope, self.state)

    async def _declare_objects(self, context: DeclareContext, selected: Sequence[ComponentPlan]) -> None:
        results = await declare_components(
            [
                (item.registration, replace(context, stored=item.stored, units=item.units))
                for item in selected
                if item.registration and item.units
            ]
        )
        for item in selected:
            item.owner = item.owner or _generate_owner(item.component)
            if item.units:
                item.result = results[item.component]
            elif item.stored:
                item.result = DeclareResult(Declaration(timeout=item.stored.entry.timeout))
            self._register_objects(item.result.declaration)
            self.run_context.redactor.add_objects(item.result.policy_inputs)
            for warning in item.result.warnings:
                log_warning(warning)

    def _register_objects(self, declaration: Declaration) -> None:
        self.run_context.redactor.add_objects(declared.body for declared in declaration.objects)
        for workspace_declaration in declaration.workspace_declarations.values():
            self._register_objects(workspace_declaration)

    async def _plan_sets(self, context: DeclareContext, selected: Sequence[ComponentPlan]) -> None:
        object_sets = {}
        for item in selected:
            record = item.stored.record if item.stored else InventoryRecord()
            if item.result.last_applied is not None:
                record = replace(record, last_applied=item.result.last_applied)
            declaration = replace(
                item.result.declaration,
                is_removed=item.is_removed,
                check_adoption=self._guard.allow_moves(item.result.declaration.check_adoption),
                is_prune_exempt=self._build_exemption(item),
                find_removal=item.result.declaration.find_removal or _build_removal_lookup(item),
                is_reconcile=self.run_context.is_reconcile_run,
                completes_adoptions=item.has_partial_adoptions,
            )
            object_sets[item.component] = declaration, record
        plans = await plan_cluster(self.client, context.discovery, object_sets, preview=self.preview)
        for item in selected:
            item.plan = plans[item.component]

    def _build_exemption(self, item: ComponentPlan) -> Callable[[Object], bool] | None:
        """Return the prune exemption of `item`.

        Unless the run covers its whole component, it retires only objects that a selected unit has stored.
        """
        own_exemption = item.result.declaration.is_prune_exempt
        is_limited = bool(item.skipped_units) or self.run_context.is_reconcile_run
        if not is_limited and not item.deferred_refs:
            return own_exemption
        prunable_refs = {ref for ref, _, _ in item.list_stored_objects([*item.units, *item.removed_units])}

        def is_exempt(live: Object) -> bool:
            ref, is_own = ObjectRef.from_object(live), get_labels(live).get(OWNER_LABEL) == item.owner
            if ref in item.deferred_refs or (is_limited and is_own and ref not in prunable_refs):
                return True
            return bool(own_exemption and own_exemption(live))

        return is_exempt


def _build_removal_lookup(item: ComponentPlan) -> RemovalLookup | None:
    policies = {unit: policy for unit, policy in item.deletion_policies.items() if unit in item.removed_units}
    return item.stored.entry.build_removal_lookup(policies) if item.stored else None


def _generate_owner(component: str) -> str:
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", f"{pulumi.get_stack()}-{component}")[:49].strip("-")
    return f"{prefix}-{secrets.token_hex(6)}".lstrip("-")
