"""The units of the stack, and which of their nodes a run selects."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from components.clusters import ClusterSpec
from components.framework.resolve_outputs import resolve_outputs
from components.framework.sources import list_possible_paths
from components.spec import NonEmptyString, Spec
from tenantry.errors import TenantryError
from tenantry.filesystem import read_limited
from tenantry.graph.selection import Selection
from tenantry.graph.units import Node
from tenantry.kube.model.deletion_policy import DeletionPolicy
from tenantry.kube.model.selectors import SelectorTerm


class UnitSpec(Spec):
    depends_on: list[NonEmptyString] = []
    """Units that are ready first and deleted last, as `SECTION.KEY`. A bare key is in this section."""
    suspend: bool = False
    """Exclude the unit from runs: it is not rendered, written or retired."""


class RemovalSpec(Spec):
    retain: bool = False
    """When the unit, or one of its clusters or targets, is removed, orphan its objects."""
    protect: bool = False
    """Reject such a removal, and a destroy. To allow either, unset it and run `up` first."""

    @model_validator(mode="after")
    def _validate_deletion_policy(self) -> Self:
        if self.protect and self.retain:
            raise ValueError(
                "has both protect and retain. Keep one: protect rejects a removal, retain allows it"
            )
        return self

    @property
    def deletion_policy(self) -> DeletionPolicy:
        if self.protect:
            return DeletionPolicy.PROTECT
        return DeletionPolicy.RETAIN if self.retain else DeletionPolicy.DELETE


@dataclass(frozen=True)
class Unit:
    address: str
    spec: UnitSpec
    list_files: Callable[[], Iterable[Path]] = list  # the local files that its objects come from
    uses_clusters: bool = False  # its objects depend on the clusters' labels or variables
    namespace_selectors: Sequence[Sequence[SelectorTerm]] = ()  # of a usage profile

    @property
    def deletion_policy(self) -> DeletionPolicy:
        return self.spec.deletion_policy if isinstance(self.spec, RemovalSpec) else DeletionPolicy.DELETE

    @property
    def dependencies(self) -> list[str]:
        section = self.address.partition(".")[0]
        return [name if "." in name else f"{section}.{name}" for name in self.spec.depends_on]


@dataclass
class RunScope:
    selection: Selection
    clusters: Mapping[str, ClusterSpec]
    only_nodes: Collection[Node] | None  # if set, it replaces `selection`
    invalid_units: dict[str, bool]  # unselected units whose spec has an error, and whether each is suspended
    units: dict[str, Unit] = field(default_factory=dict)
    skipped_clusters: set[str] = field(default_factory=set)
    # The clusters and components whose inputs are unknown in a preview.
    pending_clusters: Collection[str] = ()
    pending_components: Collection[str] = ()
    _file_digests: dict[Path, str] = field(default_factory=dict)

    def is_requested(self, unit: str, cluster: str) -> bool:
        """Return whether the command's selection includes `unit` on `cluster`."""
        if self.only_nodes is not None:
            return Node(unit, cluster) in self.only_nodes
        labels = self.clusters[cluster].labels if cluster in self.clusters else None
        return self.selection.matches_unit(unit) and self.selection.matches_cluster(cluster, labels)

    def is_suspended(self, unit: str) -> bool:
        """Return whether the stack file suspends `unit`."""
        return self.units[unit].spec.suspend if unit in self.units else self.invalid_units.get(unit, False)

    def list_suspended_units(self) -> list[str]:
        return sorted(filter(self.is_suspended, {*self.units, *self.invalid_units}))

    def is_selected(self, unit: str, cluster: str) -> bool:
        """Return whether the run plans `unit` on `cluster`, given that its inputs are known."""
        is_excluded = (
            self.is_suspended(unit) or unit in self.invalid_units or cluster in self.skipped_clusters
        )
        return not is_excluded and self.is_requested(unit, cluster)

    def is_selected_anywhere(self, unit: str) -> bool:
        """Return whether the run would plan `unit` on some cluster of the stack file."""
        return any(self.is_selected(unit, cluster) for cluster in self.clusters)

    def is_pending(self, component: str, cluster: str) -> bool:
        """Return whether `component` or `cluster` has inputs that are unknown in this preview."""
        return cluster in self.pending_clusters or component in self.pending_components

    async def compute_inputs_digest(self, address: str) -> str:
        """Return a digest of the spec and the files of the unit `address`, or "" if they cannot be read."""
        unit = self.units[address]
        try:
            digests = {str(path): self._hash_file(path) for path in sorted(unit.list_files())}
        except (OSError, TenantryError):
            return ""
        fields = vars((await resolve_outputs(unit.spec)).value) | {"suspend": None}
        if unit.uses_clusters:
            facts = {name: [cluster.labels, cluster.vars] for name, cluster in self.clusters.items()}
            fields["variables"] = (await resolve_outputs(facts)).value
        return sha256(json.dumps([fields, digests], default=_to_json).encode()).hexdigest()

    def _hash_file(self, path: Path) -> str:
        if path not in self._file_digests:
            self._file_digests[path] = sha256(read_limited(path)).hexdigest()
        return self._file_digests[path]


def list_tree_files(names: Sequence[str | None]) -> list[Path]:
    """Return the files that `names` refer to on any cluster, and those at any depth in the directories."""
    paths = list_possible_paths(filter(None, names))
    return [
        file
        for path in paths
        for file in (filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path])
    ]


def _to_json(value: Any) -> Any:
    return vars(value) if isinstance(value, Spec) else str(value)
