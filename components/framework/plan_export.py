"""Exports the plan as JSON for tools, and as Markdown for a pull request comment."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pulumi

from components.framework.run_context import get_run_context
from tenantry.errors import TenantryError
from tenantry.graph.units import Edge, Node
from tenantry.kube.diff.formatting import escape_unprintable, get_action_verb
from tenantry.kube.model.change import Change
from tenantry.kube.model.objects import Object

MAX_MARKDOWN_CHARACTERS = 60_000  # GitHub limits a comment to 65,536 characters


@dataclass(frozen=True)
class PlanSection:
    """The preview text of one unit. The planner has already redacted the fields of `changes`."""

    component: str
    unit: str
    text: str
    clusters: Sequence[str] = ()  # on which the unit has changes
    changes: Sequence[tuple[str, Change]] = ()  # (cluster, change) pairs

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", get_run_context().redactor.redact_text(self.text))


def format_plan_json(
    stack: str,
    sections: Sequence[PlanSection],
    errors: Sequence[str],
    nodes: Sequence[Node],
    edges: Sequence[Edge],
) -> str:
    """Return the `sections`, `errors`, `nodes` and `edges` of the plan for `stack` as JSON."""
    changes = [
        _change_to_json(section, cluster, change)
        for section in sections
        for cluster, change in section.changes
    ]
    section_entries = [
        {"component": section.component, "unit": section.unit, "text": section.text} for section in sections
    ]
    redact_text = get_run_context().redactor.redact_text
    graph = {
        "nodes": [node._asdict() for node in nodes],
        "edges": [
            {
                "dependent": dependent._asdict(),
                "dependency": dependency._asdict(),
                "reason": redact_text(reason),
            }
            for dependent, dependency, reason in edges
        ],
    }
    return json.dumps(
        {"stack": stack, "errors": errors, "changes": changes, "sections": section_entries, "graph": graph},
        indent=2,
    )


def format_plan_markdown(stack: str, sections: Sequence[PlanSection], errors: Sequence[str]) -> str:
    """Return the `sections` and `errors` of the plan for `stack` as Markdown.

    All content from users or clusters is inside one code block, whose fence that content cannot close.
    """
    counts = Counter(get_action_verb(change) for section in sections for _, change in section.changes)
    summary = ", ".join(f"{count:,} to {verb}" for verb, count in counts.items())
    outcome = "failed" if errors else summary or "no objects change"
    body = "\n\n".join([*errors, *(section.text for section in sections)])
    body = re.sub(
        "`{20,}", lambda match: "\u200b".join(match[0]), "\n".join(map(escape_unprintable, body.split("\n")))
    )
    if len(body) > MAX_MARKDOWN_CHARACTERS:
        body = f"{body[:MAX_MARKDOWN_CHARACTERS]}\n… Truncated. See the preview's log."
    fence = "`" * max(3, max(map(len, re.findall("`+", body)), default=0) + 1)
    return f"### Plan for `{stack}`: {outcome}\n" + (f"\n{fence}text\n{body}\n{fence}\n" if body else "")


def write_plan(
    sections: Sequence[PlanSection],
    errors: Sequence[str],
    nodes: Sequence[Node] = (),
    edges: Sequence[Edge] = (),
) -> None:
    """Write `sections`, `errors` and the graph of `nodes` and `edges` to the plan files that are requested.

    Raise TenantryError if a file cannot be written.
    """
    formatters = {
        "TENANTRY_PLAN_JSON": partial(format_plan_json, nodes=nodes, edges=edges),
        "TENANTRY_PLAN_MARKDOWN": partial(format_plan_markdown),
    }
    for variable, format_plan in formatters.items():
        if path := os.environ.get(variable):
            try:
                redacted_errors = list(map(get_run_context().redactor.redact_text, errors))
                Path(path).write_text(format_plan(pulumi.get_stack(), sections, redacted_errors), "utf-8")
            except OSError as error:
                raise TenantryError(f"{variable}: {path} cannot be written: {error.strerror}.") from None


def _change_to_json(section: PlanSection, cluster: str, change: Change) -> Object:
    location = {
        "component": section.component,
        "unit": section.unit,
        "cluster": cluster,
        "workspace": change.workspace_path,
    }
    return {
        **location,
        "action": get_action_verb(change),
        **change.ref._replace(name=get_run_context().redactor.redact_text(change.ref.name)).to_json(),
        "why": get_run_context().redactor.redact_text(change.reason),
        "fields": [{"path": field.location, "old": field.old, "new": field.new} for field in change.fields],
        "holds": [{"kind": kind, "name": name} for kind, name in change.contents],
        "dependents": [
            {"action": "detach" if dependent.detached_from else "delete", **dependent.ref.to_json()}
            for dependent in change.dependents
        ],
        "orphanReason": change.orphan_reason,
        "unlistableKinds": list(change.unlistable_kinds),
    }
