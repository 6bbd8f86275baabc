"""The plan of one component on one cluster, and of the whole stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from components.framework.declare import DeclareResult, Registration
from components.framework.plan_export import PlanSection
from components.framework.state import ReleaseData
from tenantry.graph.units import Node
from tenantry.kube.client.credentials import Connection
from tenantry.kube.client.discovery import Discovery
from tenantry.kube.engine.plan_workspaces import ClusterPlan
from tenantry.kube.model.declaration import Declaration
from tenantry.kube.model.deletion_policy import DeletionPolicy
from tenantry.kube.model.objects import Object, ObjectRef
from tenantry.rollout.payload import RolloutPayload
from tenantry.rollout.revisions import RevisionHistory
from tenantry.state.parser import StoredComponent
from tenantry.state.records import Endpoint, NodeRecord


@dataclass
class ComponentPlan:
    """It has a registration, a stored component, or both. The planner sets the later fields."""

    component: str
    connection: Connection
    registration: Registration | None
    stored: StoredComponent | None
    units: Sequence[str] = ()  # the declared units that the run selects
    removed_units: Sequence[str] = ()  # the stored units that the run selects, and the stack no longer has
    is_pending: bool = False  # skipped in this preview only, as an input is an unknown Output
    identity: str = ""
    owner: str = ""
    endpoint: Endpoint | None = None
    result: DeclareResult = field(default_factory=lambda: DeclareResult(Declaration()))
    plan: ClusterPlan = field(default_factory=lambda: ClusterPlan([], [], Declaration.timeout, set()))
    # The objects that it would retire or orphan, but that a skipped unit may need.
    deferred_refs: set[ObjectRef] = field(default_factory=set)
    deletion_policies: dict[str, DeletionPolicy] = field(default_factory=dict)  # as in InventoryEntry

    @property
    def cluster(self) -> str:
        return self.connection.cluster

    @property
    def details(self) -> Any:
        return self.result.details

    @property
    def has_deferred_deletes(self) -> bool:
        return bool(self.deferred_refs)

    @property
    def is_skipped(self) -> bool:
        return not self.units and not self.removed_units

    @property
    def has_partial_adoptions(self) -> bool:
        """Whether a selected unit may have objects that were adopted without their previous tool's fields."""
        nodes = self.stored.nodes if self.stored else ()
        return any(
            not node.has_complete_adoptions and self.get_unit(node) not in self.skipped_units
            for node in nodes
        )

    @property
    def is_divisible(self) -> bool:
        """Whether its objects can be of several units."""
        return self.registration.is_divisible if self.registration else len(self.stored_units) > 1

    @property
    def stored_units(self) -> list[str]:
        """The stored units. The only unit of a component is the same one, even if its key has changed."""
        if self.stored and self.registration and not self.registration.is_divisible:
            return list(self.registration.units)
        return self.stored.units if self.stored else []

    @property
    def skipped_units(self) -> set[str]:
        declared_units = self.registration.units if self.registration else ()
        return {*declared_units, *self.stored_units} - {*self.units, *self.removed_units}

    @property
    def is_removed(self) -> bool:
        """Whether the run retires all its objects."""
        return not (self.units or self.skipped_units or self.has_deferred_deletes)

    def get_unit(self, node: NodeRecord) -> str:
        """Return the unit that the stored `node` is now."""
        return node.unit if self.is_divisible else self.stored_units[0]

    def list_stored_objects(self, units: Sequence[str] | set[str]) -> Iterator[tuple[ObjectRef, Object, str]]:
        """Yield the ref, the body and the unit of each object that is stored for one of `units`."""
        for node in self.stored.nodes if self.stored else ():
            if self.stored and (unit := self.get_unit(node)) in units:
                yield from ((ref, body, unit) for ref, body in self.stored.objects_by_unit[node.unit].items())

    @cached_property
    def unit_by_declared_ref(self) -> dict[ObjectRef, str]:
        if self.is_divisible:
            return self.plan.config_paths
        return dict.fromkeys(self.plan.objects, self.units[0]) if self.units else {}


@dataclass(frozen=True)
class RolloutPlan:
    app: str
    component_plans: Sequence[ComponentPlan]  # those that the run selects
    payload: RolloutPayload | None
    history: RevisionHistory
    section: PlanSection
    has_changes: bool  # true if there is a payload to apply or a revision to record
    is_reconcile_only: bool


@dataclass
class StackPlan:
    component_plans: list[ComponentPlan] = field(default_factory=list)  # also the skipped ones
    connections: dict[str, Connection] = field(default_factory=dict)  # of the connected clusters, by identity
    endpoints: dict[str, Endpoint] = field(default_factory=dict)  # likewise
    discoveries: dict[str, Discovery] = field(default_factory=dict)  # by cluster
    rollouts: list[RolloutPlan] = field(default_factory=list)
    forgotten_owners: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # about the whole stack
    releases: ReleaseData = field(default_factory=ReleaseData)  # to store in the Fleet's outputs

    @cached_property
    def selected_plans(self) -> list[ComponentPlan]:
        return [component_plan for component_plan in self.component_plans if not component_plan.is_skipped]

    @cached_property
    def declared_plans(self) -> dict[tuple[str, str], ComponentPlan]:
        """The plans that have a registration, by component and cluster."""
        return {(item.component, item.cluster): item for item in self.component_plans if item.registration}

    def list_declared_nodes(self) -> list[Node]:
        plans = self.declared_plans.values()
        return [
            Node(unit, item.cluster)
            for item in plans
            if item.registration
            for unit in item.registration.units
        ]
