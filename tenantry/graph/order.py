"""Turns the edges of the graph into acyclic constraints between the phases of a run's jobs.

The constraints are listed by priority. One that would close a cycle is dropped, so an inferred dependency
never deadlocks and never overrides `dependsOn`. As a job creates its Namespaces and CRDs in a phase of their
own, they can precede even a unit that it depends on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from tenantry.graph.inference import Cause, Dependency
from tenantry.graph.scheduler import Constraint, Step
from tenantry.graph.units import Edge, Node
from tenantry.kube.model.objects import CRD, NAMESPACE, ObjectRef
from tenantry.kube.model.phases import Phase
from tenantry.kube.model.stages import WORKLOAD_KINDS, Stage, get_stage


@dataclass(frozen=True)
class Job:
    """The pending changes of a node, or of a part of one."""

    name: str
    node: Node
    component: str
    phase_by_write: Mapping[ObjectRef, Phase] = field(default_factory=dict)
    # The objects that it deletes in its retire phases, with the name of the CRD that each would have.
    crd_name_by_delete: Mapping[ObjectRef, str] = field(default_factory=dict)
    is_removal: bool = False  # the stack no longer declares the node
    has_teardown: bool = False  # it deletes a tenant's workspace, with objects that it does not list
    # Steps of its own unit that it starts after, such as the gate of the previous batch.
    predecessors: Sequence[Step] = ()
    # If set, dependents wait for this step too, as the changes can be reverted until it has ended.
    commit_step: Step | None = None
    release_namespace: str = ""  # of an app's target. The first app that needs it creates it


@dataclass(frozen=True)
class ClusterDependencies:
    dependencies: Sequence[Dependency]
    unit_by_ref: Mapping[ObjectRef, str]


def build_constraints(
    jobs: Sequence[Job],
    edges: Collection[Edge],
    previous_edges: Collection[Edge],
    dependencies_by_cluster: Mapping[str, ClusterDependencies],
    internal_constraints: Iterable[Constraint] = (),
) -> list[Constraint]:
    """Return the constraints for `jobs`, including the `internal_constraints` of their units.

    Writes follow the explicit ones of `edges`, and the dependencies between objects. Deletes follow `edges`
    and `previous_edges`, those of the last update, in reverse.
    """
    jobs_by_node: defaultdict[Node, list[Job]] = defaultdict(list)
    for job in jobs:
        jobs_by_node[job.node].append(job)
    waits = [(job, step) for job in jobs for step in job.predecessors]
    explicit_edges = sorted(edge for edge in edges if edge.is_explicit)
    waits += [
        (job, _get_applied_step(edge.dependency))
        for edge in explicit_edges
        for job in jobs_by_node.get(edge.dependent, ())
    ]
    all_edges = sorted(
        {*edges, *previous_edges}, key=lambda edge: (not edge.is_explicit, edge not in edges, edge)
    )
    return drop_cyclic_constraints(
        [
            *internal_constraints,
            *_list_joins(jobs, explicit_edges),
            *(Constraint(Step(job.name, Phase.START), step) for job, step in waits),
            *_list_write_constraints(jobs, dependencies_by_cluster),
            *(
                Constraint(Step(job.name, Phase.PREREQUISITES), step)
                for job, step in _exclude_shared_namespaces(jobs, waits)
            ),
            *_list_retire_gates(jobs),
            *_list_content_constraints(jobs),
            *_list_reversed_constraints(jobs_by_node, all_edges),
            *_list_operator_constraints(jobs),
        ]
    )


def drop_cyclic_constraints(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Return the distinct `constraints`, without each that forms a cycle with those before it."""
    candidates = list(dict.fromkeys(constraints))
    steps = sorted({step for item in candidates for step in (item.step, item.dependency)})
    dependencies: defaultdict[Step, list[Step]] = defaultdict(list)
    for earlier, later in pairwise(steps):
        if earlier.job == later.job:
            dependencies[later].append(earlier)
    sorter = TopologicalSorter(dependencies)
    for constraint in candidates:
        sorter.add(constraint.step, constraint.dependency)
    with suppress(CycleError):
        sorter.prepare()
        return candidates
    acyclic_steps = set[Step]()  # neither in a cycle nor after one, so their constraints need no search
    while ready_steps := sorter.get_ready():
        sorter.done(*ready_steps)
        acyclic_steps.update(ready_steps)
    accepted = []
    for constraint in candidates:
        if constraint.dependency in acyclic_steps:
            accepted.append(constraint)
        elif not _depends_on(constraint.dependency, constraint.step, dependencies):
            dependencies[constraint.step].append(constraint.dependency)
            accepted.append(constraint)
    return accepted


def _depends_on(start: Step, target: Step, dependencies: Mapping[Step, list[Step]]) -> bool:
    pending, visited = [start], {start}
    while pending and target not in visited:
        unvisited = set(dependencies.get(pending.pop(), ())) - visited
        visited |= unvisited
        pending += unvisited
    return target in visited


def _get_applied_step(node: Node) -> Step:
    """Return the join that ends once `node` and its explicit dependencies are ready."""
    return Step(f"applied {node.unit}@{node.cluster}", Phase.READY)


def _get_retired_step(node: Node, phase: Phase) -> Step:
    """Return the join that ends once `node` and its explicit dependents have ended the retire `phase`."""
    return Step(f"retired {node.unit}@{node.cluster}", phase)


def _exclude_shared_namespaces(
    jobs: Iterable[Job], waits: Sequence[tuple[Job, Step]]
) -> list[tuple[Job, Step]]:
    """Return `waits`, except of a job that creates the Namespace of another app without that wait."""
    jobs_by_namespace: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        jobs_by_namespace[job.node.cluster, job.release_namespace].append(job)
    named_waits = {(job.name, step) for job, step in waits}
    return [
        (job, step)
        for job, step in waits
        if not (
            job.release_namespace and ObjectRef(*NAMESPACE, "", job.release_namespace) in job.phase_by_write
        )
        or all(
            other.node == job.node or (other.name, step) in named_waits
            for other in jobs_by_namespace[job.node.cluster, job.release_namespace]
        )
    ]


def _list_joins(jobs: Iterable[Job], explicit_edges: Iterable[Edge]) -> Iterator[Constraint]:
    for job in jobs:
        if job.phase_by_write:
            yield Constraint(_get_applied_step(job.node), job.commit_step or Step(job.name, Phase.READY))
        for phase in (Phase.RETIRE_BUILT_IN, Phase.RETIRE_PREREQUISITES) if job.crd_name_by_delete else ():
            yield Constraint(_get_retired_step(job.node, phase), Step(job.name, phase))
    for edge in explicit_edges:
        yield Constraint(_get_applied_step(edge.dependent), _get_applied_step(edge.dependency))


def _list_write_constraints(
    jobs: Iterable[Job], dependencies_by_cluster: Mapping[str, ClusterDependencies]
) -> list[Constraint]:
    """Return the constraints for the dependencies between objects with pending writes, by their cause."""
    # Several targets of an app can list one Namespace or CRD. The first to start writes it.
    writers: defaultdict[tuple[str, ObjectRef], list[Job]] = defaultdict(list)
    writing_nodes = set()
    for job in jobs:
        for ref in job.phase_by_write:
            writers[job.node.cluster, ref].append(job)
        writing_nodes |= {job.node} if job.phase_by_write else set()
    constraints: set[tuple[Cause, Constraint]] = set()
    for cluster, inferred in dependencies_by_cluster.items():
        for dependent, dependency, cause in inferred.dependencies:
            for job in writers.get((cluster, dependent), ()):
                step = Step(job.name, job.phase_by_write[dependent])
                if cause is Cause.WEBHOOK:
                    node = Node(inferred.unit_by_ref[dependency], cluster)
                    if node != job.node and node in writing_nodes:
                        constraints.add((cause, Constraint(step, _get_applied_step(node))))
                elif dependency not in job.phase_by_write and (cluster, dependency) in writers:
                    writer = writers[cluster, dependency][0]
                    constraints.add(
                        (cause, Constraint(step, Step(writer.name, writer.phase_by_write[dependency])))
                    )
    return [constraint for _, constraint in sorted(constraints)]


def _list_retire_gates(jobs: Sequence[Job]) -> Iterator[Constraint]:
    """Yield the constraints that keep an object until whatever may replace it is ready.

    A job retires objects after the writes of its component on its cluster. A removal starts after all writes
    on its cluster, and after those of its unit on other clusters.
    """
    for job in jobs:
        unit, cluster = job.node
        component_join = Step(f"component {job.component}@{cluster}", Phase.READY)
        removal_joins = [Step(f"cluster {cluster}", Phase.READY), Step(f"unit {unit}", Phase.READY)]
        if job.is_removal:
            yield from (Constraint(Step(job.name, Phase.PREREQUISITES), join) for join in removal_joins)
            continue
        if job.phase_by_write:
            ready_step = job.commit_step or Step(job.name, Phase.READY)
            yield from (Constraint(join, ready_step) for join in (component_join, *removal_joins))
        if job.crd_name_by_delete:
            yield Constraint(Step(job.name, Phase.RETIRE_EXTENSIONS), component_join)


def _list_content_constraints(jobs: Sequence[Job]) -> Iterator[Constraint]:
    """Yield the constraints that delete a Namespace or CRD after the objects that other jobs have in it."""
    deleting_jobs = {
        (job.node.cluster, ref): job
        for job in jobs
        for ref in job.crd_name_by_delete
        if get_stage(ref.group_kind) is Stage.PREREQUISITES
    }
    for job in jobs:
        prerequisites = {ObjectRef(*NAMESPACE, "", ref.namespace) for ref in job.crd_name_by_delete}
        prerequisites |= {ObjectRef(*CRD, "", name) for name in job.crd_name_by_delete.values()}
        for prerequisite in sorted(prerequisites):
            if (other := deleting_jobs.get((job.node.cluster, prerequisite), job)) is not job:
                yield Constraint(
                    Step(other.name, Phase.RETIRE_PREREQUISITES), Step(job.name, Phase.RETIRE_BUILT_IN)
                )


def _list_reversed_constraints(
    jobs_by_node: Mapping[Node, Sequence[Job]], edges: Sequence[Edge]
) -> Iterator[Constraint]:
    explicit_edges = [edge for edge in edges if edge.is_explicit]
    for phase, phase_edges in ((Phase.RETIRE_BUILT_IN, edges), (Phase.RETIRE_PREREQUISITES, explicit_edges)):
        for edge in phase_edges:
            dependent_step = _get_retired_step(edge.dependent, phase)
            for job in jobs_by_node.get(edge.dependency, ()):
                if job.crd_name_by_delete:
                    yield Constraint(Step(job.name, Phase.RETIRE_EXTENSIONS), dependent_step)
            if edge.is_explicit:
                yield Constraint(_get_retired_step(edge.dependency, phase), dependent_step)


def _list_operator_constraints(jobs: Sequence[Job]) -> Iterator[Constraint]:
    """Yield the constraints that delete a cluster's custom resources before any of its workloads and CRDs.

    The objects do not show which workload removes their finalizers, or serves a webhook.
    """
    for job in jobs:
        if job.has_teardown or any(
            get_stage(ref.group_kind) >= Stage.CUSTOM_RESOURCES for ref in job.crd_name_by_delete
        ):
            phase = Phase.RETIRE_PREREQUISITES if job.has_teardown else Phase.RETIRE_EXTENSIONS
            yield Constraint(Step(f"extensions {job.node.cluster}", Phase.READY), Step(job.name, phase))
    for job in jobs:
        if any(ref.group_kind in WORKLOAD_KINDS or ref.group_kind == CRD for ref in job.crd_name_by_delete):
            yield Constraint(
                Step(job.name, Phase.RETIRE_BUILT_IN), Step(f"extensions {job.node.cluster}", Phase.READY)
            )
