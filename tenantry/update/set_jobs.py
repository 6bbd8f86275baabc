"""Splits the plan of one component on one cluster into a job for each of its units."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from tenantry.graph.order import Job
from tenantry.graph.units import Node
from tenantry.kube.engine.payload import ApplyPayload, ChangeList
from tenantry.kube.engine.plan_workspaces import ClusterPlan
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.operations import Await, Teardown, Write
from tenantry.kube.model.phases import get_write_phase
from tenantry.kube.model.stages import get_change_stage
from tenantry.rollout.jobs import index_deletes
from tenantry.rollout.uninstall import list_records_with_delete_hooks
from tenantry.update.payload import GrantsPayload, SetJobPayload


@dataclass(frozen=True)
class SetPlan:
    component: str
    cluster: str
    owner: str
    plan: ClusterPlan
    declared_units: Collection[str]
    default_unit: str  # of each object that is not in `unit_by_ref`
    unit_by_ref: Mapping[ObjectRef, str] = field(default_factory=dict)
    grants: GrantsPayload | None = None

    def group_changes(self, changes: Iterable[Change]) -> dict[str, list[Change]]:
        """Return `changes` by unit."""
        changes_by_unit: defaultdict[str, list[Change]] = defaultdict(list)
        for change in changes:
            changes_by_unit[self.unit_by_ref.get(change.ref, self.default_unit)].append(change)
        return changes_by_unit


def build_set_jobs(
    set_plan: SetPlan, creator_by_namespace: Mapping[str, str]
) -> Iterator[tuple[Job, SetJobPayload]]:
    """Yield the jobs for `set_plan`. `creator_by_namespace` has the job that creates each new Namespace."""
    plan = set_plan.plan
    if not plan.changes and not (set_plan.grants and set_plan.grants.is_changed):
        return
    payload = ApplyPayload.from_plan(plan)
    for (unit, creator), changes in _split_changes(set_plan, payload, creator_by_namespace).items():
        is_removal = unit not in set_plan.declared_units
        root_changes = [change for change in changes if not change.workspace_path]
        job = Job(
            f"{set_plan.owner} {unit} {creator}",
            Node(unit, set_plan.cluster),
            set_plan.component,
            {
                c.ref: get_write_phase(get_change_stage(c))
                for c in root_changes
                if isinstance(c.operation, Write | Await)
            },
            index_deletes(root_changes),
            is_removal,
            has_teardown=any(isinstance(change.operation, Teardown) for change in root_changes),
        )
        # An error in a new Namespace is not isolated, so that it stops the workloads there.
        job_changes = msgspec.structs.replace(
            payload,
            changes=ChangeList(changes),
            isolate_namespace_errors=payload.isolate_namespace_errors and not creator,
        )
        records = list_records_with_delete_hooks(plan) if is_removal and unit == set_plan.default_unit else []
        yield job, SetJobPayload(set_plan.owner, unit, job_changes, records, set_plan.grants)


def _split_changes(
    set_plan: SetPlan, payload: ApplyPayload, creator_by_namespace: Mapping[str, str]
) -> dict[tuple[str, str], list[Change]]:
    """Return the changes of `payload` by unit and, if the set spans tenants, by Namespace creator.

    Such a set must reach a new Namespace while its creator waits, regardless of the other Namespaces.
    """
    changes_by_unit = set_plan.group_changes(payload.changes) or {set_plan.default_unit: []}
    if not payload.isolate_namespace_errors:
        return {(unit, ""): changes for unit, changes in changes_by_unit.items()}
    # A Namespace's changes stay in one job, which retires nothing there if a write has failed.
    unit_by_namespace = {
        change.ref.namespace: unit
        for unit, changes in changes_by_unit.items()
        for change in changes
        if isinstance(change.operation, Write)
    }
    groups: defaultdict[tuple[str, str], list[Change]] = defaultdict(list)
    for unit, changes in changes_by_unit.items():
        for change in changes:
            namespace = change.ref.namespace
            job_unit = unit if change.ref in set_plan.plan.objects else unit_by_namespace.get(namespace, unit)
            groups[job_unit, creator_by_namespace.get(namespace, "")].append(change)
    return groups
