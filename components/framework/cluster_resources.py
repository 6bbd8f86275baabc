"""What a component needs to add resources, outputs and checks of its own for one cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import pulumi

from components.framework.component_plan import ComponentPlan
from components.framework.stack_update import StackUpdate
from components.framework.state import PreviousState
from tenantry.kube.engine.plan_workspaces import ClusterPlan
from tenantry.state.encoding import decode_as
from tenantry.state.records import Results, SetResult

T = TypeVar("T")


@dataclass
class FleetTasks:
    """The steps of a Fleet's run, and the hooks that components add to them."""

    state: asyncio.Future[PreviousState]
    update: asyncio.Future[StackUpdate]
    inventory: asyncio.Future[pulumi.Resource]  # resolves once the policies have passed
    results: pulumi.Output[str]  # the Scheduler's encoded Results
    # Each registers resources that must exist before any object is written.
    prerequisites: list[Awaitable[list[pulumi.Resource]]] = field(default_factory=list)
    validators: dict[tuple[str, str], Callable[[ClusterPlan], None]] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterResources:
    parent: pulumi.Resource
    component: str
    cluster: str
    tasks: FleetTasks

    async def get_plan(self) -> ComponentPlan:
        return (await self.tasks.update).plan.declared_plans[self.component, self.cluster]

    def derive_output(self, select: Callable[[ComponentPlan], T]) -> pulumi.Output[T]:
        """Return an Output of `select` applied to the component's plan."""
        component_plan: pulumi.Output[ComponentPlan] = pulumi.Output.from_input(self.get_plan())
        return component_plan.apply(select)

    def get_result(self, component_plan: ComponentPlan) -> pulumi.Output[SetResult]:
        """Return what is applied for `component_plan`. It is unknown in a preview with changes."""
        results: pulumi.Output[str] = pulumi.Output.unsecret(self.tasks.results)
        return results.apply(
            lambda encoded: decode_as(encoded, Results).sets.get(component_plan.owner, SetResult())
        )

    def validate_plan(self, validate: Callable[[ClusterPlan], None]) -> None:
        """Run `validate` before the first write of the update. It raises TenantryError to reject the plan."""
        self.tasks.validators[self.component, self.cluster] = validate
