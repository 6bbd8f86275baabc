"""The documents that the stack's resources store in encoded properties. These are stored formats."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from tenantry.graph.units import Edge
from tenantry.kube.client.credentials import Connection
from tenantry.kube.deletion.unlabelled import parse_last_applied_key
from tenantry.kube.model.declaration import InventoryRecord
from tenantry.kube.model.deletion_policy import DeletionPolicy, Removal, RemovalLookup
from tenantry.kube.model.object_rules import ObjectRules
from tenantry.kube.model.objects import Object, ObjectRef, parse_group_kind
from tenantry.state.encoding import decode_value

Encoded = str
UNKNOWN_UNIT = ""  # of the objects that a release before 0.3.0 stored, which recorded no units


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    __repr__ = object.__repr__  # the fields contain secrets


class InventoryEntry(Record, frozen=True, omit_defaults=True):
    """Where the objects of one component on one cluster can be. They have `owner` as a label."""

    owner: str = field(name="owner")
    component: str = field(name="component")
    identity: str = field(name="identity")
    kinds: list[str] = field(name="kinds")
    namespaces: list[str] = field(name="namespaces")
    timeout: float = field(name="timeout")
    # The keys of each unit's objects, for the order of a destroy. A component's only unit lists none.
    keys_by_unit: dict[str, list[str]] = field(name="units")
    # Of the units with `retain` or `protect`.
    deletion_policies: dict[str, DeletionPolicy] = field(name="onRemoval", default_factory=dict)

    def index_units(self) -> dict[ObjectRef, str]:
        """Return the unit of each object in `keys_by_unit`."""
        return {
            parse_last_applied_key(key)[1]: unit for unit, keys in self.keys_by_unit.items() for key in keys
        }

    def build_removal_lookup(self, policies: Mapping[str, DeletionPolicy]) -> RemovalLookup | None:
        """Return a lookup that applies `policies`, by removed unit, to the objects of this entry."""
        removals = {unit: Removal(unit, policy) for unit, policy in policies.items()}
        if not removals:
            return None
        unit_by_ref = self.index_units()
        # An object that no unit lists is left from a failed run. It is not deleted if it may be retained.
        is_all_removed = len(self.keys_by_unit) == 1 or self.keys_by_unit.keys() <= removals.keys()
        default = removals[min(removals)] if is_all_removed else None
        return lambda ref, _live: removals.get(unit_by_ref[ref]) if ref in unit_by_ref else default

    def to_record(self, last_applied: dict[str, Any]) -> InventoryRecord:
        """Return the engine's form of this entry, with `last_applied`."""
        kinds = frozenset(map(parse_group_kind, self.kinds))
        return InventoryRecord(self.owner, kinds, frozenset(self.namespaces), last_applied)


class InventoryDocument(Record, frozen=True):
    entries: list[InventoryEntry] = field(name="entries", default_factory=list)
    connections: dict[str, Connection] = field(name="connections", default_factory=dict)  # by identity
    edges: list[Edge] = field(name="edges", default_factory=list)

    def get_scope(self) -> set[tuple[str, str]]:
        """Return each owner with each kind and namespace in which it can have objects."""
        return {
            (entry.owner, name) for entry in self.entries for name in ("", *entry.kinds, *entry.namespaces)
        }

    def changes_policies(self, previous: "InventoryDocument") -> bool:
        """Return whether one of the units has another deletion policy than in `previous`."""
        old_policies = {entry.owner: entry.deletion_policies for entry in previous.entries}
        return any(
            entry.deletion_policies.get(unit) != old_policies.get(entry.owner, {}).get(unit)
            for entry in self.entries
            for unit in {*entry.keys_by_unit, *entry.deletion_policies}
        )


class HoldReason(StrEnum):
    """The reason that a node is excluded from reconciliation."""

    SKIPPED = "skipped"
    SUSPENDED = "suspended"
    HALTED = "halted"
    UNFINISHED = "unfinished"


class NodeRecord(Record, frozen=True):
    """One unit on one cluster, as the last update that selected it declared it."""

    owner: str = field(name="owner")
    unit: str = field(name="unit")
    objects: Encoded = field(name="objects", default="")
    workspace_objects: Encoded = field(name="workspaceObjects", default="")
    policy_inputs: Encoded = field(name="policyInputs", default="")
    tenants: Encoded = field(name="tenants", default="")  # a usage profile's TenantNamespaces
    inputs_digest: str = field(name="inputs", default="")  # of the unit's spec and files
    # The input snapshot of that update, and the cluster's key in it.
    snapshot_id: str = field(name="snapshot", default="")
    snapshot_cluster: str = field(name="snapshotCluster", default="")
    hold_reason: HoldReason | None = field(name="hold", default=None)
    has_deferred_deletes: bool = field(name="deferredDeletes", default=False)
    # False until a manual update has taken over the fields that releases before 0.4.0 left to other tools.
    has_complete_adoptions: bool = field(name="completeAdoptions", default=False)
    rules: list[tuple[ObjectRules, list[ObjectRef]]] = field(
        name="rules", default_factory=list
    )  # with the objects that have them

    @property
    def key(self) -> str:
        return format_node_key(self.owner, self.unit)

    def get_objects(self) -> list[Object]:
        return decode_value(self.objects) if self.objects else []


def format_resource_name(component: str, cluster: str) -> str:
    """Return the Pulumi resource name of `component` on `cluster`."""
    return f"{component}@{cluster}"


def format_node_key(owner: str, unit: str) -> str:
    """Return the key of the node `unit` of the inventory entry `owner`."""
    return f"{owner} {unit}"


class SetResult(Record, frozen=True):
    """What updates have applied for one inventory entry."""

    last_applied: Encoded = field(name="lastApplied", default="")  # see kube/deletion/unlabelled.py
    addresses: Encoded = field(name="addresses", default="")  # of its kcp workspaces
    grants: Encoded = field(name="grants", default="")  # of edge nodes, as last confirmed

    def get_last_applied(self) -> dict[str, Any]:
        return decode_value(self.last_applied) if self.last_applied else {}

    def get_addresses(self) -> dict[str, dict[str, str]]:
        return decode_value(self.addresses) if self.addresses else {}


class AppResult(Record, frozen=True):
    history: Encoded = field(name="history", default="")  # a RevisionHistory
    rollout_id: str = field(name="rolloutId", default="")  # renewed when a rollout has succeeded


class Results(Record, frozen=True):
    sets: dict[str, SetResult] = field(name="sets", default_factory=dict)  # by owner
    apps: dict[str, AppResult] = field(name="apps", default_factory=dict)  # by name
    # Entries without objects that are still in the inventory, which is written before the deletes.
    deleted_owners: list[str] = field(name="deleted", default_factory=list)


class Endpoint(Record, frozen=True):
    """The address of a cluster's API server, for the outputs of a run that does not connect to it."""

    server: str = field(name="server", default="")
    server_name: str = field(name="serverName", default="")
    ca: str = field(name="ca", default="")
