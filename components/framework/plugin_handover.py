"""Takes over the Kustomize directories that releases before 0.5.0 applied with pulumi-kubernetes.

Each object was a Pulumi resource, which Pulumi would delete once it is no longer declared. It is marked as
external instead, and stays in the state as the permission to adopt it, until all directories are deployed.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pulumi

from components.framework.component_plan import StackPlan
from components.framework.output import log_warning
from components.framework.state import PreviousState
from components.pulumi_internals import get_qualified_stack_name, read_as_external
from providers.handover import HandoverProvider
from tenantry.graph.units import Node
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model import ownership
from tenantry.kube.model.declaration import AdoptionDecision, ApplyOptions
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.state.reader import export_resources

DIRECTORY_TYPE = "kubernetes:kustomize/v2:Directory"
OBJECT_TYPE_PREFIX = f"tenantry:index:Kustomize${DIRECTORY_TYPE}$"


@dataclass(frozen=True)
class _PluginObject:
    resource: Object  # as in the exported state
    identity: str  # of its cluster

    @property
    def ref(self) -> ObjectRef:
        _, api_version, kind = self.resource["type"].split(":")
        namespace, _, name = self.resource["id"].rpartition("/")
        return ObjectRef(
            "" if api_version == "core/v1" else api_version.rpartition("/")[0], kind, namespace, name
        )


@dataclass(frozen=True)
class PluginHandover:
    objects: Sequence[_PluginObject]

    @classmethod
    async def read(cls, state: PreviousState) -> Self:
        """Return the plugin's objects in `state`. Pulumi sends a program no IDs, so they are exported."""
        if not any(OBJECT_TYPE_PREFIX in urn for urn in state.urns):
            return cls([])
        resources = await asyncio.to_thread(export_resources, get_qualified_stack_name())
        outputs_by_urn = {resource["urn"]: resource.get("outputs", {}) for resource in resources}
        objects = []
        for resource in resources:
            if OBJECT_TYPE_PREFIX in resource["urn"] and resource.get("id") and not resource.get("delete"):
                urn = (
                    resource["urn"] if resource.get("external") else resource["provider"].rpartition("::")[0]
                )
                objects.append(_PluginObject(resource, outputs_by_urn[urn].get("clusterIdentifier", "")))
        return cls(objects)

    def check_adoption(
        self, identity: str, ref: ObjectRef, _body: Object, _options: ApplyOptions, live: Object
    ) -> AdoptionDecision | None:
        """Allow the adoption of `live`, if the plugin managed `ref` on the cluster `identity`."""
        is_handed_over = (identity, ref) in self._keys and not ownership.get_owner(ref, live)
        return AdoptionDecision(is_allowed=True) if is_handed_over else None

    def keep_objects(
        self, parent: pulumi.Resource, nodes: Collection[Node], state: PreviousState, plan: StackPlan
    ) -> None:
        """Register the objects as external resources under `parent`, unless `state` has deployed all `nodes`.

        Warn about those that `plan` does not declare.
        """
        deployed_nodes = {
            Node(node.unit, stored.cluster)
            for stored in state.components
            for node in stored.nodes
            if not node.hold_reason
        }
        if deployed_nodes.issuperset(nodes) and all(item.resource.get("external") for item in self.objects):
            return
        if {Node(unit, item.cluster) for item in plan.selected_plans for unit in item.units}.issuperset(
            nodes
        ):
            declared_keys = {
                (item.identity, ref) for item in plan.selected_plans for ref in item.plan.objects
            }
            if names := sorted({str(ref) for _, ref in self._keys - declared_keys}):
                log_warning(
                    f"pulumi-kubernetes applied {format_names(names)}, which no unit declares now. "
                    "They are orphaned: delete them with kubectl if they are not needed."
                )
        provider = pulumi.ProviderResource(
            "pulumi-python", "handover", {}, pulumi.ResourceOptions(parent=parent)
        )
        directories = {
            urn: pulumi.ComponentResource(
                DIRECTORY_TYPE, urn.split("::", 3)[3], None, pulumi.ResourceOptions(parent=parent)
            )
            for urn in {item.resource["parent"] for item in self.objects}
        }
        for item in self.objects:
            resource = item.resource
            read_as_external(
                resource["type"],
                resource["urn"].split("::", 3)[3],
                {"clusterIdentifier": item.identity},
                HandoverProvider(),
                pulumi.ResourceOptions(
                    id=resource["id"], parent=directories[resource["parent"]], provider=provider
                ),
            )

    @cached_property
    def _keys(self) -> set[tuple[str, ObjectRef]]:
        return {(item.identity, item.ref) for item in self.objects}
