"""Formats the dependency graph as a Mermaid flowchart, with one box for each unit."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from tenantry.graph.units import Edge, Node
from tenantry.kube.diff.formatting import format_names


def format_mermaid(nodes: Collection[Node], edges: Iterable[Edge]) -> str:
    """Return the flowchart of `nodes` and `edges`. An arrow leads from a dependency to its dependent.

    An inferred edge is dotted. An edge names its clusters unless it applies on all those of its dependent.
    """
    clusters_by_unit: defaultdict[str, set[str]] = defaultdict(set)
    for unit, cluster in nodes:
        clusters_by_unit[unit].add(cluster)
    ids = {unit: f"u{index}" for index, unit in enumerate(sorted(clusters_by_unit))}
    clusters_by_arrow: defaultdict[tuple[str, str, bool, str], set[str]] = defaultdict(set)
    for edge in edges:
        if edge.dependency.unit in ids and edge.dependent.unit in ids:
            arrow = edge.dependency.unit, edge.dependent.unit, edge.is_explicit, edge.reason
            clusters_by_arrow[arrow].add(edge.dependent.cluster)
    lines = ["flowchart LR"]
    for unit, unit_id in ids.items():
        cluster_names = format_names(sorted(clusters_by_unit[unit]))
        lines.append(f'  {unit_id}["{_escape_label(unit)}<br>{_escape_label(cluster_names)}"]')
    for (dependency, dependent, is_explicit, reason), clusters in sorted(clusters_by_arrow.items()):
        suffix = "" if clusters == clusters_by_unit[dependent] else f", on {format_names(sorted(clusters))}"
        arrow_head = "-->" if is_explicit else "-.->"
        lines.append(f'  {ids[dependency]} {arrow_head}|"{_escape_label(reason + suffix)}"| {ids[dependent]}')
    return "\n".join(lines)


def _escape_label(text: str) -> str:
    """Return `text` with an entity code for each character that Mermaid or HTML could interpret."""
    return re.sub(r"[^\w ,./-]", lambda match: f"#{ord(match[0])};", text)
