"""Describes a rollout as jobs for the scheduler: its targets, a gate after each batch, and its pruning."""

from collections.abc import Iterable, Iterator

from tenantry.graph.order import Job
from tenantry.graph.scheduler import Constraint, Step
from tenantry.graph.units import Node
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.objects import ObjectRef
from tenantry.kube.model.operations import Await, Write
from tenantry.kube.model.phases import Phase, get_write_phase
from tenantry.kube.model.stages import get_change_stage
from tenantry.rollout.payload import OnFailure, RolloutPayload, TargetStep


def format_target_job(app: str, step: TargetStep) -> str:
    """Return the name of the job that applies `step` of `app`."""
    return f"app {app}: target {step.target}"


def format_gate_job(app: str, batch_number: int) -> str:
    """Return the name of the job that ends batch `batch_number` of `app`, and fails if the rollout halts."""
    return f"app {app}: batch {batch_number}"


def format_end_job(app: str) -> str:
    """Return the name of the job that reports the failed targets of `app`, and rolls them back."""
    return f"app {app}: end"


def format_prune_job(app: str, cluster: str) -> str:
    """Return the name of the job that retires objects of `app` from `cluster` after its rollout."""
    return f"app {app}: prune {cluster}"


def index_deletes(changes: Iterable[Change]) -> dict[ObjectRef, str]:
    """Return the objects that `changes` retire, each with the name of the CRD that its kind would have."""
    return {c.ref: f"{c.api.plural}.{c.api.group}" for c in changes if c.action is Action.RETIRE}


def list_rollout_jobs(app: str, unit: str, component: str, payload: RolloutPayload) -> Iterator[Job]:
    """Yield the jobs that write for `payload`, the rollout of `app`, which is `unit` and `component`."""
    end_step = Step(format_end_job(app), Phase.READY)
    for number, batch in enumerate(payload.batches, 1):
        for step in batch:
            yield Job(
                format_target_job(app, step),
                Node(unit, step.cluster),
                component,
                _index_writes(step),
                predecessors=[Step(format_gate_job(app, number - 1), Phase.READY)] if number > 1 else [],
                commit_step=end_step if payload.on_failure is OnFailure.ROLLBACK else None,
                release_namespace=step.record.namespace,
            )
    for cluster, prune_plan in payload.prune_plans.items():
        deletes = index_deletes(prune_plan.changes)
        yield Job(
            format_prune_job(app, cluster),
            Node(unit, cluster),
            component,
            {},
            deletes,
            predecessors=[end_step],
        )


def list_gate_constraints(app: str, payload: RolloutPayload) -> Iterator[Constraint]:
    """Yield the constraints of the gates and the end of `app`'s `payload`, which run after failures too."""
    end_step = Step(format_end_job(app), Phase.START)
    for number, batch in enumerate(payload.batches, 1):
        gate = format_gate_job(app, number)
        for step in batch:
            yield Constraint(Step(gate, Phase.START), Step(format_target_job(app, step), Phase.READY), False)
        yield Constraint(end_step, Step(gate, Phase.READY), False)


def _index_writes(step: TargetStep) -> dict[ObjectRef, Phase]:
    """Return the phase in which `ClusterRunner.apply_step` writes each object of `step`."""
    phases = dict.fromkeys(step.index_hooks("post"), Phase.READY)
    for change in step.changes:
        if isinstance(change.operation, Write | Await):
            phases[change.ref] = max(get_write_phase(get_change_stage(change)), Phase.START)
    phases |= dict.fromkeys(step.index_hooks("pre"), Phase.START)
    phases[step.record_ref] = Phase.START
    return phases | {change.ref: Phase.PREREQUISITES for change in step.list_prerequisite_changes()}
