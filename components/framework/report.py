"""Prints the plan of an update, with its notes and warnings, and writes the plan files."""

from collections.abc import Iterator

from components.framework.finalize import format_plan_errors
from components.framework.output import log_info, log_warning
from components.framework.pending import describe_pending_dependencies, describe_skipped_profiles
from components.framework.plan_export import PlanSection, write_plan
from components.framework.plan_text import format_summary
from components.framework.run_context import RunContext
from components.framework.stack_update import StackUpdate
from components.framework.state import PreviousState
from components.framework.units import RunScope
from tenantry.graph.selection import SELECTION_HINT
from tenantry.kube.diff.formatting import format_names


async def report_update(
    update: StackUpdate, scope: RunScope, state: PreviousState, run_context: RunContext
) -> None:
    """Report `update`, which applies the nodes in `scope` to the previous `state`."""
    notes = [*update.plan.notes, *_list_run_notes(scope, state, run_context)]
    warnings = []
    if not run_context.is_reconcile_run:
        warnings += await describe_pending_dependencies(
            update.plan.component_plans, update.graph.edges, scope
        )
        warnings += describe_skipped_profiles(update.plan, scope)
    extra_sections = [PlanSection("fleet", "", text) for text in (*notes, *warnings)]
    write_plan(
        [*update.sections, *extra_sections],
        format_plan_errors(update),
        update.graph.nodes,
        update.graph.edges,
    )
    # One message, as Pulumi prints the messages of different resources in no fixed order.
    texts = [
        format_summary(update.sections),
        *(section.text for section in update.sections),
        "\n".join(notes),
    ]
    if message := "\n\n".join(filter(None, texts)):
        log_info(message)
    for warning in warnings:
        log_warning(warning)


def _list_run_notes(scope: RunScope, state: PreviousState, run_context: RunContext) -> Iterator[str]:
    if run_context.is_targeted_run:
        yield f"--target skips all of Tenantry's units. {SELECTION_HINT}"
        return
    if scope.selection.is_partial:
        yield f"This run is limited to {scope.selection}."
    if suspended_units := scope.list_suspended_units():
        yield f"Suspended: {format_names(suspended_units)}."
    if scope.invalid_units:
        yield f"Skipped, with errors in the stack file: {format_names(sorted(scope.invalid_units))}."
    if state.stack.is_legacy:
        yield (
            "This update converts the stack's state. It deletes the Pulumi resources Inventory, ObjectSet, "
            "Rollouts and AccessReviews, but none of their objects."
        )
