"""Converts the state of releases before 0.3.0, which had resources for each component on each cluster."""

from collections.abc import Iterable, Mapping

from tenantry.state.encoding import decode_as, encode_value
from tenantry.state.records import (
    UNKNOWN_UNIT,
    AppResult,
    HoldReason,
    InventoryDocument,
    InventoryEntry,
    NodeRecord,
    Results,
    SetResult,
)
from tenantry.state.schema import (
    AccessReviewsProperties,
    InventoryProperties,
    ObjectSetProperties,
    RolloutsProperties,
)

LEGACY_SNAPSHOT_ID = "legacy"


def convert_inventories(inventories: Iterable[InventoryProperties]) -> InventoryDocument:
    """Return a document with an entry for each of `inventories` whose cluster was ever contacted."""
    document = InventoryDocument()
    for inventory in {item.owner: item for item in inventories if item.identity}.values():
        namespaces = decode_as(inventory.namespaces, list[str])
        document.entries.append(
            InventoryEntry(
                inventory.owner,
                inventory.component,
                inventory.identity,
                inventory.kinds,
                namespaces,
                inventory.timeout,
                {UNKNOWN_UNIT: []},
            )
        )
        document.connections[inventory.identity] = inventory.get_connection()
    return document


def convert_results(
    object_sets: Iterable[ObjectSetProperties],
    access_reviews: Iterable[AccessReviewsProperties],
    rollouts: Iterable[RolloutsProperties],
) -> Results:
    """Return the results in the outputs `object_sets`, `access_reviews` and `rollouts`."""
    grants_by_owner = {review.owner: review.grants for review in access_reviews}
    sets = {
        item.owner: SetResult(
            item.last_applied or "", item.addresses or "", grants_by_owner.get(item.owner, "")
        )
        for item in object_sets
    }
    apps = {
        app: AppResult(encode_value(history), (outputs.tokens or {}).get(app, ""))
        for outputs in rollouts
        for app, history in outputs.get_histories().items()
    }
    return Results(sets, apps)


def convert_nodes(
    object_sets: Iterable[ObjectSetProperties], is_halted_by_owner: Mapping[str, bool]
) -> list[NodeRecord]:
    """Return a node for each of `object_sets`, which include each app on each cluster."""
    return [
        NodeRecord(
            item.owner,
            UNKNOWN_UNIT,
            item.objects or "",
            item.workspace_objects or "",
            item.policy_inputs or "",
            item.tenants or "",
            snapshot_id=LEGACY_SNAPSHOT_ID,
            hold_reason=HoldReason.HALTED if is_halted_by_owner.get(item.owner) else None,
        )
        for item in object_sets
    ]
