"""Lifts the protection of the resources that releases before 0.3.0 had for a protected market network.

Pulumi refuses to delete a protected resource, so the update that converts the state keeps them, unprotected,
and the next one deletes them. The StackInventory is protected instead.
"""

from collections.abc import Mapping

import pulumi
from pulumi.dynamic import Resource, ResourceProvider

from providers.inventory import InventoryProvider
from providers.object_set import ObjectSetProvider
from tenantry.state.parser import DYNAMIC_TYPE_PREFIX, StackState


class _Inventory(Resource, module="tenantry", name="Inventory"):
    pass


class _ObjectSet(Resource, module="tenantry", name="ObjectSet"):
    pass


RESOURCE_CLASSES: dict[str, tuple[type[Resource], type[ResourceProvider]]] = {
    f"{DYNAMIC_TYPE_PREFIX}Inventory": (_Inventory, InventoryProvider),
    f"{DYNAMIC_TYPE_PREFIX}ObjectSet": (_ObjectSet, ObjectSetProvider),
}


def unprotect_legacy_resources(
    state: StackState, parents: Mapping[str, pulumi.Resource]
) -> list[pulumi.Resource]:
    """Register and return the resources in `state` of each component in `parents`, unchanged."""
    resources: list[pulumi.Resource] = []
    for stored in sorted(state.resources, key=lambda resource: resource["type"]):  # each Inventory is first
        name = stored["urn"].split("::", 3)[3]
        if stored["type"] in RESOURCE_CLASSES and (parent := parents.get(name.rpartition("@")[0])):
            resource_class, provider_class = RESOURCE_CLASSES[stored["type"]]
            inputs = {
                key: pulumi.Output.secret(value)
                for key, value in stored["outputs"].items()
                if key != "__provider"
            }
            options = pulumi.ResourceOptions(parent=parent, protect=False, depends_on=resources[:])
            resources.append(resource_class(provider_class(), name, inputs, options))
    return resources
