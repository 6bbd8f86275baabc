"""The nodes and edges of the dependency graph, and the edges that `dependsOn` declares.

A unit is one entry of a stack section, with the address `SECTION.KEY`. A node is a unit on one cluster.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tenantry.errors import TenantryError, raise_errors

EXPLICIT_REASON = "dependsOn"


class Node(NamedTuple):
    unit: str
    cluster: str


class Edge(NamedTuple):
    """`dependent` is applied after `dependency`, and retired before it. This is a stored format."""

    dependent: Node
    dependency: Node
    reason: str

    @property
    def is_explicit(self) -> bool:
        return self.reason == EXPLICIT_REASON


def format_suggestion(name: str, candidates: Collection[str]) -> str:
    """Return a sentence that names the one of `candidates` that `name` may be a mistake for, or ""."""
    keys = (name, name.partition(".")[2])
    matches = [candidate for candidate in sorted(candidates) if candidate.partition(".")[2] in keys]
    matches = matches or get_close_matches(name, candidates, 1, 0.75)
    return f" Did you mean {matches[0]}?" if matches else ""


def validate_dependencies(dependencies_by_unit: Mapping[str, Sequence[str]]) -> None:
    """Raise TenantryError if `dependencies_by_unit` names a unit that is not a key, or has a cycle."""
    raise_errors(
        "dependsOn",
        (
            f"tenantry:{unit} depends on {dependency}, which is not a unit of this stack."
            + format_suggestion(dependency, dependencies_by_unit.keys() - {unit})
            for unit, dependencies in sorted(dependencies_by_unit.items())
            for dependency in dependencies
            if dependency not in dependencies_by_unit
        ),
    )
    try:
        TopologicalSorter(dict(sorted(dependencies_by_unit.items()))).prepare()
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise TenantryError(f"dependsOn has a cycle: {cycle}. Remove one of these dependencies.") from None


def list_explicit_edges(
    dependencies_by_unit: Mapping[str, Sequence[str]], clusters_by_unit: Mapping[str, Collection[str]]
) -> Iterator[Edge]:
    """Yield the edges for `dependencies_by_unit` between the nodes in `clusters_by_unit`.

    An edge stays within a cluster that has both units. Otherwise it leads to every node of the dependency.
    """
    for unit, dependencies in dependencies_by_unit.items():
        for dependency in dependencies:
            dependency_clusters = clusters_by_unit.get(dependency, ())
            for cluster in clusters_by_unit.get(unit, ()):
                for other_cluster in [cluster] if cluster in dependency_clusters else dependency_clusters:
                    yield Edge(Node(unit, cluster), Node(dependency, other_cluster), EXPLICIT_REASON)
