"""Formats plans.

Identical changes are grouped with a count, so the length depends on the distinct changes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from operator import eq, itemgetter
from textwrap import wrap

from tenantry.errors import is_full_output
from tenantry.kube.model.change import Action, Change
from tenantry.kube.model.objects import CRD, ObjectRef
from tenantry.kube.model.operations import Patch
from tenantry.kube.model.stages import get_stage

SYMBOL_BY_VERB = {"patch": "~", "create": "+", "adopt": ">", "change": "~", "replace": "±", "await": "…"}
SYMBOL_BY_VERB |= {"orphan": "<", "retire": "-"}
VERB_BY_ACTION = {Action.RECLAIM: "patch", Action.DELETE_UNOWNED: "retire", Action.PURGE: "retire"}
MIN_GROUP_SIZE = 4
MAX_NAME_COUNT, TRUNCATED_NAME_COUNT = 30, 5  # a larger group shows only a few names
MAX_FIELD_COUNT = 50
MAX_CRD_FIELD_COUNT = 8
MAX_LINE_WIDTH = 100
DETACH_REASON = "so that it is not deleted with its owner"


def format_plan(cluster: str, changes: Sequence[Change], notes: Iterable[str] = ()) -> str:
    """Return the plan of `cluster`, or "" if there are no `changes` and no `notes`.

    TENANTRY_PLAN=full disables the truncation of names, fields and values.
    """
    return format_section(
        f"cluster {cluster}: {summarize_changes(changes)}",
        [*format_changes(changes), *(f"note: {note}" for note in notes)],
    )


def summarize_changes(changes: Sequence[Change], empty_summary: str = "no changes") -> str:
    """Return the number of `changes` for each action, or `empty_summary` if there are none."""
    counts = Counter(change.action for change in _add_detachments(changes))
    counts_by_verb = Counter[str]()
    for action in filter(counts.get, Action):
        counts_by_verb[VERB_BY_ACTION.get(action, action.value)] += counts[action]
    return ", ".join(f"{count:,} to {verb}" for verb, count in counts_by_verb.items()) or empty_summary


def format_orphaned(cluster: str, changes: Sequence[Change]) -> str:
    """Return the section that lists `changes` as orphaned on `cluster`, or "" if there are none."""
    return format_section(
        f"cluster {cluster}: {len(changes):,} orphaned, not deleted", format_changes(changes)
    )


def format_names(names: Sequence[str], max_count: int = TRUNCATED_NAME_COUNT + 3) -> str:
    """Return `names` joined by commas, truncated if there are more than `max_count`."""
    if len(names) > max_count and not is_full_output():
        return f"{', '.join(names[:TRUNCATED_NAME_COUNT])} and {len(names) - TRUNCATED_NAME_COUNT:,} more"
    return ", ".join(names)


def format_table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Return the lines of a table of `rows`, with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return (escape_unprintable("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)


def format_section(heading: str, lines: list[str]) -> str:
    """Return `heading` followed by the escaped `lines`, or "" if there are no lines."""
    return "\n".join([heading, *map(escape_unprintable, lines)]) if lines else ""


def _sort_changes(changes: Sequence[Change]) -> list[Change]:
    order = list(Action)
    return sorted(changes, key=lambda c: (order.index(c.action), get_stage(c.ref.group_kind), c.ref.kind))


def format_changes(changes: Sequence[Change]) -> list[str]:
    """Return the plan lines for `changes`, sorted by action, stage and kind."""
    groups: defaultdict[tuple[object, ...], list[Change]] = defaultdict(list)
    for change in _sort_changes(_add_detachments(changes)):
        details = change.reason, change.fields, change.contents, change.orphan_reason, change.unlistable_kinds
        groups[change.action, change.ref.kind, *details].append(change)
    return [line for group in groups.values() for line in _format_group(group, is_full_output())]


def _add_detachments(changes: Sequence[Change]) -> list[Change]:
    detachments = {
        (change.workspace_path, dependent.ref): Change(
            Patch({}),
            dependent.api,
            dependent.ref,
            reason=DETACH_REASON,
            workspace_path=change.workspace_path,
        )
        for change in changes
        for dependent in change.dependents
        if dependent.detached_from
    }
    return [*changes, *detachments.values()]


def get_action_verb(change: Change) -> str:
    """Return the verb that the plan prints for `change`."""
    return VERB_BY_ACTION.get(change.action, change.action.value)


def _format_group(group: list[Change], is_full: bool) -> Iterator[str]:
    first = group[0]
    prefix = f"{SYMBOL_BY_VERB[get_action_verb(first)]} {get_action_verb(first)}"
    reason_suffix = f" ({first.reason})" if first.reason else ""
    fields = (
        [f"{f.location}: {f.old} => {f.new}" for f in first.fields] if is_full else _summarize_fields(first)
    )
    fields += _describe_contents(first)
    if len(group) < MIN_GROUP_SIZE:
        for change in group:
            yield f"{prefix} {change.ref.kind} {change.name}{reason_suffix}"
            yield from (f"    {line}" for line in (*fields, *_describe_cascade([change])))
        return
    names = format_names([change.name for change in group], MAX_NAME_COUNT)
    yield f"{prefix} {len(group):,} {first.ref.kind} objects{reason_suffix}"
    name_lines = wrap(names, MAX_LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    yield from (f"    {line}" for line in (*name_lines, *(f"each: {field}" for field in fields)))
    yield from (f"    {line}" for line in _describe_cascade(group))


def _describe_cascade(group: Sequence[Change]) -> Iterator[str]:
    garbage_collected = {
        (dependent.ref.kind, dependent.ref.path)
        for change in group
        for dependent in change.dependents
        if not dependent.detached_from
    }
    for kind, entries in groupby(sorted(garbage_collected), key=itemgetter(0)):
        yield f"also deletes {kind} {format_names([path for _, path in entries], MAX_NAME_COUNT)}"
    if group[0].orphan_reason:
        yield f"orphans any dependents, as {group[0].orphan_reason}"
    elif group[0].unlistable_kinds:
        yield f"may also delete dependents that cannot be listed: {format_names(group[0].unlistable_kinds)}"


def _describe_contents(change: Change) -> Iterator[str]:
    for kind, entries in groupby(change.contents, key=itemgetter(0)):
        yield f"holds {kind} {format_names([name for _, name in entries], TRUNCATED_NAME_COUNT + 1)}"


def _summarize_fields(change: Change) -> list[str]:
    fields, max_field_count = list(change.fields), MAX_FIELD_COUNT
    if change.ref.group_kind == CRD:  # an upgrade changes hundreds of fields, mostly descriptions
        significant_fields = (field for field in fields if not field.path.endswith(".description"))
        fields = [
            f._replace(path=re.sub(r"\.(openAPIV3Schema|properties)(?=\.)", "", f.path))
            for f in significant_fields
        ]
        fields.sort(key=lambda field: field.path.count("."))
        max_field_count = MAX_CRD_FIELD_COUNT
    lines = [
        f"{field.location}: {' => '.join(_truncate_values(field.old, field.new))}"
        for field in fields[:max_field_count]
    ]
    if omitted_count := len(change.fields) - len(lines):
        lines.append(f"and {omitted_count:,} more (TENANTRY_PLAN=full shows all)")
    return lines


def _truncate_values(old: str, new: str) -> Iterator[str]:
    """Yield `old` and `new`, truncated around the index of their first difference."""
    prefix_length = get_common_prefix_length(old, new)
    start = max(0, prefix_length - MAX_LINE_WIDTH // 4) if max(len(old), len(new)) > MAX_LINE_WIDTH else 0
    for value in (old, new):
        end = start + MAX_LINE_WIDTH
        yield f"{'…' if start else ''}{value[start:end]}{'…' if value[end:] else ''}"


def get_common_prefix_length(first: str, second: str) -> int:
    """Return the number of leading characters that `first` and `second` share."""
    return len(list(takewhile(bool, map(eq, first, second))))


def escape_unprintable(line: str) -> str:
    """Escape the unprintable characters in `line`, so that untrusted values cannot control the terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def format_unverified(location: str, refs: Iterable[ObjectRef]) -> str:
    """Return a line about the objects `refs` of `location` that have no status, or "" if there are none."""
    names = format_names([str(ref) for ref in refs])
    return f"{location}: unverified, as no controller has reported a status: {names}" if names else ""
