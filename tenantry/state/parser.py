"""Parses the resources in a stack's state, for both the Pulumi program and the CLI."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import msgspec

from tenantry.kube.client.credentials import Connection
from tenantry.kube.model.declaration import InventoryRecord
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.state import legacy, schema
from tenantry.state.encoding import decode_as
from tenantry.state.properties import decode_properties
from tenantry.state.records import (
    HoldReason,
    InventoryDocument,
    InventoryEntry,
    NodeRecord,
    Results,
    SetResult,
    format_node_key,
)

FLEET_TYPE, DEPLOYED_TYPE = "tenantry:index:Fleet", "tenantry:index:Deployed"
DYNAMIC_TYPE_PREFIX = "pulumi-python:dynamic/tenantry:"
KUBERNETES_PROVIDER = f"{FLEET_TYPE}$pulumi:providers:kubernetes"
# The types that a reconcile run targets.
RECONCILED_TYPES = (
    *(DYNAMIC_TYPE_PREFIX + name for name in ("StackInventory", "Scheduler", "Review")),
    FLEET_TYPE,
    DEPLOYED_TYPE,
)

P = TypeVar("P", bound=schema.Properties)


@dataclass(frozen=True)
class StoredResource(Generic[P]):
    urn: str
    name: str
    outputs: P
    latest: P  # the outputs overlaid with the inputs, which Pulumi stores even if the resource has no diff


@dataclass(frozen=True)
class StoredComponent:
    """A component on one cluster."""

    entry: InventoryEntry
    connection: Connection
    nodes: Sequence[NodeRecord]
    result: SetResult

    @property
    def component(self) -> str:
        return self.entry.component

    @property
    def identity(self) -> str:
        return self.entry.identity

    @property
    def owner(self) -> str:
        return self.entry.owner

    @property
    def cluster(self) -> str:
        return self.connection.cluster

    @property
    def units(self) -> list[str]:
        return sorted({node.unit for node in self.nodes} or self.entry.keys_by_unit)

    @cached_property
    def record(self) -> InventoryRecord:
        return self.entry.to_record(self.result.get_last_applied())

    @cached_property
    def objects_by_unit(self) -> dict[str, dict[ObjectRef, Object]]:
        return {
            node.unit: {ObjectRef.from_object(body): body for body in node.get_objects()}
            for node in self.nodes
        }


def join_components(
    inventory: InventoryDocument, nodes: Iterable[NodeRecord], results: Results
) -> list[StoredComponent]:
    """Return each entry of `inventory` that is not deleted, with its `nodes` and its part of `results`."""
    nodes_by_owner: defaultdict[str, list[NodeRecord]] = defaultdict(list)
    for node in nodes:
        nodes_by_owner[node.owner].append(node)
    deleted_owners = set(results.deleted_owners)
    return [
        StoredComponent(
            entry,
            inventory.connections[entry.identity],
            nodes_by_owner[entry.owner],
            results.sets.get(entry.owner, SetResult()),
        )
        for entry in inventory.entries
        if entry.owner not in deleted_owners
    ]


class StackState:
    """Until an update has stored the current form of a document, its getter converts the earlier form."""

    def __init__(self, resources: Iterable[Mapping[str, Any]] = ()) -> None:
        """Each of `resources` has `urn` and `type`, and can have `inputs` and `outputs`, in plaintext."""
        self.resources = list(resources)
        self.fleet = self._parse_component(FLEET_TYPE, schema.FleetProperties)
        self.deployed = self._parse_component(DEPLOYED_TYPE, schema.DeployedProperties)

    @classmethod
    def from_resources_by_urn(cls, resources: Mapping[str, Mapping[str, Any]]) -> "StackState":
        """Parse `resources`, in the format in which a Pulumi program receives them."""
        return cls({**resource, "urn": urn} for urn, resource in resources.items())

    @property
    def is_last_update_finished(self) -> bool:
        return self.fleet.attempted_digest == self.deployed.digest

    @property
    def is_legacy(self) -> bool:
        """Whether the state has components, and no update has converted their inventories."""
        return bool(self.inventory.entries) and not self._parse_dynamic(
            "StackInventory", schema.StackInventoryProperties
        )

    @cached_property
    def inventory(self) -> InventoryDocument:
        if stored := self._parse_dynamic("StackInventory", schema.StackInventoryProperties):
            document = stored[0].latest.get_document()
        else:
            document = legacy.convert_inventories(
                msgspec.structs.replace(resource.latest, owner=resource.outputs.owner)
                for resource in self._parse_dynamic("Inventory", schema.InventoryProperties)
            )
        return msgspec.structs.replace(
            document, connections=document.connections | self.fleet.get_connections()
        )

    @cached_property
    def results(self) -> Results:
        if stored := self._parse_dynamic("Scheduler", schema.SchedulerProperties):
            return stored[0].outputs.get_results()
        return legacy.convert_results(
            (resource.outputs for resource in self._parse_dynamic("ObjectSet", schema.ObjectSetProperties)),
            (
                resource.outputs
                for resource in self._parse_dynamic("AccessReviews", schema.AccessReviewsProperties)
            ),
            (resource.outputs for resource in self.legacy_rollouts),
        )

    @cached_property
    def legacy_rollouts(self) -> list[StoredResource[schema.RolloutsProperties]]:
        return self._parse_dynamic("Rollouts", schema.RolloutsProperties)

    @cached_property
    def components(self) -> list[StoredComponent]:
        """The nodes that an unfinished update has selected are on hold, as it may have changed them."""
        unfinished_keys = set() if self.is_last_update_finished else self.get_attempted_keys()
        nodes = (
            msgspec.structs.replace(node, hold_reason=HoldReason.UNFINISHED)
            if node.key in unfinished_keys
            else node
            for node in self._list_nodes()
        )
        return join_components(self.inventory, nodes, self.results)

    def get_attempted_keys(self) -> set[str]:
        """Return the keys of the nodes that the last attempted update selected, or found unfinished."""
        if self.fleet.attempted_nodes is not None:
            return decode_as(self.fleet.attempted_nodes, set[str])
        return {
            format_node_key(entry.owner, unit)
            for entry in self.inventory.entries
            for unit in entry.keys_by_unit
        }

    def get_snapshots(self) -> dict[str, str]:
        """Return the encoded input snapshots that the nodes refer to, by ID."""
        if self.deployed.snapshots is not None:
            return decode_as(self.deployed.snapshots, dict[str, str])
        return (
            {legacy.LEGACY_SNAPSHOT_ID: self.deployed.input_snapshot} if self.deployed.input_snapshot else {}
        )

    def get_credentials(self, owner: str) -> StoredResource[schema.CredentialsProperties] | None:
        """Return the Credentials resource of the inventory entry `owner`, or None."""
        return self._credentials_by_owner.get(owner)

    def get_files(self, name: str) -> StoredResource[schema.FilesProperties] | None:
        """Return the Files resource `name`, or None."""
        resources = self._parse_dynamic("Files", schema.FilesProperties)
        return next((resource for resource in resources if resource.name == name), None)

    def list_reconciled_urns(self) -> list[str]:
        return [resource["urn"] for resource in self.resources if resource["type"] in RECONCILED_TYPES]

    def get_kubernetes_providers(self) -> dict[str, str]:
        """Return the cluster identity of each of the Fleet's pulumi-kubernetes providers, by its name."""
        identities = {}
        for resource in self.resources:
            _, _, qualified_type, name = resource["urn"].split("::", 3)
            if qualified_type.endswith(KUBERNETES_PROVIDER):
                identities[name] = resource.get("outputs", {}).get("clusterIdentifier", "")
        return identities

    @cached_property
    def _credentials_by_owner(self) -> dict[str, StoredResource[schema.CredentialsProperties]]:
        return {
            item.outputs.owner: item
            for item in self._parse_dynamic("Credentials", schema.CredentialsProperties)
        }

    def _list_nodes(self) -> list[NodeRecord]:
        if self.deployed.nodes is not None:
            return decode_as(self.deployed.nodes, list[NodeRecord])
        object_sets = [
            resource.latest for resource in self._parse_dynamic("ObjectSet", schema.ObjectSetProperties)
        ]
        object_sets += (
            cluster for rollouts in self.legacy_rollouts for cluster in rollouts.latest.list_clusters()
        )
        halted_components = self.deployed.halted_components or ()
        return legacy.convert_nodes(
            object_sets,
            {entry.owner: entry.component in halted_components for entry in self.inventory.entries},
        )

    def _parse_component(self, resource_type: str, properties: type[P]) -> P:
        resources = self._parse_resources(resource_type, properties)
        return next(
            (resource.outputs for resource in resources if resource.outputs != properties()), properties()
        )

    def _parse_dynamic(self, type_name: str, properties: type[P]) -> list[StoredResource[P]]:
        return self._parse_resources(DYNAMIC_TYPE_PREFIX + type_name, properties)

    def _parse_resources(self, resource_type: str, properties: type[P]) -> list[StoredResource[P]]:
        stored_resources = []
        for resource in self.resources:
            if resource["type"] == resource_type:
                name, outputs = resource["urn"].split("::", 3)[3], resource.get("outputs", {})
                latest = decode_properties(outputs | resource.get("inputs", {}), properties)
                stored_resources.append(
                    StoredResource(resource["urn"], name, decode_properties(outputs, properties), latest)
                )
        return stored_resources
