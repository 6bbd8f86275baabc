"""Builds the inventory and the nodes that an update stores. Skipped nodes are carried over unchanged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.units import RunScope
from tenantry.graph.units import Edge
from tenantry.kube.client.credentials import Connection
from tenantry.kube.model.object_rules import ObjectRules
from tenantry.kube.model.objects import ObjectRef, format_group_kind
from tenantry.state.encoding import encode_value
from tenantry.state.records import HoldReason, InventoryDocument, InventoryEntry, NodeRecord


def build_inventory(
    stack_plan: StackPlan, connections: Mapping[str, Connection], edges: Sequence[Edge]
) -> InventoryDocument:
    """Return the inventory for `stack_plan`, with `edges` and those of `connections` that it uses."""
    entries = [_build_entry(item) for item in stack_plan.selected_plans]
    entries += (
        replace(item.stored.entry, deletion_policies=item.deletion_policies)
        for item in stack_plan.component_plans
        if item.is_skipped and item.stored
    )
    return InventoryDocument(
        entries, {entry.identity: connections[entry.identity] for entry in entries}, list(edges)
    )


def _build_entry(item: ComponentPlan) -> InventoryEntry:
    kinds, namespaces = set(map(format_group_kind, item.plan.kinds)), set(item.plan.namespaces)
    if item.stored and (item.skipped_units or item.has_deferred_deletes):
        kinds, namespaces = (
            kinds.union(item.stored.entry.kinds),
            namespaces.union(item.stored.entry.namespaces),
        )
    keys_by_unit: dict[str, list[str]] = {unit: [] for unit in (*item.stored_units, *item.units)}
    if len(keys_by_unit) > 1:
        stored_units = {
            ref: unit for ref, _, unit in item.list_stored_objects({*item.skipped_units, *item.removed_units})
        }
        for ref, unit in (stored_units | item.unit_by_declared_ref).items():
            keys_by_unit[unit].append(ref.key)
    return InventoryEntry(
        item.owner,
        item.component,
        item.identity,
        sorted(kinds),
        sorted(namespaces),
        item.plan.timeout,
        keys_by_unit,
        item.deletion_policies,
    )


def build_selected_nodes(
    item: ComponentPlan, snapshot_id: str, digest_by_unit: Mapping[str, str], *, is_reconcile_run: bool
) -> Iterator[NodeRecord]:
    """Yield a node for each selected unit of `item`, with `snapshot_id` and its entry in `digest_by_unit`."""
    refs_by_unit: defaultdict[str, list[ObjectRef]] = defaultdict(list)
    for ref in sorted(item.plan.objects):
        refs_by_unit[item.unit_by_declared_ref[ref]].append(ref)
    stored_nodes = item.stored.nodes if item.stored else ()
    stored_digests = {item.get_unit(node): node.inputs_digest for node in stored_nodes}
    # The objects that no stored unit lists are retired only by a manual run of the whole component.
    has_leftovers = any(node.has_deferred_deletes for node in stored_nodes)
    if item.skipped_units:
        has_leftovers |= any(node.hold_reason for node in stored_nodes)
    elif not is_reconcile_run:
        has_leftovers = False
    for unit in item.units:
        yield NodeRecord(
            item.owner,
            unit,
            encode_value([item.plan.objects[ref] for ref in refs_by_unit[unit]]),
            encode_value(item.plan.workspace_objects),
            encode_value(item.result.policy_inputs if unit == item.units[0] else []),
            item.result.tenants,
            digest_by_unit.get(unit, stored_digests.get(unit, "")),
            snapshot_id,
            item.cluster,
            has_deferred_deletes=item.has_deferred_deletes or has_leftovers,
            has_complete_adoptions=not item.has_partial_adoptions,
            rules=_group_by_rules(refs_by_unit[unit], item.plan.rules),
        )


def _group_by_rules(
    refs: Sequence[ObjectRef], rules: Mapping[ObjectRef, ObjectRules]
) -> list[tuple[ObjectRules, list[ObjectRef]]]:
    refs_by_rules: defaultdict[ObjectRules, list[ObjectRef]] = defaultdict(list)
    for ref in filter(rules.__contains__, refs):
        refs_by_rules[rules[ref]].append(ref)
    return list(refs_by_rules.items())


def list_carried_nodes(item: ComponentPlan, scope: RunScope) -> Iterator[NodeRecord]:
    """Yield the stored nodes of `item` that the run skips, or whose removal it defers."""
    for node in item.stored.nodes if item.stored else ():
        unit = item.get_unit(node)
        if unit in item.removed_units and item.has_deferred_deletes:
            objects = [
                body for body in node.get_objects() if ObjectRef.from_object(body) in item.deferred_refs
            ]
            yield replace(
                node, objects=encode_value(objects), hold_reason=HoldReason.SKIPPED, has_deferred_deletes=True
            )
        elif scope.is_suspended(unit) and scope.is_requested(unit, item.cluster):
            # A unit that was not deployed whole must not count as unchanged once it is resumed.
            digest = node.inputs_digest if node.hold_reason in (None, HoldReason.SUSPENDED) else ""
            yield replace(node, unit=unit, hold_reason=HoldReason.SUSPENDED, inputs_digest=digest)
        elif unit in item.skipped_units:
            yield node


def list_removed_nodes(item: ComponentPlan) -> list[NodeRecord]:
    """Return the stored nodes of `item` that the run retires."""
    nodes = item.stored.nodes if item.stored and not item.has_deferred_deletes else ()
    return [node for node in nodes if item.get_unit(node) in item.removed_units]
