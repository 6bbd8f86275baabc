"""`tenantry history`: lists and compares an app's revisions from the stack's state."""

import json
from collections.abc import Collection, Iterator
from difflib import unified_diff
from typing import Any

from tenantry.errors import TenantryError
from tenantry.helm.values import format_value_path, list_layer_leaves, walk_leaves
from tenantry.kube.diff.fields import ABSENT_PLACEHOLDER, SECRET_PLACEHOLDER
from tenantry.kube.diff.formatting import format_table
from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.model.json_values import list_strings
from tenantry.rollout.revisions import Revision, RevisionHistory, find_app
from tenantry.state.parser import StackState
from tenantry.state.reader import read_deployment


def format_history(app: str, stack: str | None, first: int | None, second: int | None) -> str:
    """Return the revision table of `app` in `stack`, or revision `first`, or its diff against `second`."""
    deployment = read_deployment(stack)
    history, redactor = _get_history(app, deployment.state), deployment.redactor
    redactor.add_secrets(secret for revision in history.revisions for secret in revision.secrets)
    if first is None:
        lines = format_revision_table(history)
    elif second is None:
        lines = format_revision(history, first, _find_secret_answers(history, redactor))
    else:
        lines = format_revision_diff(history, first, second, _find_secret_answers(history, redactor))
    return redactor.redact_text("\n".join(lines))


def _get_history(app: str, state: StackState) -> RevisionHistory:
    _, history = find_app(state, app)
    if not history.revisions:
        raise TenantryError(
            f"app {app} has no revision yet. One is recorded once all its targets are healthy."
        )
    return history


def format_revision_table(history: RevisionHistory) -> Iterator[str]:
    """Return the lines of a table of the revisions in `history`, newest first."""
    rows = [("REVISION", "RECORDED", "CHART", "CHANGE")]
    for previous, revision in reversed(
        list(zip([None, *history.revisions], history.revisions, strict=False))
    ):
        chart = f"{revision.chart_title} ({revision.chart_digest[:8]})"
        rows.append(
            (str(revision.number), revision.recorded_at, chart, _summarize_change(previous, revision))
        )
    return format_table(rows)


def format_revision(history: RevisionHistory, number: int, secret_answers: Collection[str]) -> Iterator[str]:
    """Yield the lines that describe revision `number` of `history`, with `secret_answers` masked."""
    revision = history.get_revision(number)
    yield f"revision {number}, recorded {revision.recorded_at}: chart {revision.chart_title}"
    for name, value in sorted(_flatten_answers(revision).items()):
        yield f"{name}: {SECRET_PLACEHOLDER if name in secret_answers else value}"


def format_revision_diff(
    history: RevisionHistory, first: int, second: int, secret_answers: Collection[str]
) -> Iterator[str]:
    """Yield the diff between revisions `first` and `second` of `history`, with `secret_answers` masked."""
    old, new = history.get_revision(first), history.get_revision(second)
    if old.has_same_inputs(new):
        yield f"Revisions {first} and {second} are the same."
    for name, values in _diff_answers(old, new).items():
        before, after = (
            SECRET_PLACEHOLDER if name in secret_answers and value != ABSENT_PLACEHOLDER else value
            for value in values
        )
        yield f"{name}: {before} => {after}"
    if old.chart_digest != new.chart_digest:
        yield f"chart: {old.chart_title} => {new.chart_title}"
        files = history.get_chart(old).files, history.get_chart(new).files
        for path in sorted({*files[0], *files[1]}):
            file_lines = (
                chart_files.get(path, b"").decode(errors="replace").splitlines() for chart_files in files
            )
            yield from unified_diff(
                next(file_lines), next(file_lines), f"{first}/{path}", f"{second}/{path}", lineterm=""
            )


def _summarize_change(previous: Revision | None, revision: Revision) -> str:
    if revision.restored_number:
        return f"rollback to {revision.restored_number}"
    if not previous:
        return ""
    changed_names = ["the chart"] * (previous.chart_digest != revision.chart_digest) + list(
        _diff_answers(previous, revision)
    )
    return ", ".join(changed_names[:3]) + (f" and {len(changed_names) - 3} more" if changed_names[3:] else "")


def _flatten_answers(revision: Revision) -> dict[str, str]:
    """Return the answers and the patches of `revision` as JSON, by name."""
    value_by_name: dict[str, Any] = {"substitute": True} if revision.substitutes else {}
    for scope, layer in revision.answers.items():
        leaves_by_scope = {scope: list_layer_leaves(layer)}
        for cluster, files in (layer.files_by_cluster or {}).items():
            leaves_by_scope[f"{scope}, for {cluster}".removeprefix(", for ")] = dict(walk_leaves(files))
        for label, leaves in leaves_by_scope.items():
            suffix = f" on {label}" if label else ""
            value_by_name |= {format_value_path(path) + suffix: value for path, value in leaves.items()}
    for index, patch in enumerate(revision.patches):
        value_by_name[f"patches[{index}].target"] = patch.describe_target()
        leaves = dict(walk_leaves(patch.content, ("patches", index, "patch")))
        value_by_name |= {format_value_path(path): value for path, value in leaves.items()}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in value_by_name.items()}


def _diff_answers(old: Revision, new: Revision) -> dict[str, tuple[str, str]]:
    before, after = _flatten_answers(old), _flatten_answers(new)
    pairs = {
        name: (before.get(name, ABSENT_PLACEHOLDER), after.get(name, ABSENT_PLACEHOLDER))
        for name in sorted({*before, *after})
    }
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _find_secret_answers(history: RevisionHistory, redactor: Redactor) -> set[str]:
    """Return the names of the answers that contain a secret in any revision, to mask all their values."""
    return {
        name
        for revision in history.revisions
        for name, value in _flatten_answers(revision).items()
        if redactor.contains_secret(value)
        or any(map(redactor.is_inside_secret_data, list_strings(json.loads(value))))
    }
