"""Formats the plan of a stack: a row for each changed unit, then each unit's changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from components.framework.component_plan import ComponentPlan
from components.framework.plan_export import PlanSection
from tenantry.kube.diff.formatting import (
    format_changes,
    format_names,
    format_section,
    format_table,
    summarize_changes,
)
from tenantry.kube.model.change import Change
from tenantry.rollout.formatting import format_delete_hooks
from tenantry.rollout.uninstall import list_records_with_delete_hooks
from tenantry.update.set_jobs import SetPlan


def build_set_sections(set_plans: Iterable[tuple[ComponentPlan, SetPlan]]) -> Iterator[PlanSection]:
    """Yield the sections for `set_plans`. The clusters on which a unit has the same changes share one."""
    groups: defaultdict[tuple[str, str, bool, str, tuple[str, ...]], dict[str, list[Change]]] = defaultdict(
        dict
    )
    for item, set_plan in set_plans:
        yield from (
            PlanSection(item.component, set_plan.default_unit, text, [item.cluster])
            for text in item.result.plan_texts
            if text
        )
        changes_by_unit = set_plan.group_changes(item.plan.changes) or {set_plan.default_unit: []}
        for unit, changes in changes_by_unit.items():
            lines, is_removed = format_changes(changes), unit in item.removed_units or not item.units
            if unit == min(changes_by_unit):
                lines += format_delete_hooks(list_records_with_delete_hooks(item.plan))
                lines += (f"note: {note}" for note in item.plan.notes)
            if lines:
                groups[unit, item.component, is_removed, summarize_changes(changes), tuple(lines)][
                    item.cluster
                ] = changes
    for (unit, component, is_removed, summary, section_lines), changes_by_cluster in groups.items():
        clusters = f"cluster{'s' * (len(changes_by_cluster) > 1)} {format_names(list(changes_by_cluster))}"
        heading = f"{unit} {'is removed from' if is_removed else 'on'} {clusters}: {summary}"
        yield PlanSection(
            component,
            unit,
            format_section(heading, list(section_lines)),
            [cluster for cluster, changes in changes_by_cluster.items() if changes],
            [(cluster, change) for cluster, changes in changes_by_cluster.items() for change in changes],
        )


def format_summary(sections: Sequence[PlanSection]) -> str:
    """Return a table with a row for each unit that has changes in `sections`, or "" if none has."""
    sections_by_unit: defaultdict[str, list[PlanSection]] = defaultdict(list)
    for section in sections:
        if section.clusters:
            sections_by_unit[section.unit].append(section)
    rows = [
        (
            unit,
            format_names(sorted({cluster for section in unit_sections for cluster in section.clusters})),
            summarize_changes(
                [change for section in unit_sections for _, change in section.changes], "no object changes"
            ),
        )
        for unit, unit_sections in sorted(sections_by_unit.items())
    ]
    return "\n".join(format_table([("UNIT", "CLUSTERS", "CHANGES"), *rows])) if rows else ""
