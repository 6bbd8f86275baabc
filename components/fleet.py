"""The Fleet: the stack's clusters, and the planning and applying of all units on them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import pulumi

from components.clusters import ClusterSpec, select_clusters
from components.faults import create_crash_check, plain_errors
from components.framework import kubernetes_provider, stack_resources
from components.framework.cluster_resources import ClusterResources, FleetTasks
from components.framework.component_plan import RolloutPlan, StackPlan
from components.framework.credentials import keep_undeclared_credentials
from components.framework.declare import Registration
from components.framework.finalize import Deployed
from components.framework.kubernetes_provider_guard import PluginGuard
from components.framework.migration import unprotect_legacy_resources
from components.framework.report import report_update
from components.framework.resolve_outputs import ResolvedSpec, resolve_outputs
from components.framework.run_context import get_run_context
from components.framework.stack_file import list_stack_secrets
from components.framework.stack_planner import StackPlanner
from components.framework.stack_update import StackUpdate, build_update
from components.framework.state import PreviousState
from components.framework.targeting import has_resource_filter, reject_resource_filter
from components.framework.units import RunScope, Unit
from components.framework.update_plan import (
    compute_fingerprints,
    is_plan_preview,
    unconstrain_inputs,
    unconstrain_outputs,
    uses_update_plan,
)
from components.pulumi_internals import (
    add_child_dependency,
    flush_child_registrations,
    register_builtin_provider,
    store_outputs,
)
from providers.review import Review
from providers.scheduler import Scheduler
from providers.stack_inventory import StackInventory
from providers.witness import StateMarker
from tenantry.errors import TenantryError
from tenantry.graph.units import Node, validate_dependencies
from tenantry.kube.client.credentials import Connection, preload_client_libraries
from tenantry.kube.model.deletion_policy import DeletionPolicy
from tenantry.render.variables import ClusterVariables
from tenantry.state.encoding import encode_value
from tenantry.state.parser import FLEET_TYPE
from tenantry.state.properties import encode_properties
from tenantry.state.records import format_resource_name
from tenantry.state.redaction import register_properties
from tenantry.state.schema import SchedulerProperties

T = TypeVar("T")
RolloutPlanner = Callable[[StackPlan], Awaitable[RolloutPlan | None]]


class Fleet(pulumi.ComponentResource):
    """The stack's clusters. Planning starts after the top-level code, so it sees every component."""

    def __init__(
        self, name: str, args: Mapping[str, ClusterSpec], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        self.run_context = run_context = get_run_context()
        run_context.register_fleet(name)
        run_context.start()
        if is_plan_preview():  # a resource inherits only the transformations that its parent had
            pulumi.runtime.register_stack_transformation(unconstrain_inputs)
        super().__init__(FLEET_TYPE, name, None, opts)
        self.clusters = dict(args)
        self._skipped_clusters = [key for key, cluster in self.clusters.items() if cluster.skip]
        self.scope = RunScope(
            run_context.selection, self.clusters, run_context.only_nodes, run_context.invalid_units
        )
        self.scope.skipped_clusters.update(self._skipped_clusters)
        self.rollout_planners: list[RolloutPlanner] = []
        self._fleet_name, self._child_options = name, pulumi.ResourceOptions(parent=self)
        self._registrations: dict[str, Registration] = {}  # by resource name
        self._components: list[pulumi.Resource] = []
        self._protected_components: dict[str, pulumi.Resource] = {}
        self._is_planning, self._raise_if_crashed = False, create_crash_check()
        self._plugin_guard = PluginGuard()
        self._state_marker = StateMarker(name, self._child_options)
        flush_child_registrations(self)  # starts the provider host while the program reads its files
        self._resolved_clusters = {
            key: asyncio.ensure_future(resolve_outputs(spec)) for key, spec in self.clusters.items()
        }
        self._resolved_specs: dict[str, asyncio.Future[ResolvedSpec[Any]]] = {}  # by component
        run_context.add_secrets(list_stack_secrets(run_context.inputs))
        self._deployed = Deployed(name, run_context, self._child_options)
        self.state = asyncio.ensure_future(self._read_state())
        self._update = asyncio.ensure_future(self._plan_update())
        self._inventory = asyncio.ensure_future(self._register_inventory())
        self._scheduler = asyncio.ensure_future(self._register_scheduler())
        finalized_scheduler: pulumi.Output[Scheduler] = pulumi.Output.from_input(self._finalize_update())
        self._tasks = FleetTasks(
            self.state, self._update, self._inventory, finalized_scheduler.apply(lambda item: item.results)
        )
        # A failure terminates the program before this resolves.
        scheduler_id: pulumi.Output[str] = finalized_scheduler.id
        self.ready = scheduler_id.apply(lambda _: True)
        self.providers = kubernetes_provider.KubernetesProviders(
            self, self._get_cluster_access, finalized_scheduler.apply(lambda _: True)
        )

    def resolve_spec(self, component: str, spec: T) -> Awaitable[ResolvedSpec[T]]:
        """Return an awaitable of `spec` with its Outputs resolved.

        A preview in which one of them is unknown excludes `component`.
        """
        self._resolved_specs[component] = asyncio.ensure_future(resolve_outputs(spec))
        return self._resolved_specs[component]

    @cached_property
    def variables(self) -> asyncio.Future[dict[str, ClusterVariables]]:
        """The variables of each cluster, with their Outputs resolved."""

        async def resolve_variables() -> dict[str, ClusterVariables]:
            await self.state  # registers the secrets
            variables = {}
            for name, resolved in self._resolved_clusters.items():
                spec = (await resolved).value
                values = {key: str(value) for key, value in spec.vars.items()}
                secrets = self.run_context.secrets.intersection(values.values())
                variables[name] = ClusterVariables(name, spec.labels, values, secrets)
            return variables

        return asyncio.ensure_future(resolve_variables())

    async def get_plan(self) -> StackPlan:
        """Return the plan of all components, once it is complete."""
        return (await self._update).plan

    def add_unit(self, unit: Unit) -> None:
        """Add `unit` to the dependency graph."""
        self.scope.units[unit.address] = unit

    @contextmanager
    def isolate_errors(self, address: str) -> Iterator[None]:
        """Suppress a TenantryError about the spec of the unit `address`, if the run skips that unit."""
        try:
            yield
        except TenantryError:
            if self.scope.is_selected_anywhere(address):
                raise
            self.scope.invalid_units[address] = self.scope.is_suspended(address)

    def add_component(
        self, parent: pulumi.Resource, registration: Registration, *, protect: bool = False
    ) -> ClusterResources:
        """Plan `registration`, which is part of `parent`. With `protect`, the stack cannot be destroyed."""
        name = format_resource_name(registration.component, registration.cluster)
        self._reject_late_registration(name)
        if self._registrations.setdefault(name, registration) is not registration:
            raise TenantryError(
                f"{name}: two components have the name {registration.component!r}. Rename one."
            )
        self._components.append(parent)
        policies = (self.scope.units[unit].deletion_policy for unit in registration.units)
        if protect or DeletionPolicy.PROTECT in policies:
            self._protected_components[registration.component] = parent
        return ClusterResources(parent, registration.component, registration.cluster, self._tasks)

    def provider(self, cluster: str) -> pulumi.ProviderResource:
        """Return a `pulumi_kubernetes.Provider` for `cluster`.

        Its resources are created after all components, and deleted before them.
        """
        select_clusters([cluster], self.clusters, "clusters")
        return self.providers.get_provider(cluster, cluster, {"namespace": "default"})

    def _get_cluster_access(
        self, name: str, cluster: str
    ) -> pulumi.Output[kubernetes_provider.ClusterAccess]:
        """Return the access to `cluster` for the provider `name`, whose resources the Fleet does not plan."""

        async def build_access() -> kubernetes_provider.ClusterAccess:
            plan, resolved = (await self._update).plan, await self._resolved_clusters[cluster]
            dependencies = [await self._scheduler, *resolved.resources]
            return kubernetes_provider.ClusterAccess(
                cluster, plan, await self.state, resolved.is_known, dependencies
            )

        self._reject_late_registration(name)
        if self.clusters[cluster].skip or not self.scope.selection.matches_cluster(
            cluster, self.clusters[cluster].labels
        ):
            raise TenantryError(
                f"cluster {cluster} is skipped, but pulumi-kubernetes cannot skip a cluster. "
                "Include it, or select the plugin's resources on other clusters with --target."
            )
        return pulumi.Output.from_input(build_access())

    def _reject_late_registration(self, name: str) -> None:
        if self._is_planning:
            raise TenantryError(
                f"{name} cannot be created inside an apply(). Create it at the program's top level."
            )

    async def _read_state(self) -> PreviousState:
        """Read the previous state, and register the current and previous secrets with the redactor.

        A secret that was removed from the stack file may still be in a cluster, and so appear in a preview.
        """
        state = await PreviousState.read(self, self._state_marker)
        for resolved in await asyncio.gather(*self._resolved_specs.values()):
            self.run_context.add_secrets(resolved.secrets.values())
        for cluster in await asyncio.gather(*self._resolved_clusters.values()):
            self.run_context.add_secrets(
                value for path, value in cluster.secrets.items() if path[0] == "vars"
            )
        self.run_context.redactor.add_secrets(state.secrets)
        register_properties(
            self.run_context.redactor, {"sensitiveFields": encode_value(state.releases.sensitive_fields)}
        )
        self.run_context.redactor.add_public_names(self.clusters)
        if is_plan_preview():
            # An update reads the state through Pulumi's built-in provider, so a new stack's plan needs one.
            await register_builtin_provider(self)
        return state

    async def _plan_update(self) -> StackUpdate:
        """Return the update for the selected nodes, after printing its plan and writing the plan files."""
        self._is_planning = True
        self._raise_if_crashed()
        self._plugin_guard.declare_checks(self.providers.access_by_cluster, self)
        preview, scope = pulumi.runtime.is_dry_run(), self.scope
        with plain_errors():
            state, _ = await asyncio.gather(self.state, asyncio.to_thread(preload_client_libraries))
            await self._validate_scope(state)
            planner = StackPlanner(
                await self._build_connections(),
                list(self._registrations.values()),
                self.providers.access_by_cluster,
                scope,
                state,
                self.run_context,
                preview,
            )
            plan = await planner.plan_stack()
            for item in plan.selected_plans:
                if validate := self._tasks.validators.get((item.component, item.cluster)):
                    validate(item.plan)
            plan.rollouts = [
                rollout for plan_rollout in self.rollout_planners if (rollout := await plan_rollout(plan))
            ]
            update = await build_update(plan, scope, state, self.run_context, preview=preview)
            await report_update(update, scope, state, self.run_context)
        return update

    async def _validate_scope(self, state: PreviousState) -> None:
        """Reject an invalid `dependsOn`, an empty selection, and `--target` on Tenantry's resources."""
        scope = self.scope
        if self.run_context.is_reconcile_run:
            return
        if has_resource_filter():
            new_urns = await asyncio.gather(*(item.urn.future() for item in (self, *self._components)))
            reject_resource_filter([*state.urns, *filter(None, new_urns)])
        dependencies = {
            address: unit.dependencies
            for address, unit in scope.units.items()
            if scope.is_selected_anywhere(address)
        }
        validate_dependencies(dict.fromkeys([*scope.units, *scope.invalid_units], ()) | dependencies)
        nodes = [Node(unit, item.cluster) for item in self._registrations.values() for unit in item.units]
        nodes += (Node(unit, stored.cluster) for stored in state.components for unit in stored.units if unit)
        scope.selection.validate_matches(
            nodes, {name: cluster.labels for name, cluster in self.clusters.items()}
        )

    async def _build_connections(self) -> dict[str, Connection]:
        """Return each cluster's connection, and record which inputs are unknown in this preview."""
        scope, resolved_clusters = (
            self.scope,
            {name: await resolved for name, resolved in self._resolved_clusters.items()},
        )
        scope.pending_clusters = [
            name for name, resolved in resolved_clusters.items() if not resolved.is_known
        ]
        scope.pending_components = [
            name for name, resolved in self._resolved_specs.items() if not resolved.result().is_known
        ]
        if is_plan_preview() and (pending := [*scope.pending_clusters, *scope.pending_components]):
            raise TenantryError(
                f"an update plan cannot cover {', '.join(pending)}: inputs are unknown in a preview. "
                "Apply the resources that they come from first, with --target."
            )
        connections = {
            name: Connection(name, str(resolved.value.context), str(resolved.value.kubeconfig or ""))
            for name, resolved in resolved_clusters.items()
        }
        return connections | self.run_context.latest_connections

    async def _register_inventory(self) -> pulumi.Resource:
        """Store the Fleet's outputs, pass the objects to the policies, and then register the inventory."""
        update, state = await self._update, await self.state
        outputs = encode_properties(
            stack_resources.build_fleet_outputs(update, state, self.run_context, self._skipped_clusters)
        )
        if uses_update_plan():
            fingerprints = compute_fingerprints(
                update.plan, state, update.secrets, update.sections, self.run_context.inputs.compute_digest()
            )
            await store_outputs(self, unconstrain_outputs(outputs) | fingerprints)
        elif not self.run_context.is_targeted_run:
            self.register_outputs(outputs)
        await Review(
            self._fleet_name, stack_resources.build_review_inputs(update), self._child_options
        ).urn.future()
        if state.stack.is_legacy:
            legacy_resources = unprotect_legacy_resources(state.stack, self._protected_components)
            await asyncio.gather(*(resource.urn.future() for resource in legacy_resources))
        specs = [
            resolved.result()
            for resolved in (*self._resolved_clusters.values(), *self._resolved_specs.values())
        ]
        options = pulumi.ResourceOptions(
            parent=self,
            depends_on=[
                self._state_marker,
                *{resource for resolved in specs for resource in resolved.resources},
            ],
            protect=bool(self._protected_components),
        )
        return StackInventory(self._fleet_name, stack_resources.build_inventory_inputs(update), options)

    async def _register_scheduler(self) -> Scheduler:
        """Register the Scheduler. This does not yield, so it exists before any `depends_on` is resolved."""

        async def list_dependencies() -> list[pulumi.Resource]:
            inventory = await self._inventory
            prerequisites = await asyncio.gather(*self._tasks.prerequisites)
            kept_resources = keep_undeclared_credentials(
                (await self._update).plan, await self.state, self, inventory
            )
            return [
                inventory,
                *kept_resources,
                *(resource for resources in prerequisites for resource in resources),
            ]

        async def build_inputs() -> SchedulerProperties:
            return stack_resources.build_scheduler_inputs(
                await self._update, await self.state, self._skipped_clusters
            )

        # A child is deleted first, so a destroy that the Scheduler rejects keeps what `Deployed` stores.
        options = pulumi.ResourceOptions(
            parent=self._deployed,
            depends_on=pulumi.Output.from_input(list_dependencies()),
            protect=bool(self._protected_components),
        )
        scheduler = Scheduler(self._fleet_name, pulumi.Output.from_input(build_inputs()), options)
        for component in self._components:
            add_child_dependency(component, scheduler)
        return scheduler

    async def _finalize_update(self) -> Scheduler:
        scheduler = await self._scheduler
        await self._deployed.finalize_update(await self._update, scheduler, await self.state)
        return scheduler
