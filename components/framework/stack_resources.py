"""The inputs of the Fleet's resources, and its own outputs, for one update."""

from collections.abc import Sequence
from typing import Any

import msgspec

from components.framework.run_context import RunContext
from components.framework.stack_update import StackUpdate
from components.framework.state import PreviousState
from components.framework.update_plan import build_review_contents, list_review_secrets, uses_update_plan
from providers.runtime.inputs import as_secret_input
from tenantry.kube.engine.payload import encode_payload
from tenantry.rollout.revisions import COMPONENT_PREFIX
from tenantry.state.encoding import encode_value
from tenantry.state.properties import encode_properties
from tenantry.state.records import HoldReason, Results
from tenantry.state.schema import (
    DeclaredObjects,
    FleetProperties,
    ReviewProperties,
    SchedulerProperties,
    StackInventoryProperties,
)


def build_review_inputs(update: StackUpdate) -> ReviewProperties:
    """Return the objects of `update` for the policies, with its secrets to redact."""
    cluster_by_owner = {item.owner: item.cluster for item in update.plan.component_plans}
    if uses_update_plan():
        object_sets = {
            f"{item.component}@{item.cluster}": build_review_contents(item)
            for item in update.plan.selected_plans
        }
    else:
        component_by_owner = {item.owner: item.component for item in update.plan.selected_plans}
        object_sets = {
            f"{component_by_owner[node.owner]}/{node.unit}@{node.snapshot_cluster}": DeclaredObjects(
                node.objects, node.workspace_objects, node.policy_inputs
            )
            for node in update.selected_nodes
        }
    encoded_sets: Any = {name: encode_properties(objects) for name, objects in object_sets.items()}
    skipped_sets = [
        (cluster_by_owner[node.owner], node.objects) for node in update.carried_nodes if node.objects
    ]
    return ReviewProperties(
        object_sets=as_secret_input(encoded_sets),
        skipped_sets=as_secret_input(encode_value(skipped_sets)),
        secrets=as_secret_input(encode_value(list_review_secrets(update.plan, update.secrets))),
    )


def build_inventory_inputs(update: StackUpdate) -> StackInventoryProperties:
    """Return the inventory of `update`, with its secrets to redact."""
    return StackInventoryProperties(
        as_secret_input(encode_value(update.inventory)), as_secret_input(encode_value(update.secrets))
    )


def build_scheduler_inputs(
    update: StackUpdate, state: PreviousState, skipped_clusters: Sequence[str]
) -> SchedulerProperties:
    """Return the payload of `update`, the results in `state` that it extends, and the `skipped_clusters`."""
    stored, entries = state.stack.results, update.inventory.entries
    components, stored_owners = (
        {entry.component for entry in entries},
        {entry.owner for entry in state.stack.inventory.entries},
    )
    previous_results = Results(
        {entry.owner: stored.sets[entry.owner] for entry in entries if entry.owner in stored.sets},
        {app: result for app, result in state.app_results.items() if COMPONENT_PREFIX + app in components},
        [owner for owner in stored.deleted_owners if owner in stored_owners],
    )
    return SchedulerProperties(
        inventory=encode_value(update.inventory),
        nodes=encode_value([*update.carried_nodes, *update.selected_nodes]),
        previous_results=encode_value(previous_results),
        payload=encode_value(encode_payload(update.payload)) if update.payload else "",
        secrets=encode_value(update.secrets),
        sensitive_fields=encode_value(update.plan.releases.sensitive_fields),
        skipped_clusters=list(skipped_clusters),
    )


def build_fleet_outputs(
    update: StackUpdate, state: PreviousState, run_context: RunContext, skipped_clusters: Sequence[str]
) -> FleetProperties:
    """Return the Fleet's outputs. They are always current, as Pulumi stores them without a diff.

    A reconcile run changes only those about releases, as its snapshot can be older than the last update.
    """
    outputs = state.stack.fleet
    if not run_context.is_reconcile_run:
        endpoints = state.endpoints | update.plan.endpoints
        unfinished_nodes = (
            node for node in update.carried_nodes if node.hold_reason is HoldReason.UNFINISHED
        )
        outputs = FleetProperties(
            connections=encode_value(
                {identity: encode_value(item) for identity, item in update.connections.items()}
            ),
            secrets=encode_value(update.secrets),
            skipped_clusters=list(skipped_clusters),
            attempted_digest=run_context.inputs.compute_digest(),
            attempted_nodes=encode_value(
                [node.key for node in (*update.selected_nodes, *update.removed_nodes, *unfinished_nodes)]
            ),
            edges=encode_value(update.graph.edges),
            endpoints=encode_value(
                {identity: endpoints[identity] for identity in endpoints.keys() & update.connections.keys()}
            ),
        )
    outputs = msgspec.structs.replace(
        outputs,
        sensitive_fields=encode_value(update.plan.releases.sensitive_fields),
        release_secrets=encode_value(update.plan.releases.secret_objects),
        release_inputs=encode_value(update.plan.releases.inputs),
    )
    strings = {
        name: value for name, value in msgspec.structs.asdict(outputs).items() if isinstance(value, str)
    }
    return msgspec.structs.replace(
        outputs, **{name: as_secret_input(value) for name, value in strings.items()}
    )
