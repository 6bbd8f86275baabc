"""The steps that components share: add units, select clusters, declare objects, and report readiness."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import pulumi

from components.clusters import ClusterChoice, select_clusters
from components.fleet import Fleet
from components.framework.cluster_resources import ClusterResources
from components.framework.declare import DeclareContext, DeclareResult, DeclareStage, Registration
from components.framework.units import Unit
from tenantry.errors import AggregateError, TenantryError


class Component(pulumi.ComponentResource, ABC):
    """A subclass implements `declare_objects`, and its constructor ends with `deploy_to_clusters`."""

    stage = DeclareStage.OBJECTS
    is_divisible = False  # as in Registration

    def __init__(self, type_name: str, name: str, fleet: Fleet, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(f"tenantry:index:{type_name}", name, None, opts)
        self._fleet = fleet
        self.ready = fleet.ready  # resolves once the objects on all clusters are ready

    def add_units(
        self, units: Sequence[tuple[Unit, ClusterChoice]], clusters_key: str = ".clusters"
    ) -> dict[str, list[str]]:
        """Add `units` to the graph, and return their sorted addresses by the clusters that they choose.

        An AggregateError reports all invalid choices, each as its unit's address followed by `clusters_key`.
        """
        addresses_by_cluster: dict[str, list[str]] = {}
        errors = []
        for unit, choice in sorted(units, key=lambda pair: pair[0].address):
            self._fleet.add_unit(unit)
            try:
                with self._fleet.isolate_errors(unit.address):
                    for cluster in select_clusters(choice, self._fleet.clusters, unit.address + clusters_key):
                        addresses_by_cluster.setdefault(cluster, []).append(unit.address)
            except TenantryError as error:
                errors.append(error)
        if errors:
            raise AggregateError("\n".join(map(str, errors)), errors)
        return addresses_by_cluster

    def list_selected_units(self, units_by_cluster: Mapping[str, Sequence[str]]) -> list[str]:
        """Return the sorted units in `units_by_cluster` that the run selects on any of their clusters."""
        is_selected = self._fleet.scope.is_selected
        return sorted(
            {
                unit
                for cluster, units in units_by_cluster.items()
                for unit in units
                if is_selected(unit, cluster)
            }
        )

    def deploy_to_clusters(
        self, name: str, units_by_cluster: Mapping[str, Sequence[str]], *, protect: bool = False
    ) -> None:
        """Register the component `name` with `units_by_cluster`. With `protect`, a destroy is rejected."""
        for cluster, units in units_by_cluster.items():
            registration = Registration(
                name, cluster, units, self.declare_objects, self.stage, self.is_divisible
            )
            self.register_resources(self._fleet.add_component(self, registration, protect=protect))
        self.register_outputs({})

    @abstractmethod
    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects of `context.units` for its cluster. This may read the cluster, but not write."""

    def register_resources(self, resources: ClusterResources) -> None:
        """Register any resources and outputs of the component for the cluster of `resources`."""
