"""Resolves an app's targets and its rollout batches."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from components.apps.spec import AppSpec, resolve_count
from components.clusters import ClusterSpec, select_clusters
from tenantry.errors import TenantryError
from tenantry.helm.render_request import MAX_RELEASE_NAME_LENGTH

T = TypeVar("T")
MAX_NAMESPACE_LENGTH = 63


@dataclass(frozen=True, order=True)
class Target:
    wave: int
    cluster: str
    project: str  # empty if the target has none
    release: str
    namespace: str
    is_release_ambiguous: bool = (
        False  # the app has the same release name in another Namespace of the cluster
    )

    def __str__(self) -> str:
        if self.project:
            return f"{self.cluster}:{self.project}"
        return "/".join(
            [self.cluster, *([self.namespace] if self.is_release_ambiguous else []), self.release]
        )

    @property
    def scopes(self) -> tuple[str, ...]:
        """The answer scopes that name this target, in ascending order of precedence."""
        return self.cluster, *((f"*:{self.project}", str(self)) if self.project else ())


def list_targets(
    app: str, spec: AppSpec, clusters: Mapping[str, ClusterSpec], config_path: str
) -> list[Target]:
    """Return the targets of `app` that `spec` selects from `clusters`, in rollout order.

    Raise a `TenantryError` that names `config_path` if a name is too long or a target is a duplicate.
    """
    indexed_waves = enumerate(spec.rolling_update.waves)
    waves = [
        select_clusters(wave, clusters, f"{config_path}.rollingUpdate.waves[{wave_index}]")
        for wave_index, wave in indexed_waves
    ]
    targets_by_identity: dict[object, Target] = {}
    for index, entry in enumerate(spec.targets):
        target_path = f"{config_path}.targets[{index}]"
        cluster_prefix, _, project = (entry.project or "").rpartition(":")
        release, namespace = (name or f"{app}-{project}" for name in (entry.release, entry.namespace))
        for key, name, max_length in (
            ("release", release, MAX_RELEASE_NAME_LENGTH),
            ("namespace", namespace, MAX_NAMESPACE_LENGTH),
        ):
            if len(name) > max_length:
                raise TenantryError(
                    f"tenantry:{target_path}: {name} is over {max_length} characters. Set a shorter {key}."
                )
        for cluster in select_clusters(
            entry.cluster or entry.clusters or [cluster_prefix], clusters, target_path
        ):
            wave = next(
                (wave_index for wave_index, wave_clusters in enumerate(waves) if cluster in wave_clusters),
                len(waves),
            )
            target = Target(wave, cluster, project, release, namespace)
            for identity in (*([str(target)] if project else []), (cluster, namespace, release)):
                if (duplicate := targets_by_identity.setdefault(identity, target)) is not target:
                    conflict = (
                        "is listed twice"
                        if duplicate.project == project
                        else f"has the same release as {duplicate}"
                    )
                    raise TenantryError(f"tenantry:{target_path}: {target} {conflict}.")
    targets = sorted(set(targets_by_identity.values()))
    release_counts = Counter((target.cluster, target.release) for target in targets)
    return [
        replace(target, is_release_ambiguous=release_counts[target.cluster, target.release] > 1)
        for target in targets
    ]


def split_into_batches(
    pending: Sequence[tuple[Target, T]], batch_size: str, target_count: int
) -> Iterator[list[T]]:
    """Yield the items of `pending` in batches of `batch_size`. No batch spans two waves.

    A percentage in `batch_size` is relative to `target_count`.
    """
    size = max(resolve_count(batch_size, target_count), 1)
    for wave in sorted({target.wave for target, _ in pending}):
        wave_items = [item for target, item in pending if target.wave == wave]
        yield from (wave_items[start : start + size] for start in range(0, len(wave_items), size))
