"""Finds the units that a run skips although they have changes to apply, without rendering them."""

from collections import defaultdict
from collections.abc import Iterable

from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.units import RunScope
from tenantry.graph.units import Edge, Node
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import NAMESPACE, get_labels
from tenantry.kube.model.selectors import matches_terms
from tenantry.state.records import HoldReason


async def list_pending_units(item: ComponentPlan, scope: RunScope) -> list[str]:
    """Return the declared units of `item` that the run skips, and whose current inputs are not deployed."""
    deployed_digests = {
        item.get_unit(node): node.inputs_digest
        for node in (item.stored.nodes if item.stored else ())
        if node.inputs_digest and node.hold_reason in (None, HoldReason.SUSPENDED)
    }
    return [
        unit
        for unit in (item.registration.units if item.registration else ())
        if unit not in item.units and deployed_digests.get(unit) != await scope.compute_inputs_digest(unit)
    ]


async def describe_pending_dependencies(
    plans: Iterable[ComponentPlan], edges: Iterable[Edge], scope: RunScope
) -> list[str]:
    """Return a warning for each skipped unit with pending changes that `edges` reach from a selected node."""
    plans = [item for item in plans if item.registration and not item.is_pending]
    selected_nodes = {Node(unit, item.cluster) for item in plans for unit in item.units}
    plan_by_skipped_node = {Node(unit, item.cluster): item for item in plans for unit in item.skipped_units}
    dependencies: defaultdict[Node, list[Node]] = defaultdict(list)
    for edge in edges if plan_by_skipped_node else ():
        dependencies[edge.dependent].append(edge.dependency)
    reached_nodes, queue = set[Node](), [node for start in selected_nodes for node in dependencies[start]]
    while queue:
        if (node := queue.pop()) not in reached_nodes and node not in selected_nodes:
            reached_nodes.add(node)
            queue += dependencies[node]
    clusters_by_unit: defaultdict[str, list[str]] = defaultdict(list)
    for node in sorted(reached_nodes & plan_by_skipped_node.keys()):
        if node.unit in await list_pending_units(plan_by_skipped_node[node], scope):
            clusters_by_unit[node.unit].append(node.cluster)
    return [
        f"{unit} has pending changes on {format_names(clusters)}. This run skips it, but a unit that it "
        "includes depends on it."
        for unit, clusters in clusters_by_unit.items()
    ]


def describe_skipped_profiles(stack_plan: StackPlan, scope: RunScope) -> list[str]:
    """Return a warning for each skipped usage profile that selects a Namespace that `stack_plan` creates."""
    warnings = []
    for profile in stack_plan.component_plans:
        for unit in profile.registration.units if profile.registration and not profile.is_pending else ():
            if unit in profile.units or not (selectors := scope.units[unit].namespace_selectors):
                continue
            names = [
                change.ref.name
                for item in stack_plan.selected_plans
                for change in (item.plan.changes if item.cluster == profile.cluster else ())
                if change.action is Action.CREATE
                and change.ref.group_kind == NAMESPACE
                and not change.workspace_path
                and any(
                    matches_terms(get_labels(item.plan.objects[change.ref]), terms) for terms in selectors
                )
            ]
            if names:
                warnings.append(
                    f"{unit} has pending changes on {profile.cluster}, as this run creates Namespace "
                    f"{format_names(names)}. The run skips it, so the pods there start without the profile."
                )
    return warnings
