"""Combines the plans of an app's clusters into one rollout plan."""

from collections.abc import Sequence

import msgspec

from components.apps.cluster_plan import ClusterSteps
from components.apps.desired_revision import DesiredRevision
from components.apps.spec import AppSpec, resolve_count
from components.apps.targets import Target, split_into_batches
from components.framework.component_plan import ComponentPlan, RolloutPlan
from components.framework.plan_export import PlanSection
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.model.change import Action
from tenantry.kube.model.json_values import list_strings
from tenantry.kube.status.health import are_changes_healthy
from tenantry.rollout.formatting import format_rollout
from tenantry.rollout.payload import PrunePlan, RolloutPayload, TargetStep
from tenantry.rollout.release_record import ReleaseEvent
from tenantry.rollout.revisions import Revision


def build_rollout_plan(
    app: str,
    spec: AppSpec,
    desired: DesiredRevision,
    targets: Sequence[Target],
    component_plans: Sequence[ComponentPlan],
    unused_scopes: Sequence[str],
    redactor: Redactor,
) -> RolloutPlan:
    """Return the rollout of `app` to `desired` on `targets`, from the `component_plans` that the run selects.

    `spec` sets the batches and the failure policy. `redactor` identifies the answers that the new revision
    records as secrets. A note lists `unused_scopes`, those of its answers that match no target.
    """
    plans = {item.cluster: item.plan for item in component_plans}
    steps, prune_plans = dict[Target, TargetStep](), dict[str, PrunePlan]()
    for item in component_plans:
        cluster, plan = item.cluster, item.plan
        cluster_steps: ClusterSteps = item.details
        target_steps, prune_plan = cluster_steps.split_plan(plan)
        steps |= target_steps
        prune_plans |= {cluster: prune_plan} if prune_plan.changes else {}
    history = desired.history.append_revision(desired.revision, desired.chart)
    if history is not desired.history:
        history = desired.history.append_revision(
            _add_secret_answers(desired.revision, redactor), desired.chart
        )
    unchanged_steps = {target: step for target, step in steps.items() if not step.event}
    unhealthy_targets = [
        target
        for target, step in unchanged_steps.items()
        if history is not desired.history
        and not are_changes_healthy(step.changes, plans[target.cluster].owned_objects)
    ]
    # Targets that an earlier attempt completed gate the later batches, so they must still be healthy.
    steps |= {
        target: msgspec.structs.replace(steps[target], event=ReleaseEvent.RECONCILE)
        for target in unhealthy_targets
        if steps[target].is_resumed
    }
    pending_steps = [(target, steps[target]) for target in targets if target in steps and steps[target].event]

    notes = (
        list(dict.fromkeys(note for plan in plans.values() for note in plan.notes))
        if pending_steps or prune_plans
        else []
    )
    blocking_targets_by_reason = {
        "skipped": [target for target in targets if target not in steps],
        "not healthy": [target for target in unhealthy_targets if not steps[target].event],
    }
    for reason, blocking_targets in blocking_targets_by_reason.items():
        if blocking_targets and history is not desired.history:
            history = desired.history
            target_names = format_names([*map(str, blocking_targets)])
            notes.append(f"no revision is recorded while a target is {reason}: {target_names}")
    if pending_steps and unused_scopes:
        subject = f"revision {spec.rollback_to}" if spec.rollback_to else "the app"
        notes.append(f"{subject} has answers for {format_names(unused_scopes)}, which match no target now")
    is_new_revision = history is not desired.history
    history = history.prune_revisions(spec.revision_history_limit, spec.rollback_to)

    payload = RolloutPayload(
        list(split_into_batches(pending_steps, spec.rolling_update.batch_size, len(targets))),
        [step for _, step in sorted(steps.items()) if step.is_resumed and not step.event],
        prune_plans,
        spec.rolling_update.interval,
        spec.retire_timeout,
        spec.on_failure,
        resolve_count(spec.tolerance or "0", len(targets)),
    )
    heading = (
        f"app {app}: {len(pending_steps):,} of {len(targets):,} targets to roll, "
        f"on chart {desired.revision.chart_title}"
    )
    heading += f", back to revision {spec.rollback_to}" if spec.rollback_to else ""
    heading += f"; this becomes revision {history.revisions[-1].number}" if is_new_revision else ""
    plan_text = (
        format_rollout(heading, payload, notes)
        if pending_steps or prune_plans or is_new_revision or notes
        else ""
    )
    changes = {
        (step.cluster, change.ref): change
        for _, step in pending_steps
        for change in (*step.shared_changes, *step.changes)
        if change.action is not Action.AWAIT
    }
    changes |= {
        (cluster, change.ref): change
        for cluster, prune_plan in prune_plans.items()
        for change in prune_plan.changes
    }
    changed_clusters = {*(target.cluster for target, _ in pending_steps), *prune_plans} or (
        plans.keys() if is_new_revision else ()
    )
    first_plan, cluster_changes = (
        component_plans[0],
        [(cluster, change) for (cluster, _), change in changes.items()],
    )
    return RolloutPlan(
        app,
        component_plans,
        payload if pending_steps or prune_plans else None,
        history,
        PlanSection(
            first_plan.component, first_plan.units[0], plan_text, sorted(changed_clusters), cluster_changes
        ),
        has_changes=bool(changed_clusters),
        is_reconcile_only=all(step.event is ReleaseEvent.RECONCILE for _, step in pending_steps),
    )


def _add_secret_answers(revision: Revision, redactor: Redactor) -> Revision:
    """Return `revision` with the answers that the chart puts in a Secret added to its `secrets`.

    The revision history then redacts those answers too.
    """
    secret_answers = filter(redactor.is_secret_data, list_strings(revision.answers))
    return msgspec.structs.replace(revision, secrets=sorted({*revision.secrets, *secret_answers}))
