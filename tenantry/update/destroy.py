"""Deletes all the objects of an inventory, in the reverse order of its graph."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence

from tenantry.errors import AggregateError
from tenantry.graph.order import build_constraints
from tenantry.graph.units import Edge
from tenantry.kube.client.discovery import discover_resources
from tenantry.kube.client.http import Client
from tenantry.kube.client.tasks import gather_all_errors
from tenantry.kube.diff.formatting import format_orphaned
from tenantry.kube.engine.payload import ApplyPayload
from tenantry.kube.engine.plan_workspaces import plan_cluster
from tenantry.kube.model.change import Change, ProgressCallback
from tenantry.kube.model.declaration import Declaration
from tenantry.state.parser import StoredComponent
from tenantry.state.records import InventoryEntry, Results
from tenantry.update.payload import UpdatePayload
from tenantry.update.runner import UpdateRunner
from tenantry.update.set_jobs import SetPlan, build_set_jobs


async def destroy_components(
    components: Sequence[StoredComponent],
    edges: Collection[Edge],
    connect: Callable[[StoredComponent], Awaitable[Client]],
    progress: ProgressCallback,
    log_info: Callable[[str], None],
) -> list[Change]:
    """Retire the objects of `components`, against the direction of `edges`. Return the orphaning changes.

    Raise if any job fails. Nothing is deleted unless all clusters can be planned.
    """
    components_by_identity: defaultdict[str, list[StoredComponent]] = defaultdict(list)
    for component in components:
        components_by_identity[component.identity].append(component)

    async def plan_removal(cluster_components: list[StoredComponent]) -> list[SetPlan]:
        client = await connect(cluster_components[0])
        object_sets = {
            component.owner: (_declare_removal(component.entry), component.record)
            for component in cluster_components
        }
        with client.translate_api_errors():
            plans = await plan_cluster(client, await discover_resources(client), object_sets, preview=False)
        set_plans = []
        for component in cluster_components:
            keys_by_unit = component.entry.keys_by_unit
            default_unit = (len(keys_by_unit) == 1 and min(keys_by_unit)) or component.component
            set_plans.append(
                SetPlan(
                    component.component,
                    component.cluster,
                    component.owner,
                    plans[component.owner],
                    (),
                    default_unit,
                    component.entry.index_units(),
                )
            )
        return set_plans

    plans_by_cluster = await gather_all_errors(map(plan_removal, components_by_identity.values()))
    jobs = [pair for plans in plans_by_cluster for set_plan in plans for pair in build_set_jobs(set_plan, {})]
    constraints = build_constraints([job for job, _ in jobs], (), edges, {})
    payload = UpdatePayload({job.name: job_payload for job, job_payload in jobs}, {}, constraints, [])
    by_owner = {component.owner: component for component in components}
    orphaned: list[Change] = []

    def report_orphans(cluster: str, _payload: ApplyPayload, changes: list[Change]) -> None:
        orphaned.extend(changes)
        log_info(format_orphaned(cluster, changes))

    runner = UpdateRunner(payload, by_owner, connect, progress, log_info, report_orphans)
    _, failures = await runner.run(Results())
    if failures:
        raise AggregateError("\n".join(failure.message for failure in failures), runner.errors.values())
    return orphaned


def _declare_removal(entry: InventoryEntry) -> Declaration:
    find_removal = entry.build_removal_lookup(entry.deletion_policies)
    return Declaration(timeout=entry.timeout, find_removal=find_removal, is_removed=True)
