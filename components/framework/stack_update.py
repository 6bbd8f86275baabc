"""Everything that an update sends to its resources and stores, derived from the plan of the stack."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from components.framework import stack_records
from components.framework.component_plan import StackPlan
from components.framework.plan_export import PlanSection
from components.framework.plan_text import build_set_sections
from components.framework.run_context import RunContext
from components.framework.stack_graph import StackGraph, build_graph, build_payload, list_set_plans
from components.framework.state import PreviousState
from components.framework.units import RunScope
from tenantry.kube.client.credentials import Connection
from tenantry.state.records import HoldReason, InventoryDocument, NodeRecord
from tenantry.update.payload import Failure, UpdatePayload

MAX_PREVIOUS_SECRETS = 200


@dataclass(frozen=True)
class StackUpdate:
    plan: StackPlan
    graph: StackGraph
    sections: list[PlanSection]
    payload: UpdatePayload | None
    inventory: InventoryDocument
    connections: dict[str, Connection]  # by identity
    snapshot_id: str
    selected_nodes: list[NodeRecord]
    carried_nodes: list[NodeRecord]
    removed_nodes: list[NodeRecord]
    unhaltable_keys: set[str]  # the nodes that `tenantry watch` goes on reconciling after a failure
    suspended_units: list[str]
    secrets: list[str] = field(repr=False)  # this run's, followed by those of earlier runs

    def list_final_nodes(self, failures: Collection[Failure], *, is_reconcile_run: bool) -> list[NodeRecord]:
        """Return the nodes to store after an update with `failures`. See `RunContext.is_reconcile_run`."""
        failed_keys = {key for failure in failures for key in failure.halted_keys}
        unpruned_keys = {key for failure in failures for key in failure.unpruned_keys}
        failed_owners = {key.partition(" ")[0] for key in failed_keys | unpruned_keys}

        def finish_node(node: NodeRecord) -> NodeRecord:
            if node.key in failed_keys and node.key not in self.unhaltable_keys:
                return replace(node, hold_reason=HoldReason.HALTED)
            if not is_reconcile_run and node.key not in failed_keys:
                node = replace(node, has_complete_adoptions=True)
            return replace(node, has_deferred_deletes=True) if node.key in unpruned_keys else node

        unremoved_nodes = (node for node in self.removed_nodes if node.owner in failed_owners)
        return [
            *self.carried_nodes,
            *map(finish_node, self.selected_nodes),
            *(replace(node, hold_reason=HoldReason.HALTED) for node in unremoved_nodes),
        ]


async def build_update(
    plan: StackPlan, scope: RunScope, state: PreviousState, run_context: RunContext, *, preview: bool
) -> StackUpdate:
    """Return the update that applies `plan` to the previous `state`. A `preview` hashes no unit's inputs."""
    graph, set_plans = build_graph(plan, scope, state.edges), list_set_plans(plan)
    sections = [*build_set_sections(set_plans), *(rollout.section for rollout in plan.rollouts)]
    connections, edges = dict(state.stack.inventory.connections), state.edges
    snapshot_id, digest_by_unit = run_context.restored_snapshot_id, {}
    if not run_context.is_reconcile_run:
        snapshot_id, edges = secrets.token_hex(8), graph.edges
        current_plans = (
            item for item in plan.component_plans if item.stored and item.cluster in scope.skipped_clusters
        )
        connections |= {item.identity: item.connection for item in current_plans} | plan.connections
        for unit in () if preview else {unit for item in plan.selected_plans for unit in item.units}:
            digest_by_unit[unit] = await scope.compute_inputs_digest(unit)
    selected_nodes = [
        node
        for item in plan.selected_plans
        for node in stack_records.build_selected_nodes(
            item, snapshot_id, digest_by_unit, is_reconcile_run=run_context.is_reconcile_run
        )
    ]
    inventory = stack_records.build_inventory(plan, connections, edges)
    rolling_owners = {
        item.owner
        for rollout in plan.rollouts
        if not rollout.is_reconcile_only
        for item in rollout.component_plans
    }
    carried_nodes = [
        node for item in plan.component_plans for node in stack_records.list_carried_nodes(item, scope)
    ]
    previous_secrets = [secret for secret in state.secrets if secret not in run_context.secrets]
    return StackUpdate(
        plan,
        graph,
        sorted((section for section in sections if section.text), key=lambda section: section.unit),
        build_payload(plan, [set_plan for _, set_plan in set_plans], graph, state.edges),
        inventory,
        inventory.connections | ({} if run_context.is_reconcile_run else plan.connections),
        snapshot_id,
        selected_nodes,
        carried_nodes,
        [node for item in plan.selected_plans for node in stack_records.list_removed_nodes(item)],
        {
            node.key
            for node in selected_nodes
            if node.tenants or (run_context.is_reconcile_run and node.owner not in rolling_owners)
        },
        scope.list_suspended_units(),
        # A skipped unit can still use any previous secret.
        sorted(run_context.secrets) + previous_secrets[: None if carried_nodes else MAX_PREVIOUS_SECRETS],
    )
