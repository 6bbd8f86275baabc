"""The spec of a cluster, and the selection of clusters by name or by label."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

import pulumi
from pydantic import Field, GetPydanticSchema, PlainValidator, TypeAdapter

from components.selector import Selector, normalize_selector
from components.spec import ALLOW_OUTPUT, LabelValue, NonEmptyString, Spec, require_pattern
from tenantry.errors import TenantryError
from tenantry.render.variables import KEY_PATTERN

CLUSTER_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def _parse_cluster_choice(value: Any) -> list[str] | Selector:
    if isinstance(value, str) and CLUSTER_NAME_PATTERN.fullmatch(value):
        return [value]
    if value == []:
        raise ValueError("is empty. To retire its objects, remove the whole entry")
    if isinstance(value, list):
        return TypeAdapter(list[str], config=Spec.model_config).validate_python(value)
    if not isinstance(value, str | dict | Selector):
        raise ValueError("must be a list of cluster names, or a label selector")
    return Selector.model_validate(normalize_selector(value))


ClusterName = Annotated[
    str, require_pattern(CLUSTER_NAME_PATTERN.pattern, "a cluster name: use letters, digits, dots, - and _")
]
ClusterChoice = Annotated[
    list[str] | Selector,
    PlainValidator(_parse_cluster_choice, list[str] | str | Selector | dict[str, LabelValue]),
]
VariableKey = Annotated[
    str, require_pattern(KEY_PATTERN, "a variable's key: use letters, digits and _ . / -")
]
StringOrOutput = Annotated[
    str | pulumi.Output[str],
    GetPydanticSchema(lambda _, get_schema: get_schema(NonEmptyString)),
    ALLOW_OUTPUT,
]


class ClusterSpec(Spec):
    context: StringOrOutput
    """A kubeconfig context. The current context is never used."""
    kubeconfig: StringOrOutput | None = Field(default=None, repr=False)
    """A path, or the kubeconfig's contents. Defaults to `$KUBECONFIG`, else `~/.kube/config`."""
    labels: dict[str, LabelValue] = {}
    """Labels that cluster selectors match."""
    vars: dict[VariableKey, Annotated[LabelValue, ALLOW_OUTPUT]] = Field(default={}, repr=False)
    """The values of [`${cluster.vars.KEY}`](rendering.md#variables)."""
    skip: bool = False
    """Exclude the cluster from runs, and keep its resources in the state."""
    usage_profile: NonEmptyString | None = None
    """The only usage profile that applies to the cluster."""


def select_clusters(
    choice: ClusterChoice, clusters: Mapping[str, ClusterSpec], config_path: str
) -> list[str]:
    """Return the distinct names of the `clusters` that `choice` selects.

    Raise TenantryError, naming `config_path`, if a name is unknown or a selector matches no cluster.
    """
    if isinstance(choice, Selector):
        if matching_names := [
            name for name, cluster in clusters.items() if choice.matches_labels(cluster.labels)
        ]:
            return matching_names
        raise TenantryError(
            f"tenantry:{config_path} matches no cluster. Check the labels in tenantry:clusters."
        )
    validate_cluster_names(choice, clusters, f"tenantry:{config_path}")
    return list(dict.fromkeys(choice))


def validate_cluster_names(names: Iterable[str], clusters: Collection[str], subject: str) -> None:
    """Raise a TenantryError about `subject` if one of `names` is not among `clusters`."""
    for name in names:
        if name not in clusters:
            suggestion = "".join(
                f" The nearest is {match}." for match in get_close_matches(name, clusters, 1, 0)
            )
            raise TenantryError(f"{subject} names {name!r}, which is not in tenantry:clusters.{suggestion}")
