"""Builds the render request of a target from a revision and the variables of its cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

from components.apps.desired_revision import DesiredRevision
from components.apps.targets import Target
from tenantry.errors import TenantryError
from tenantry.helm.chart import Chart
from tenantry.helm.render_request import RenderRequest
from tenantry.helm.values import AnswerLayer, format_value_path, list_layer_leaves, merge_layers
from tenantry.kube.diff.formatting import format_names
from tenantry.kube.model.json_values import KeyPath
from tenantry.render.pipeline import Transform, expand_patches
from tenantry.render.variables import ClusterVariables, find_variable_names
from tenantry.rollout.revisions import Revision


@dataclass(frozen=True)
class RequestBuilder:
    """Builds the requests of one app on one cluster."""

    config_path: str
    desired: DesiredRevision
    variables: ClusterVariables

    def build_request(self, target: Target) -> RenderRequest:
        """Return the request of `target` for the desired revision. Raise TenantryError if it is invalid."""
        if error := self.desired.answers.errors_by_cluster.get(target.cluster):
            raise error
        self._reject_conflicts(self.desired.revision.select_layers(target.scopes, self.variables))
        return self._build_request(target, self.desired.revision, self.desired.chart)

    def build_recorded_request(self, target: Target, revision: Revision) -> RenderRequest:
        """Return the request of `target` for a recorded `revision`, or the desired one if it has none."""
        try:
            return self._build_request(target, revision, self.desired.get_chart(revision))
        except TenantryError:  # the revision precedes the cluster, or uses a variable that has been removed
            return self.build_request(target)

    def _build_request(self, target: Target, revision: Revision, chart: Chart) -> RenderRequest:
        variables, layers = self.variables, revision.select_layers(target.scopes, self.variables)
        if not revision.substitutes:
            transform = Transform(self.config_path, None, revision.patches)
            return RenderRequest(target.release, target.namespace, merge_layers(layers.values()), transform)
        origin = partial(self._locate_variable, layers)
        values = merge_layers(
            [chart.variable_defaults, *layers.values()], partial(variables.expand_value, origin=origin)
        )
        # The answers are already expanded, so the rendered objects need only what the chart itself refers to.
        if literal_names := chart.variable_names & find_variable_names(values.tree):
            raise TenantryError(
                f"an answer has the literal text ${{{min(literal_names)}}}, which cannot be told from that "
                "variable in the chart's own files. Pass the variable to the chart in an answer instead"
            )
        transform = Transform(
            self.config_path,
            replace(variables, only_names=chart.variable_names) if chart.variable_names else None,
            expand_patches(revision.patches, variables, self.config_path),
        )
        return RenderRequest(target.release, target.namespace, values, transform, variables.secret_values)

    def _locate_variable(self, layers: Mapping[str, AnswerLayer], name: str) -> str:
        sources = self.desired.answers.sources
        names = {
            source for scope, source, variable_names in sources if scope in layers and name in variable_names
        }
        return format_names(sorted(names)) if names else f"the values of tenantry:{self.config_path}"

    def _reject_conflicts(self, layers: Mapping[str, AnswerLayer]) -> None:
        """Raise TenantryError if two selectors among `layers` give one key different values."""
        selected_layers = {
            scope: layer for scope, layer in layers.items() if layer.selector_terms is not None
        }
        for scopes in combinations(selected_layers, 2):
            first, second = (self._list_leaves(selected_layers[scope]) for scope in scopes)
            if path := _find_conflict(first, second) or _find_conflict(second, first):
                indexes = self.desired.answers.index_by_scope
                names = (
                    f"answers[{indexes[scope]}] ({scope})" if scope in indexes else scope for scope in scopes
                )
                raise TenantryError(
                    f"tenantry:{self.config_path}.{' and '.join(names)} both match cluster "
                    f"{self.variables.cluster}, and give {format_value_path(path)} different values. "
                    "Narrow one selector, or remove the key from one"
                )

    def _list_leaves(self, layer: AnswerLayer) -> dict[KeyPath, object]:
        leaves = list_layer_leaves(layer)
        if not self.desired.revision.substitutes:
            return leaves
        origin = partial(self._locate_variable, self.desired.revision.answers)
        return {path: self.variables.expand_value(value, origin) for path, value in leaves.items()}


def _find_conflict(leaves: Mapping[KeyPath, object], others: Mapping[KeyPath, object]) -> KeyPath | None:
    """Return a path at which `others` has a value that contradicts one of `leaves`, at or below that path."""
    for path, value in leaves.items():
        if path in others and (others[path], type(others[path])) != (value, type(value)):  # True equals 1
            return path
        for parent in (path[:length] for length in range(1, len(path))):
            if others.get(parent, {}) != {}:
                return parent
    return None
