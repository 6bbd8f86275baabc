"""Reads an app's answers into layers by scope."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from typing import Any

import orjson

from components.apps.spec import AnswerSpec, AppSpec
from components.apps.targets import Target
from components.clusters import validate_cluster_names
from components.framework.snapshot import InputSnapshot
from components.selector import Selector
from tenantry.errors import TenantryError
from tenantry.helm.values import CLUSTER_NAME_KEY, AnswerLayer, merge_values, parse_set_value
from tenantry.kube.manifests.documents import has_comment, parse_values
from tenantry.kube.manifests.normalize import CIPHERTEXT_PREFIX
from tenantry.kube.model.json_values import list_strings
from tenantry.kube.model.selectors import SelectorTerm, format_label_selector
from tenantry.render.variables import ClusterVariables, find_variable_names
from tenantry.rollout.revisions import GLOBAL_SCOPE, matches_cluster


@dataclass
class Answers:
    layers: dict[str, AnswerLayer] = field(default_factory=dict)  # by scope
    # Each values file and each answer, with its scope and the variables that it refers to.
    sources: list[tuple[str, str, set[str]]] = field(default_factory=list)
    errors_by_cluster: dict[str, TenantryError] = field(default_factory=dict)  # from its own values files
    index_by_scope: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class AnswerReader:
    spec: AppSpec
    targets: Sequence[Target]
    variables_by_cluster: Mapping[str, ClusterVariables]
    # A value whose key path under `config_path` is one of these is not coerced, so a password stays a string.
    secret_paths: Collection[object]
    config_path: str
    inputs: InputSnapshot
    _answers: Answers = field(default_factory=Answers)

    def read_answers(self) -> Answers:
        """Return `spec.answers`. Raise TenantryError if a scope is repeated, or names none of `targets`."""
        target_scopes = {scope for target in self.targets for scope in target.scopes}
        for index, answer in enumerate(self.spec.answers):
            answer_path, scope = f"tenantry:{self.config_path}.answers[{index}]", _get_scope(answer)
            if (answer.cluster or answer.project) and scope not in target_scopes:
                closest_scope = get_close_matches(scope, target_scopes, 1, 0)[0].removeprefix("*:")
                raise TenantryError(
                    f"{answer_path} is for {scope.removeprefix('*:')}, which matches no target. "
                    f"The nearest is {closest_scope}."
                )
            if isinstance(answer.clusters, list):
                validate_cluster_names(answer.clusters, self.variables_by_cluster, f"{answer_path}.clusters")
            if (first_index := self._answers.index_by_scope.setdefault(scope, index)) != index:
                raise TenantryError(
                    f"{answer_path} has the same scope as answers[{first_index}]. Merge the two entries."
                )
            layer = self._read_layer(answer, index, answer_path)
            if any(text.startswith(CIPHERTEXT_PREFIX.decode()) for text in list_strings(layer)):
                raise TenantryError(
                    f"{answer_path} has SOPS ciphertext, which is never applied. "
                    "Put it in a values file that still has its `sops` metadata."
                )
            if layer.values or layer.files or layer.files_by_cluster is not None:
                self._answers.layers[scope] = layer
        return self._answers

    def _read_layer(self, answer: AnswerSpec, index: int, answer_path: str) -> AnswerLayer:
        values_path = (*self.config_path.split("."), "answers", index, "values")
        values = {
            key: value if (*values_path, key) in self.secret_paths else _coerce_value(value)
            for key, value in answer.values.items()
        }
        # Python code can pass a subclass of str or int, which msgspec does not encode.
        values = orjson.loads(orjson.dumps(values | answer.string_values))
        scope, terms = _get_scope(answer), _get_selector_terms(answer)
        if self.spec.substitute:
            if find_variable_names(list(values)):
                raise TenantryError(
                    f"{answer_path} has a variable in a flat key. Write that key in a nested map."
                )
            self._answers.sources.append((scope, answer_path, find_variable_names(values)))
        if not (self.spec.substitute and find_variable_names(answer.values_files)):
            return AnswerLayer(
                self._merge_files(answer.values_files, scope, answer_path), values, None, terms
            )
        files_by_cluster = {}
        for cluster in self._list_clusters(scope, terms):
            try:
                names = self.variables_by_cluster[cluster].expand_value(
                    answer.values_files, f"{answer_path}.valuesFiles"
                )
                files_by_cluster[cluster] = self._merge_files(names, scope, answer_path)
            except TenantryError as error:  # it blocks only a run that selects the cluster
                self._answers.errors_by_cluster[cluster] = error
        return AnswerLayer({}, values, files_by_cluster, terms)

    def _list_clusters(self, scope: str, terms: Sequence[SelectorTerm] | None) -> list[str]:
        """Return the clusters of the targets that the answer with `scope` and selector `terms` applies to."""
        return sorted(
            {
                target.cluster
                for target in self.targets
                if scope in (GLOBAL_SCOPE, *target.scopes)
                or (terms is not None and matches_cluster(terms, self.variables_by_cluster[target.cluster]))
            }
        )

    def _merge_files(self, names: Sequence[str], scope: str, answer_path: str) -> dict[str, Any]:
        trees = []
        for name in names:
            trees += (file_trees := list(_read_values_file(name, answer_path, self.inputs)))
            if self.spec.substitute:
                self._answers.sources.append((scope, name, find_variable_names(file_trees)))
        return reduce(merge_values, trees, {})


def _get_selector_terms(answer: AnswerSpec) -> list[SelectorTerm] | None:
    if isinstance(answer.clusters, Selector):
        return sorted(answer.clusters.terms)
    return None if answer.clusters is None else [(CLUSTER_NAME_KEY, "In", sorted(answer.clusters))]


def _get_scope(answer: AnswerSpec) -> str:
    if isinstance(answer.clusters, list):
        return f"clusters [{', '.join(sorted(answer.clusters))}]"
    if answer.clusters is not None:
        return f"clusters {format_label_selector(sorted(answer.clusters.terms)) or '{}'}"
    if not answer.project:
        return answer.cluster or GLOBAL_SCOPE
    return answer.project if ":" in answer.project else f"{answer.cluster or '*'}:{answer.project}"


def _coerce_value(value: Any) -> Any:
    """Parse a string `value` as `helm --set` does. Return any other value, and its contents, unchanged."""
    return parse_set_value(value) if isinstance(value, str) else value


def _read_values_file(file_name: str, answer_path: str, inputs: InputSnapshot) -> Iterator[dict[str, Any]]:
    try:
        content = inputs.read_plaintext(file_name)
    except OSError as error:
        raise TenantryError(
            f"{file_name} cannot be read: {error.strerror}. "
            f"Paths in {answer_path}.valuesFiles are relative to the project root."
        ) from None
    documents = parse_values(content, file_name)
    if all(tree is None for _, tree in documents) and not has_comment(content):
        raise TenantryError(
            f"{file_name} is empty, which would reset its values to the chart's defaults. Restore it, "
            f"or remove it from {answer_path}.valuesFiles. To keep it as a placeholder, write {{}} in it."
        )
    for line_number, tree in documents:
        if not isinstance(tree, dict | None):
            raise TenantryError(
                f"{file_name}:{line_number}: a values file must be a map, as in `replicaCount: 2`."
            )
        yield tree or {}
