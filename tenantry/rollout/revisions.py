"""An app's revisions: each chart, set of answers and patches on which all its targets have been healthy.

They are stored encrypted in the stack's state, with the chart archives. This is a stored format.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable

import msgspec
from msgspec.structs import replace

from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart
from tenantry.helm.values import CLUSTER_NAME_KEY, AnswerLayer
from tenantry.kube.model.selectors import SelectorTerm, matches_terms
from tenantry.render.patches import Patch
from tenantry.render.variables import ClusterVariables
from tenantry.state.encoding import decode_as
from tenantry.state.parser import StackState, StoredComponent
from tenantry.state.records import AppResult

GLOBAL_SCOPE = ""
COMPONENT_PREFIX = "app-"  # prepended to an app's name to form its component name


class Revision(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    chart_digest: str = msgspec.field(name="chart")
    chart_title: str = msgspec.field(name="title")
    # By scope: GLOBAL_SCOPE, `clusters SELECTOR`, a cluster, or cluster:project.
    answers: dict[str, AnswerLayer] = msgspec.field(name="answers")
    secrets: list[str] = msgspec.field(name="secrets")
    number: int = msgspec.field(name="number", default=0)
    recorded_at: str = msgspec.field(name="time", default="")
    restored_number: int = msgspec.field(name="restores", default=0)
    # Variables are stored unexpanded, as their values belong to the clusters and not to the revision.
    patches: list[Patch] = msgspec.field(name="patches", default_factory=list)
    substitutes: bool = msgspec.field(name="substitute", default=False)

    __repr__ = object.__repr__  # the fields contain secrets

    def select_layers(self, scopes: Iterable[str], variables: ClusterVariables) -> dict[str, AnswerLayer]:
        """Return the answers by scope, in order of increasing precedence, for the cluster of `variables`.

        `scopes` are those of a target that follow the global scope and the selectors.
        """
        selected_scopes = sorted(
            scope
            for scope, layer in self.answers.items()
            if layer.selector_terms is not None and matches_cluster(layer.selector_terms, variables)
        )
        layers = {}
        for scope in filter(self.answers.__contains__, [GLOBAL_SCOPE, *selected_scopes, *scopes]):
            layer = layers[scope] = self.answers[scope]
            if layer.files_by_cluster is not None:
                if variables.cluster not in layer.files_by_cluster:
                    raise TenantryError(
                        f"revision {self.number} has no values files for cluster {variables.cluster}. "
                        "Exclude that cluster with TENANTRY_CLUSTERS, or revert the stack file instead."
                    )
                layers[scope] = replace(layer, files=layer.files_by_cluster[variables.cluster])
        return layers

    def list_unused_scopes(
        self, scopes: Collection[str], clusters: Collection[ClusterVariables]
    ) -> list[str]:
        """Return the scopes that are not among the targets' `scopes`, and select none of their `clusters`."""
        return sorted(
            scope
            for scope, layer in self.answers.items()
            if scope not in (GLOBAL_SCOPE, *scopes)
            and not (
                layer.selector_terms is not None
                and any(matches_cluster(layer.selector_terms, cluster) for cluster in clusters)
            )
        )

    def has_same_inputs(self, other: "Revision") -> bool:
        """Return whether `other` has the same chart, answers and patches."""
        inputs, other_inputs = (
            msgspec.json.encode([r.chart_digest, r.answers, r.patches, r.substitutes], order="deterministic")
            for r in (self, other)
        )
        return inputs == other_inputs


class RevisionHistory(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    revisions: list[Revision] = msgspec.field(name="revisions", default_factory=list)  # oldest first
    charts: dict[str, str] = msgspec.field(name="charts", default_factory=dict)  # by digest, in base64

    __repr__ = object.__repr__  # the fields contain secrets

    def get_revision(self, number: int) -> Revision:
        """Return the revision `number`. Raise `TenantryError` if it is not recorded."""
        if match := next((revision for revision in self.revisions if revision.number == number), None):
            return match
        recorded_numbers = ", ".join(str(revision.number) for revision in self.revisions) or "none yet"
        raise TenantryError(f"there is no revision {number}. Recorded revisions: {recorded_numbers}.")

    def get_chart(self, revision: Revision) -> Chart:
        """Return the stored chart of `revision`."""
        return Chart(b64decode(self.charts[revision.chart_digest]))

    def append_revision(self, revision: Revision, chart: Chart) -> "RevisionHistory":
        """Return the history with `revision` and its `chart` appended, unless it equals the latest one."""
        if self.revisions and self.revisions[-1].has_same_inputs(revision):
            return self
        number = self.revisions[-1].number + 1 if self.revisions else 1
        charts = {chart.digest: b64encode(chart.archive).decode()} | self.charts
        return RevisionHistory([*self.revisions, replace(revision, number=number, recorded_at="")], charts)

    def prune_revisions(self, limit: int, pinned_number: int | None) -> "RevisionHistory":
        """Return the history with only the last `limit` revisions, `pinned_number`, and their charts."""
        retained = [r for r in self.revisions[:-limit] if r.number == pinned_number] + self.revisions[-limit:]
        return RevisionHistory(
            retained, {revision.chart_digest: self.charts[revision.chart_digest] for revision in retained}
        )

    def fill_timestamps(self, now: str) -> "RevisionHistory":
        """Return the history with `now` as the timestamp of each revision that has none."""
        return replace(self, revisions=[replace(r, recorded_at=r.recorded_at or now) for r in self.revisions])


def matches_cluster(terms: Iterable[SelectorTerm], variables: ClusterVariables) -> bool:
    """Return whether the selector `terms` of an answer match the cluster of `variables`."""
    return matches_terms({**variables.labels, CLUSTER_NAME_KEY: variables.cluster}, terms)


def decode_history(encoded: str) -> RevisionHistory:
    """Return the history in `encoded`, which is empty for an app without one."""
    return decode_as(encoded, RevisionHistory) if encoded else RevisionHistory()


def find_app(state: StackState, app: str) -> tuple[list[StoredComponent], RevisionHistory]:
    """Return the components and the history of the app with the key or name `app`, or else raise."""
    apps = [stored for stored in state.components if stored.component.startswith(COMPONENT_PREFIX)]
    matches = [stored for stored in apps if f"apps.{app.removeprefix('apps.')}" in stored.units]
    if not (matches := matches or [stored for stored in apps if stored.component == COMPONENT_PREFIX + app]):
        names = ", ".join(sorted({stored.component.removeprefix(COMPONENT_PREFIX) for stored in apps}))
        raise TenantryError(f"this stack has no app {app}. Its apps: {names or 'none'}.")
    result = state.results.apps.get(matches[0].component.removeprefix(COMPONENT_PREFIX), AppResult())
    return sorted(matches, key=lambda stored: stored.cluster), decode_history(result.history)
