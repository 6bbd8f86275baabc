"""Builds the dependency graph of a planned stack, and the scheduler's payload that follows it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from components.framework.component_plan import ComponentPlan, StackPlan
from components.framework.units import RunScope
from tenantry.graph.inference import infer_dependencies, list_inferred_edges
from tenantry.graph.order import ClusterDependencies, Job, build_constraints
from tenantry.graph.scheduler import Constraint
from tenantry.graph.units import Edge, Node, list_explicit_edges
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import NAMESPACE, Object, ObjectRef
from tenantry.rollout.jobs import list_gate_constraints, list_rollout_jobs
from tenantry.state.encoding import encode_value
from tenantry.update.payload import AppPayload, UpdatePayload
from tenantry.update.set_jobs import SetPlan, build_set_jobs


@dataclass(frozen=True)
class StackGraph:
    nodes: list[Node]  # those that the stack declares
    edges: list[Edge]
    dependencies_by_cluster: dict[str, ClusterDependencies]


def build_explicit_edges(nodes: Iterable[Node], scope: RunScope) -> list[Edge]:
    """Return the edges between `nodes` that the units of `scope` declare."""
    clusters_by_unit: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for unit, cluster in nodes:
        clusters_by_unit[unit][cluster] = None
    return list(
        list_explicit_edges(
            {address: unit.dependencies for address, unit in scope.units.items()}, clusters_by_unit
        )
    )


def build_graph(stack_plan: StackPlan, scope: RunScope, previous_edges: Collection[Edge]) -> StackGraph:
    """Return the graph of `stack_plan`.

    It keeps the `previous_edges` that the run cannot derive: those of the nodes that are stored but no longer
    declared, and the inferred ones on clusters that it does not plan.
    """
    nodes = stack_plan.list_declared_nodes()
    edges, dependencies_by_cluster = build_explicit_edges(nodes, scope), {}
    plans_by_cluster: defaultdict[str, list[ComponentPlan]] = defaultdict(list)
    for item in stack_plan.component_plans:
        plans_by_cluster[item.cluster].append(item)
    transient_objects = _index_transient_objects(stack_plan)
    for cluster, discovery in stack_plan.discoveries.items():
        plans = plans_by_cluster[cluster]
        if (
            sum(len(item.units) + len(item.skipped_units) for item in plans) < 2
            and cluster not in transient_objects
        ):
            continue
        entries = [entry for item in plans for entry in item.list_stored_objects(item.skipped_units)]
        entries += transient_objects.get(cluster, ())
        objects, unit_by_ref = (
            {ref: body for ref, body, _ in entries},
            {ref: unit for ref, _, unit in entries},
        )
        for item in plans:
            objects |= item.plan.objects
            unit_by_ref |= item.unit_by_declared_ref
        plurals = {kind: apis[0].plural for kind, apis in discovery.resources_by_kind.items()}
        dependencies = infer_dependencies(objects, plurals)
        dependencies_by_cluster[cluster] = ClusterDependencies(dependencies, unit_by_ref)
        edges += list_inferred_edges(cluster, dependencies, unit_by_ref)
    declared_nodes = set(nodes)
    known_nodes = declared_nodes | {
        Node(unit, item.cluster) for item in stack_plan.component_plans for unit in item.stored_units
    }
    for edge in previous_edges:
        ends = {edge.dependent, edge.dependency}
        is_derived = ends <= declared_nodes and (
            edge.is_explicit or edge.dependent.cluster in stack_plan.discoveries
        )
        if ends <= known_nodes and not is_derived:
            edges.append(edge)
    return StackGraph(nodes, sorted(set(edges)), dependencies_by_cluster)


def _index_transient_objects(stack_plan: StackPlan) -> dict[str, list[tuple[ObjectRef, Object, str]]]:
    """Return, by cluster, the ref, body and unit of each record and hook that a rollout writes."""
    entries: defaultdict[str, list[tuple[ObjectRef, Object, str]]] = defaultdict(list)
    for rollout in stack_plan.rollouts:
        unit = rollout.component_plans[0].units[0]
        for batch in rollout.payload.batches if rollout.payload else ():
            for step in batch:
                entries[step.cluster] += (
                    (ref, body, unit) for ref, body in step.index_transient_objects().items()
                )
    return entries


def build_set_plan(item: ComponentPlan) -> SetPlan:
    """Return the plan of `item`, with the unit of each changed object."""
    units = [*item.units, *item.removed_units]
    if not item.is_divisible:
        return SetPlan(
            item.component,
            item.cluster,
            item.owner,
            item.plan,
            item.units,
            units[0] or item.component,
            grants=item.result.grants,
        )
    unit_by_ref = item.unit_by_declared_ref
    if any(change.ref not in unit_by_ref for change in item.plan.changes):
        unit_by_ref = {ref: unit for ref, _, unit in item.list_stored_objects(units) if unit} | unit_by_ref
    default_unit = item.units[0] if len(item.units) == 1 else item.component
    return SetPlan(item.component, item.cluster, item.owner, item.plan, item.units, default_unit, unit_by_ref)


def list_set_plans(stack_plan: StackPlan) -> list[tuple[ComponentPlan, SetPlan]]:
    """Return the selected plans of `stack_plan` that no rollout applies."""
    rolled_out = {
        (item.component, item.cluster) for rollout in stack_plan.rollouts for item in rollout.component_plans
    }
    return [
        (item, build_set_plan(item))
        for item in stack_plan.selected_plans
        if (item.component, item.cluster) not in rolled_out
    ]


def build_payload(
    stack_plan: StackPlan, set_plans: Sequence[SetPlan], graph: StackGraph, previous_edges: Collection[Edge]
) -> UpdatePayload | None:
    """Return the jobs for `set_plans` and the rollouts of `stack_plan`, or None if there is nothing to do."""
    jobs, apps, gate_constraints = list[Job](), {}, list[Constraint]()
    for rollout in (rollout for rollout in stack_plan.rollouts if rollout.has_changes):
        first = rollout.component_plans[0]
        owners = {item.cluster: item.owner for item in rollout.component_plans}
        apps[rollout.app] = AppPayload(first.units[0], owners, rollout.payload, encode_value(rollout.history))
        if rollout.payload:
            jobs += list_rollout_jobs(rollout.app, first.units[0], first.component, rollout.payload)
            gate_constraints += list_gate_constraints(rollout.app, rollout.payload)
    set_jobs = {}
    # The sets that span tenants are last, as they are split by the job that creates each Namespace.
    for set_plan in sorted(set_plans, key=lambda item: item.plan.isolate_namespace_errors):
        creators = (
            _index_namespace_creators(stack_plan, jobs, set_plan.cluster)
            if set_plan.plan.isolate_namespace_errors
            else {}
        )
        for job, job_payload in build_set_jobs(set_plan, creators):
            jobs.append(job)
            set_jobs[job.name] = job_payload
    removed_owners = [
        *stack_plan.forgotten_owners,
        *(item.owner for item in stack_plan.selected_plans if item.is_removed),
    ]
    if not (jobs or apps or removed_owners):
        return None
    constraints = build_constraints(
        jobs, graph.edges, previous_edges, graph.dependencies_by_cluster, gate_constraints
    )
    return UpdatePayload(set_jobs, apps, constraints, removed_owners)


def _index_namespace_creators(stack_plan: StackPlan, jobs: Sequence[Job], cluster: str) -> dict[str, str]:
    """Return the name of the first of `jobs` that writes each Namespace that is created on `cluster`."""
    created_refs = {
        change.ref
        for item in stack_plan.selected_plans
        for change in (item.plan.changes if item.cluster == cluster else ())
        if change.action is Action.CREATE and change.ref.group_kind == NAMESPACE
    }
    cluster_jobs = (job for job in reversed(jobs) if job.node.cluster == cluster)
    return {ref.name: job.name for job in cluster_jobs for ref in created_refs & job.phase_by_write.keys()}
