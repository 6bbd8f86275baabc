"""Joins the units that are equal on several clusters, and gives each group a key and its dependencies."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count

from tenantry.kube.model.objects import get_nested
from tenantry.migration.model import ImportedRelease, ImportedSet, ImportedUnit, ImportResult, build_key
from tenantry.migration.stack_config import StackConfig


@dataclass(eq=False)
class UnitGroup:
    """One entry of the stack file. Its `units` differ only in their clusters and their values."""

    units: list[ImportedUnit]
    key: str = ""
    dependencies: list["UnitGroup"] = field(default_factory=list)

    @property
    def section(self) -> str:
        unit = self.units[0]
        if not isinstance(unit, ImportedSet):
            return "apps"
        return "kustomize" if unit.path or unit.overlay else "manifests"

    @property
    def address(self) -> str:
        return f"{self.section}.{self.key}"

    @property
    def clusters(self) -> list[str]:
        return [unit.cluster for unit in self.units]


def group_units(result: ImportResult, stack: StackConfig) -> list[UnitGroup]:
    """Return the groups of the units of `result`. None has a key that `stack` has."""
    units = sorted(result.units, key=lambda unit: (unit.origin, unit.cluster))
    _block_duplicates(units, stack)
    groups_by_origin: defaultdict[str, list[UnitGroup]] = defaultdict(list)
    for unit in units:
        candidates = (
            group for group in groups_by_origin[_get_identity(unit)] if unit.cluster not in group.clusters
        )
        if group := next(
            (item for item in candidates if _describe_unit(item.units[0]) == _describe_unit(unit)), None
        ):
            group.units.append(unit)
        else:
            groups_by_origin[_get_identity(unit)].append(UnitGroup([unit]))
    for siblings in groups_by_origin.values():
        if len({cluster for group in siblings for cluster in group.clusters}) > 1 and len(siblings) > 1:
            result.add_note(
                siblings[0].units[0].origin, "its source or options differ by cluster, so it is several units"
            )
    groups = [group for siblings in groups_by_origin.values() for group in siblings]
    _assign_keys(groups, stack)
    _link_groups(groups, result)
    return sorted(groups, key=lambda group: group.address)


def _get_identity(unit: ImportedUnit) -> str:
    return f"{unit.namespace}/{unit.release}" if isinstance(unit, ImportedRelease) else unit.origin


def _describe_unit(unit: ImportedUnit) -> object:
    """Return what the units of one group have in common."""
    own_fields = ("cluster", "origin", "dependencies", "values", "integer_paths", "secret_paths")
    fields = {key: value for key, value in vars(unit).items() if key not in own_fields}
    return fields, sorted(map(_get_identity, unit.dependencies))


def _block_duplicates(units: Sequence[ImportedUnit], stack: StackConfig) -> None:
    releases = [unit for unit in units if isinstance(unit, ImportedRelease)]
    counts = Counter((unit.cluster, _get_identity(unit)) for unit in releases)
    # Only a target that lists its clusters is known to have one.
    counts.update(
        (cluster, f"{get_nested(target, 'namespace')}/{get_nested(target, 'release')}")
        for _, app in stack.list_units("apps")
        for target in app.get("targets") or ()
        if isinstance(clusters := get_nested(target, "clusters"), list)
        for cluster in clusters
    )
    for unit in releases:
        if counts[unit.cluster, _get_identity(unit)] > 1:
            unit.blockers.append(
                f"release {_get_identity(unit)} is declared twice for {unit.cluster}. Keep one"
            )


def _assign_keys(groups: Sequence[UnitGroup], stack: StackConfig) -> None:
    """Use a unit's name if it is unique, or else add its namespace or its cluster, or a number."""

    def list_candidates(group: UnitGroup) -> list[str]:
        unit = group.units[0]
        namespace = (
            unit.namespace if isinstance(unit, ImportedRelease) else unit.settings.get("namespace", "")
        )
        suffixes = ("", namespace, unit.cluster, f"{namespace}-{unit.cluster}")
        return list(dict.fromkeys(build_key(f"{unit.name}-{suffix}") for suffix in suffixes))

    counts = Counter((group.section, key) for group in groups for key in list_candidates(group))
    used_keys = {
        (section, key)
        for section in {group.section for group in groups}
        for key, _ in stack.list_units(section)
    }
    for group in groups:
        candidates = list_candidates(group)
        unique_keys = (key for key in candidates if counts[group.section, key] == 1)
        numbered_keys = (build_key(f"{candidates[0]}-{number}") for number in count(1))
        keys = chain(unique_keys, numbered_keys)
        group.key = next(key for key in keys if (group.section, key) not in used_keys)
        used_keys.add((group.section, group.key))


def _link_groups(groups: Sequence[UnitGroup], result: ImportResult) -> None:
    """Set the dependencies of `groups`, except any that would close a cycle."""
    group_by_unit = {unit: group for group in groups for unit in group.units}
    for group in groups:
        dependencies = (group_by_unit[other] for unit in group.units for other in unit.dependencies)
        for dependency in dict.fromkeys(item for item in dependencies if item is not group):
            if _depends_on(dependency, group, set()):
                result.add_omission(
                    group.units[0].origin, f"the dependency on {dependency.address}, which is a cycle"
                )
            else:
                group.dependencies.append(dependency)


def _depends_on(group: UnitGroup, other: UnitGroup, visited: set[UnitGroup]) -> bool:
    visited.add(group)
    return any(
        item is other or (item not in visited and _depends_on(item, other, visited))
        for item in group.dependencies
    )
