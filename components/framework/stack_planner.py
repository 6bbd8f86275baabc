"""Plans the selected nodes before the first write, with all their clusters concurrently."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

import msgspec

from components.framework.cluster_planner import ClusterPlanner
from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.declare import Registration
from components.framework.output import log_warning
from components.framework.pending import describe_pending_dependencies
from components.framework.run_context import RunContext
from components.framework.stack_graph import build_explicit_edges
from components.framework.state import PreviousState
from components.framework.units import RunScope
from providers.runtime.connection import ClusterForgottenError, connect_cluster
from tenantry.errors import ClusterUnreachableError, TenantryError
from tenantry.kube.client.credentials import Connection, CredentialCache
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.model.deletion_policy import DeletionPolicy, select_strictest_policy
from tenantry.state.parser import StoredComponent
from tenantry.state.records import UNKNOWN_UNIT, Endpoint
from tenantry.state.redaction import register_node


@dataclass
class StackPlanner:
    clusters: Mapping[str, Connection]
    registrations: Sequence[Registration]
    required_clusters: Collection[str]  # to connect to even if they have no selected node
    scope: RunScope
    state: PreviousState
    run_context: RunContext
    preview: bool
    _clients: dict[str, Client] = field(default_factory=dict)  # by identity
    _forgotten_identities: set[str] = field(default_factory=set)
    _credential_cache: CredentialCache = field(default_factory=CredentialCache)
    _exit_stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    _stack_plan: StackPlan = field(default_factory=StackPlan)

    async def plan_stack(self) -> StackPlan:
        """Return the plan of every component. No cluster without a selected node is contacted."""
        stack_plan, redactor = self._stack_plan, self.run_context.redactor
        stack_plan.releases = self.state.releases
        async with self._exit_stack:
            await self._connect_clusters()
            stack_plan.component_plans = self._match_components()
            plans_by_identity: defaultdict[str, list[ComponentPlan]] = defaultdict(list)
            for component_plan in stack_plan.component_plans:
                plans_by_identity[component_plan.identity].append(component_plan)
                for node in (
                    component_plan.stored.nodes
                    if component_plan.stored and component_plan.skipped_units
                    else ()
                ):
                    register_node(redactor, node)
            await self._plan_clusters(plans_by_identity)
        for name in sorted(self.scope.skipped_clusters):
            stack_plan.notes.append(f"cluster {name} is skipped: nothing on it is read or changed")
        for component_plan in stack_plan.component_plans:
            # Redact last, when the redactor has the Secrets of every cluster.
            if component_plan.plan.changes:
                component_plan.plan.changes = redactor.redact_changes(component_plan.plan.changes)
            if component_plan.is_pending:
                stack_plan.notes.append(
                    f"{component_plan.component}@{component_plan.cluster} has inputs that are unknown in a "
                    "preview, so the update plans and validates it"
                )
        return stack_plan

    async def _plan_clusters(self, plans_by_identity: Mapping[str, Sequence[ComponentPlan]]) -> None:
        stack_plan, scope = self._stack_plan, self.scope
        try:
            await gather_all_errors(
                ClusterPlanner(
                    client,
                    identity,
                    plans_by_identity[identity],
                    scope,
                    self.state,
                    self.run_context,
                    self.preview,
                ).plan_components(stack_plan)
                for identity, client in self._clients.items()
            )
        except TenantryError:  # the cause may be a skipped dependency, as if that has a new CRD
            edges = build_explicit_edges(stack_plan.list_declared_nodes(), scope)
            for warning in await describe_pending_dependencies(stack_plan.component_plans, edges, scope):
                log_warning(warning)
            raise

    async def _connect_clusters(self) -> None:
        """Connect to the declared clusters that the run needs, and then to those that it removes."""
        plans = self._match_components()
        needed_names = {*self.required_clusters, *(item.cluster for item in plans if not item.is_skipped)}
        needed_names -= {*self.scope.pending_clusters}
        identity_by_name = self.state.stack.get_kubernetes_providers()
        identity_by_name |= {item.cluster: item.stored.identity for item in plans if item.stored}
        await gather_all_errors(
            self._connect_declared_cluster(name, identity_by_name.get(name))
            for name in self.clusters
            if name in needed_names
        )
        removed_clusters = {
            item.identity: item.connection
            for item in self._match_components()
            if not item.is_skipped and item.identity not in self._clients
        }
        await gather_all_errors(self._connect_or_forget(*item) for item in removed_clusters.items())

    async def _connect_declared_cluster(self, name: str, identity: str | None) -> None:
        try:
            await self._connect_or_forget(identity, self.clusters[name])
            is_used = name in self.required_clusters or any(
                item.cluster == name for item in self.registrations
            )
            if identity in self._forgotten_identities and is_used:
                await self._connect_or_forget(None, self.clusters[name])
        except ClusterUnreachableError:
            if not self.run_context.is_reconcile_run:
                raise
            self.scope.skipped_clusters.add(name)

    async def _connect_or_forget(self, expected_identity: str | None, connection: Connection) -> None:
        try:
            client, identity = await self._exit_stack.enter_async_context(
                connect_cluster(connection, expected_identity, self._credential_cache)
            )
        except ClusterForgottenError as error:
            self._forgotten_identities.add(expected_identity or "")
            self._stack_plan.notes.append(str(error))
            self._stack_plan.forgotten_owners += (
                item.owner for item in self.state.components if item.identity == expected_identity
            )
            return
        client.on_read = self.run_context.redactor.add_objects
        if identity in self._clients:
            names = " and ".join(sorted([self._clients[identity].cluster, client.cluster]))
            raise TenantryError(f"clusters {names} are the same cluster. Check their contexts.")
        credentials = client.credentials
        self._clients[identity], self._stack_plan.connections[identity] = client, connection
        self._stack_plan.endpoints[identity] = Endpoint(
            credentials.server, credentials.server_name or "", credentials.ca
        )

    def _match_components(self) -> list[ComponentPlan]:
        """Return a plan without changes for each component that is declared or stored, on each cluster."""
        registrations = {(item.cluster, item.component): item for item in self.registrations}
        stored_components = {
            (item.cluster, item.component): item for item in self._rename_clusters(self.state.components)
        }
        identity_by_name = {client.cluster: identity for identity, client in self._clients.items()}
        plans = []
        for key in sorted({*registrations, *stored_components}):
            (cluster, component), stored = key, stored_components.get(key)
            is_declared = cluster in self.clusters and cluster not in self.scope.pending_clusters
            connection = self.clusters[cluster] if is_declared or not stored else stored.connection
            plan = ComponentPlan(component, connection, registrations.get(key), stored)
            plan.identity, plan.owner = (
                (stored.identity, stored.owner) if stored else (identity_by_name.get(cluster, ""), "")
            )
            plan.endpoint = self._stack_plan.endpoints.get(plan.identity) or self.state.endpoints.get(
                plan.identity
            )
            self._select_units(plan)
            plan.deletion_policies = self._select_policies(plan)
            plans.append(plan)
        return plans

    def _rename_clusters(self, components: Iterable[StoredComponent]) -> Iterable[StoredComponent]:
        """Yield the `components` that are not forgotten, each with the current key of its cluster."""
        name_by_context = {(item.context, item.kubeconfig): name for name, item in self.clusters.items()}
        for stored in components:
            name = stored.cluster
            if stored.identity in self._clients:
                name = self._clients[stored.identity].cluster
            elif name not in self.clusters:
                name = name_by_context.get((stored.connection.context, stored.connection.kubeconfig), name)
            if stored.identity not in self._forgotten_identities:
                connection = msgspec.structs.replace(stored.connection, cluster=name)
                yield stored if name == stored.cluster else replace(stored, connection=connection)

    def _select_policies(self, plan: ComponentPlan) -> dict[str, DeletionPolicy]:
        """Return the policies of the units of `plan`, also of those that the run skips."""
        policies = dict(plan.stored.entry.deletion_policies) if plan.stored else {}
        if policies and plan.stored and len(plan.stored.entry.keys_by_unit) == 1:  # its key can have changed
            policies = dict.fromkeys(plan.stored_units, select_strictest_policy(policies.values()))
        declared_units = plan.registration.units if plan.registration else ()
        units = {*declared_units, *plan.stored_units}
        # The snapshot of a reconcile run can be older than the stored policies.
        for unit in () if self.run_context.is_reconcile_run else units & self.scope.units.keys():
            policy = self.scope.units[unit].deletion_policy
            is_leaving = unit not in declared_units and unit in policies
            policies[unit] = select_strictest_policy([policy, policies[unit]]) if is_leaving else policy
        return {
            unit: policy
            for unit, policy in policies.items()
            if unit in units and policy is not DeletionPolicy.DELETE
        }

    def _select_units(self, plan: ComponentPlan) -> None:
        scope, declared_units = self.scope, plan.registration.units if plan.registration else ()
        removed_units = [unit for unit in plan.stored_units if unit not in declared_units]
        is_skipped_cluster = plan.cluster in scope.clusters and scope.clusters[plan.cluster].skip
        requested_removals = [unit for unit in removed_units if scope.is_requested(unit, plan.cluster)]
        if is_skipped_cluster and not plan.registration and requested_removals - scope.invalid_units.keys():
            raise TenantryError(
                f"cluster {plan.cluster} is skipped, so {plan.component} cannot be removed from it. "
                "Restore that config until the cluster is reachable, or forget the cluster."
            )
        units = [unit for unit in declared_units if scope.is_selected(unit, plan.cluster)]
        removed_units = [unit for unit in removed_units if scope.is_selected(unit, plan.cluster)]
        if UNKNOWN_UNIT in removed_units and (len(units) < len(declared_units) or scope.invalid_units):
            removed_units.remove(UNKNOWN_UNIT)  # its objects may be those of a unit that the run skips
        if scope.is_pending(plan.component, plan.cluster):
            plan.is_pending = bool(units)
        else:
            plan.units, plan.removed_units = units, removed_units
