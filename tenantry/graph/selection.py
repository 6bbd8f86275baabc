"""The nodes that TENANTRY_ONLY and TENANTRY_CLUSTERS select for a run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

from tenantry.errors import TenantryError
from tenantry.graph.units import Node, format_suggestion
from tenantry.kube.model.selectors import SelectorTerm, matches_terms, parse_label_selector

UNITS_VARIABLE, CLUSTERS_VARIABLE = "TENANTRY_ONLY", "TENANTRY_CLUSTERS"
SELECTION_HINT = (
    f"To limit a preview or update, set {UNITS_VARIABLE}=apps.web,manifests.* or {CLUSTERS_VARIABLE}=eu,us."
)


@dataclass(frozen=True)
class Selection:
    """The values of the two variables. An empty value selects everything."""

    units: str = ""
    clusters: str = ""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Return the selection that the variables in `environment` specify."""
        return cls(environment.get(UNITS_VARIABLE, ""), environment.get(CLUSTERS_VARIABLE, ""))

    def __str__(self) -> str:
        values = {UNITS_VARIABLE: self.units, CLUSTERS_VARIABLE: self.clusters}
        return " ".join(f"{variable}={value}" for variable, value in values.items() if value)

    @property
    def is_partial(self) -> bool:
        return bool(self.units or self.clusters)

    def matches_unit(self, unit: str) -> bool:
        """Return whether the address `unit` is selected."""
        return not self.units or any(fnmatchcase(unit, pattern) for pattern in self._unit_patterns)

    def matches_cluster(self, cluster: str, labels: Mapping[str, str] | None) -> bool:
        """Return whether `cluster` is selected. A removed one has no `labels`, and matches no selector."""
        if self._cluster_terms:
            return labels is not None and matches_terms(labels, self._cluster_terms)
        return not self.clusters or cluster in self._cluster_names

    def validate_matches(
        self, nodes: Collection[Node], labels_by_cluster: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Raise TenantryError if a pattern or a name matches nothing, or none of `nodes` is selected."""
        units = {node.unit for node in nodes}
        for pattern in self._unit_patterns:
            if not any(fnmatchcase(unit, pattern) for unit in units):
                candidates = {*units, *(f"{unit.partition('.')[0]}.*" for unit in units)}
                hint = format_suggestion(pattern, candidates) or " A unit's address is SECTION.KEY."
                raise TenantryError(f"{UNITS_VARIABLE}: {pattern} matches no unit.{hint}")
        clusters = {*labels_by_cluster, *(node.cluster for node in nodes)}
        for name in () if self._cluster_terms else self._cluster_names:
            if name not in clusters:
                raise TenantryError(
                    f"{CLUSTERS_VARIABLE}: {name} is not in tenantry:clusters."
                    + format_suggestion(name, clusters)
                )
        if self.is_partial and not any(
            self.matches_unit(unit) and self.matches_cluster(cluster, labels_by_cluster.get(cluster))
            for unit, cluster in nodes
        ):
            hint = " A selector cannot also list names, and matches no removed cluster." * bool(
                self._cluster_terms
            )
            raise TenantryError(
                f"{self} matches no unit on any cluster. Change or unset the selection.{hint}"
            )

    @cached_property
    def _unit_patterns(self) -> list[str]:
        return self.units.replace(",", " ").split()

    @cached_property
    def _cluster_names(self) -> list[str]:
        return self.clusters.replace(",", " ").split()

    @cached_property
    def _cluster_terms(self) -> list[SelectorTerm]:
        """The terms of `clusters` if it is a label selector, which has an operator, or else none."""
        if set(self.clusters).isdisjoint("=!("):
            return []
        try:
            return parse_label_selector(self.clusters)
        except ValueError as error:
            raise TenantryError(f"{CLUSTERS_VARIABLE}: {self.clusters} {error}.") from None
