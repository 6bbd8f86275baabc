"""Rejects a changed app key that would uninstall the app's releases and install new ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from components.apps.targets import Target
from components.framework.declare import DeclareContext
from tenantry.errors import TenantryError
from tenantry.kube.client.listing import get_objects
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model.objects import SECRETS, get_labels
from tenantry.kube.model.ownership import APP_LABEL
from tenantry.rollout.release_record import get_record_ref, get_release_key
from tenantry.rollout.revisions import COMPONENT_PREFIX, decode_history
from tenantry.state.records import AppResult


@dataclass(frozen=True)
class RenameCheck:
    """Detects whether `app`, which is new on the cluster of `context`, is a renamed app."""

    app: str
    config_path: str
    chart_title: str
    targets: Sequence[Target]
    context: DeclareContext
    declared_releases: Collection[str]  # of all apps on the cluster, as namespace/release

    async def reject_rename(self) -> None:
        """Raise if the update uninstalls a release that matches `targets` under another app's name.

        Only an app with the same chart counts as a match.
        """
        stored_releases = self.context.releases.get_stored_releases(self.context.identity)
        for component in sorted(
            name
            for name in {*stored_releases, *self.context.removed_components}
            if name.startswith(COMPONENT_PREFIX)
        ):
            old_app = component.removeprefix(COMPONENT_PREFIX)
            candidates = {
                key for key in self._list_release_keys(old_app) if key not in self.declared_releases
            }
            if component in stored_releases:
                removed_releases = sorted(candidates.intersection(stored_releases[component]))
            else:
                removed_releases = await self._find_live_releases(old_app, candidates)
            if removed_releases and self._has_same_chart(old_app):
                raise TenantryError(
                    f"tenantry:{self.config_path} looks like app {old_app} under the new name {self.app}. "
                    f"On cluster {self.context.client.cluster}, that would uninstall "
                    f"{format_names(removed_releases)} "
                    f"and lose the values that the chart generated. Add `name: {old_app}` to keep the "
                    "releases, or remove them in a separate update."
                )

    def _list_release_keys(self, app: str) -> list[str]:
        """Return `namespace/release` for each target, with the default names derived from `app`."""
        keys = []
        for target in self.targets:
            default_names = {f"{self.app}-{target.project}": f"{app}-{target.project}"}
            keys.append(
                "/".join(default_names.get(name, name) for name in (target.namespace, target.release))
            )
        return keys

    async def _find_live_releases(self, app: str, release_keys: Collection[str]) -> list[str]:
        refs = (get_record_ref(*key.split("/")) for key in release_keys)
        records = await get_objects(self.context.client, dict.fromkeys(refs, SECRETS))
        return sorted(
            get_release_key(record) for record in records.values() if get_labels(record).get(APP_LABEL) == app
        )

    def _has_same_chart(self, app: str) -> bool:
        revisions = decode_history(self.context.state.app_results.get(app, AppResult()).history).revisions
        return not revisions or revisions[-1].chart_title.split()[0] == self.chart_title.split()[0]
