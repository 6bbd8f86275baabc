"""The UsageProfile component: the profiles of each cluster, for any number of Namespaces."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pulumi

from components.component import Component
from components.fleet import Fleet
from components.framework.declare import DeclareContext, DeclareResult, DeclareStage
from components.framework.units import Unit, list_tree_files
from components.usage_profiles.declaration import ClusterProfiles
from components.usage_profiles.profile import Profile, Transformer, read_profile
from components.usage_profiles.spec import ProfileSpec
from components.usage_profiles.transformers import TRANSFORMERS
from tenantry.errors import TenantryError

SECTION = "usageProfiles"


@dataclass(frozen=True)
class UsageProfileArgs:
    fleet: Fleet
    profiles: Mapping[str, ProfileSpec]
    transformers: Sequence[Transformer] = field(default_factory=lambda: TRANSFORMERS)


class UsageProfile(Component):
    """Applies profiles to live Namespaces, and to those that any other component declares."""

    stage, is_divisible = DeclareStage.DERIVED, True

    def __init__(self, name: str, args: UsageProfileArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("UsageProfile", name, args.fleet, opts)
        self._args, self._profiles = args, dict[str, Profile]()
        units = [
            (
                Unit(
                    f"{SECTION}.{key}",
                    spec,
                    partial(list_tree_files, [spec.manifest] if isinstance(spec.manifest, str) else []),
                    namespace_selectors=spec.selectors,
                ),
                spec.clusters,
            )
            for key, spec in args.profiles.items()
        ]
        units_by_cluster = self.add_units(units)
        name_counts = Counter(
            self._read_profile(unit).name for unit in self.list_selected_units(units_by_cluster)
        )
        if duplicate_names := [profile_name for profile_name, count in name_counts.items() if count > 1]:
            raise TenantryError(
                f"tenantry:usageProfiles has two profiles named {duplicate_names[0]}. Rename one."
            )
        self.deploy_to_clusters(name, _apply_cluster_choices(units_by_cluster, args.fleet))

    async def declare_objects(self, context: DeclareContext) -> DeclareResult:
        """Return the objects of the profiles `context.units`."""
        profiles = ClusterProfiles(list(map(self._read_profile, context.units)), self._args.transformers)
        return await profiles.declare_objects(context)

    def _read_profile(self, unit: str) -> Profile:
        if unit not in self._profiles:
            key = unit.partition(".")[2]
            self._profiles[unit] = read_profile(key, self._args.profiles[key], self._fleet.run_context)
        return self._profiles[unit]


def _apply_cluster_choices(units_by_cluster: Mapping[str, list[str]], fleet: Fleet) -> dict[str, list[str]]:
    """Return `units_by_cluster` with only the chosen profile for each cluster that sets `usageProfile`."""
    chosen_units = dict(units_by_cluster)
    for cluster, cluster_spec in fleet.clusters.items():
        if not cluster_spec.usage_profile:
            continue
        unit, available_units = f"{SECTION}.{cluster_spec.usage_profile}", chosen_units.pop(cluster, [])
        if unit in available_units:
            chosen_units[cluster] = [unit]
        elif unit not in fleet.scope.invalid_units:
            keys = [available_unit.partition(".")[2] for available_unit in available_units]
            raise TenantryError(
                f"tenantry:clusters.{cluster}.usageProfile is {cluster_spec.usage_profile!r}, "
                f"and the profiles for that cluster are: {', '.join(keys) or 'none'}."
            )
    return chosen_units
