"""Formats a rollout's plan: its batches in order, then each target's changes, with identical ones grouped."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tenantry.errors import is_full_output
from tenantry.kube.diff.formatting import (
    MIN_GROUP_SIZE,
    TRUNCATED_NAME_COUNT,
    format_changes,
    format_names,
    format_section,
)
from tenantry.kube.model.change import Action
from tenantry.kube.model.objects import Object
from tenantry.rollout.hooks import select_hooks
from tenantry.rollout.payload import RolloutPayload, TargetStep
from tenantry.rollout.release_record import ReleaseRecord
from tenantry.rollout.uninstall import list_delete_hooks

MAX_SHOWN_BATCHES = 10


def format_rollout(heading: str, payload: RolloutPayload, notes: Iterable[str]) -> str:
    """Return the plan section for `payload`, with `heading` and `notes`."""
    steps = [step for batch in payload.batches for step in batch]
    lines = [*_format_batches(payload), *_format_steps(steps)]
    clusters_by_lines: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for cluster, prune_plan in payload.prune_plans.items():
        clusters_by_lines[
            *format_delete_hooks(prune_plan.records_with_hooks), *format_changes(prune_plan.changes)
        ].append(cluster)
    for prune_lines, clusters in clusters_by_lines.items():
        lines += [f"then, on {format_names(clusters)}:", *(f"  {line}" for line in prune_lines)]
    return format_section(heading, [*lines, *(f"note: {note}" for note in notes)]) or heading


def format_delete_hooks(records: Iterable[ReleaseRecord]) -> list[str]:
    """Return one line for each distinct delete hook in `records`, with the releases that run it."""
    keys_by_line: defaultdict[str, list[str]] = defaultdict(list)
    for record in records:
        for event, body in list_delete_hooks(record):
            keys_by_line[_generalize_line(_format_hook(event, body), record)].append(record.key)
    return [f"{line}, for {format_names(keys)}" for line, keys in keys_by_line.items()]


def _format_batches(payload: RolloutPayload) -> Iterator[str]:
    shown_batches = (
        payload.batches
        if is_full_output() or len(payload.batches) <= MAX_SHOWN_BATCHES
        else payload.batches[:TRUNCATED_NAME_COUNT]
    )
    delay = f", {payload.interval:g} s later" if payload.interval else ""
    for number, batch in enumerate(shown_batches, 1):
        yield f"batch {number}{delay * (number > 1)}: {format_names([step.target for step in batch])}"
    if len(shown_batches) < len(payload.batches):
        last_target = payload.batches[-1][-1].target
        yield f"and {len(payload.batches) - len(shown_batches):,} more batches, ending with {last_target}"


def _format_steps(steps: Sequence[TargetStep]) -> Iterator[str]:
    groups: defaultdict[tuple[str, ...], list[tuple[TargetStep, list[str]]]] = defaultdict(list)
    shown_refs = set[object]()
    for step in steps:
        shared_changes = [
            change for change in step.shared_changes if (step.cluster, change.ref) not in shown_refs
        ]
        shown_refs |= {(step.cluster, change.ref) for change in shared_changes}
        changes = format_changes(
            [*shared_changes, *(c for c in step.changes if c.action is not Action.AWAIT)]
        )
        pre_hooks, post_hooks = (
            _format_hooks(f"{phase}-{step.event}", step.record) for phase in ("pre", "post")
        )
        lines = [*pre_hooks, *(changes or ["… await its objects, which are unchanged"]), *post_hooks]
        groups[step.event.display_name, *(_generalize_line(line, step.record) for line in lines)].append(
            (step, lines)
        )
    for (event, *generic_lines), group in groups.items():
        if len(group) >= MIN_GROUP_SIZE and not is_full_output():
            yield f"{event} {len(group):,} targets: {format_names([step.target for step, _ in group])}"
            yield from (f"  {line}" for line in generic_lines)
        else:
            targets_by_lines: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
            for step, lines in group:
                targets_by_lines[tuple(lines)].append(step.target)
            for step_lines, targets in targets_by_lines.items():
                yield from (f"{event} {format_names(targets)}", *(f"  {line}" for line in step_lines))


def _format_hooks(event: str, record: ReleaseRecord) -> list[str]:
    return [_format_hook(event, hook.body) for hook in select_hooks(event, record.current.output.hooks)]


def _format_hook(event: str, body: Object) -> str:
    return f"! run {event} hook {body['kind']} {body['metadata']['name']}"


def _generalize_line(line: str, record: ReleaseRecord) -> str:
    """Return `line` with placeholders for checksums and for the namespace and release of `record`."""
    placeholders = {record.namespace: "<namespace>", record.release: "<release>"}
    alternatives = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))
    line = re.sub(rf"(?<![a-z0-9])({alternatives})(?![a-z0-9])", lambda match: placeholders[match[0]], line)
    return re.sub(r"\b[0-9a-f]{64}\b", "<checksum>", line)
