"""The `tenantry:apps` section."""

import re
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from components.clusters import ClusterChoice
from components.framework.apply_spec import ApplySpec
from components.framework.transform_spec import TransformSpec
from components.framework.units import RemovalSpec, UnitSpec
from components.spec import ALLOW_OUTPUT, DnsLabel, LabelValue, NonEmptyString, Seconds, Spec, require_pattern
from tenantry.helm.chart_loader import EXACT_VERSION_PATTERN, ChartSource
from tenantry.helm.values import format_value_path, parse_value_path, walk_leaves
from tenantry.rollout.payload import OnFailure

Version = Annotated[
    str,
    require_pattern(EXACT_VERSION_PATTERN, "one exact version, such as 1.2.3. A range would not be pinned"),
]
Repository = Annotated[
    str,
    require_pattern(
        r"https?://[^@\s?]+|\w[\w.-]*",
        "a repository's URL, with no credentials in it, or the name that `helm repo add` gave it",
    ),
]
OciUrl = Annotated[
    str,
    require_pattern(
        r"oci://[^@\s]+(@sha256:[0-9a-f]{64})?",
        "a URL such as oci://example.com/charts/web, with no credentials in it",
    ),
]
ReleaseName = Annotated[
    str,
    require_pattern(
        r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*",
        "a release name: use lower-case letters, digits, - and ., and start and end with a letter or digit",
    ),
]
Project = Annotated[
    str,
    require_pattern(
        r"([\w.-]+:)?[a-z0-9]([a-z0-9-]*[a-z0-9])?",
        "cluster:project, or a project's name: use lower-case letters, digits and -",
    ),
]


def _validate_count_or_percentage(value: Any) -> str:
    if not re.fullmatch(r"[0-9]+|(100|[0-9]{1,2})%", str(value)):
        raise ValueError("must be a count, or a percentage such as 25%")
    return str(value)


CountOrPercentage = Annotated[str, PlainValidator(_validate_count_or_percentage, str)]


def resolve_count(count_or_percentage: str, total: int) -> int:
    """Return `count_or_percentage` as a count. A percentage is relative to `total`, rounded down."""
    return (
        total * int(count_or_percentage[:-1]) // 100
        if count_or_percentage.endswith("%")
        else int(count_or_percentage)
    )


class ChartSpec(Spec):
    path: NonEmptyString | None = None
    """A chart directory or a .tgz archive."""
    repo: Repository | None = None
    """A repository's URL, or the name that `helm repo add` gave it."""
    name: Annotated[str, require_pattern(r"\w[\w.-]*", "a chart's name")] | None = None
    """The chart's name in that repository."""
    oci: OciUrl | None = None
    """An oci:// URL."""
    version: Version | None = None
    """One exact version."""
    sha256: Annotated[str, require_pattern("[0-9a-f]{64}", "a sha256 in lower-case hex")] | None = None
    """The expected SHA-256 digest of the chart archive."""
    plain_http: bool = False
    """Use HTTP, for a registry without TLS."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        source_keys = {key for key in ("path", "repo", "name", "oci", "version") if getattr(self, key)}
        is_pinned_by_digest = source_keys == {"oci"} and "@" in str(self.oci)
        if (
            source_keys not in ({"path"}, {"repo", "name", "version"}, {"oci", "version"})
            and not is_pinned_by_digest
        ):
            raise ValueError("needs path; or repo, name and version; or oci and version")
        return self

    def build_source(self) -> ChartSource:
        return ChartSource(**self.model_dump(by_alias=False, exclude_none=True))


class TargetSpec(Spec):
    project: Project | None = None
    """A project's name, or `cluster:project`. Optional if `release` and `namespace` are set."""
    cluster: ClusterChoice | None = None
    """An alias of `clusters`."""
    clusters: ClusterChoice | None = None
    """Cluster names, or a label selector."""
    release: ReleaseName | None = None
    """The release name. Defaults to `<app>-<project>`."""
    namespace: DnsLabel | None = None
    """The release namespace. Defaults to `<app>-<project>`."""

    @model_validator(mode="after")
    def _validate_cluster_selection(self) -> Self:
        if not self.project and not (self.release and self.namespace):
            raise ValueError("needs a project, or both release and namespace")
        if [":" in (self.project or ""), self.cluster is not None, self.clusters is not None].count(
            True
        ) != 1:
            raise ValueError("must specify its clusters exactly once: as cluster:project, or with clusters")
        return self


class AnswerSpec(Spec):
    cluster: NonEmptyString | None = None
    """Restricts the answers to this cluster."""
    clusters: ClusterChoice | None = None
    """Restricts them to the clusters of this selector. Only the global answers have a lower precedence."""
    project: Project | None = None
    """Restricts the answers to this project, or `cluster:project`."""
    values: Annotated[dict[str, Any], ALLOW_OUTPUT] = Field(default={}, repr=False)
    """Values, parsed as by `helm --set`."""
    string_values: dict[str, LabelValue] = Field(default={}, repr=False)
    """Values, parsed as by `helm --set-string`."""
    values_files: list[NonEmptyString] = []
    """Values files, parsed as by `helm -f`. `values` and `stringValues` override them."""

    @model_validator(mode="after")
    def _validate_scope_and_paths(self) -> Self:
        if self.clusters is not None and (self.cluster or self.project):
            raise ValueError("has clusters, so it can have neither cluster nor project")
        if (
            self.cluster
            and ":" in (self.project or "")
            and not str(self.project).startswith(f"{self.cluster}:")
        ):
            raise ValueError(f"names cluster {self.cluster}, and a project on another cluster")
        entries = (
            *(self.values.items() if isinstance(self.values, dict) else ()),
            *self.string_values.items(),
        )
        paths = sorted(
            (path for key, value in entries for path, _ in walk_leaves(value, parse_value_path(key))),
            key=lambda key_path: [*map(repr, key_path)],
        )
        for first, second in pairwise(paths):
            if second[: len(first)] == first:
                raise ValueError(f"sets {format_value_path(first)} twice. Keep one")
        return self


class RollingUpdateSpec(Spec):
    batch_size: CountOrPercentage = "100%"
    """Targets per batch: a count, or a percentage of all targets, rounded down to at least 1."""
    interval: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """Seconds between batches."""
    waves: list[ClusterChoice] = []
    """Cluster selections, in rollout order. A cluster is in the first wave that matches, or else last."""

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if not int(self.batch_size.removesuffix("%")):
            raise ValueError("has a batchSize of 0, so it would never advance")
        return self


class AppSpec(TransformSpec, ApplySpec, RemovalSpec, UnitSpec):
    chart: ChartSpec
    """Needs `path`; or `repo`, `name` and `version`; or `oci` and `version`."""
    targets: Annotated[
        list[
            Annotated[
                TargetSpec,
                BeforeValidator(
                    lambda value: {"project": value} if isinstance(value, str) else value, str | TargetSpec
                ),
            ]
        ],
        Field(min_length=1),
    ]
    """The clusters and projects to install the chart in. A string means `cluster:project`."""
    name: DnsLabel | None = None
    """The prefix of default release names. To change the app's key and keep them, set it to the old key."""
    answers: list[AnswerSpec] = []
    """The chart's values, by scope."""
    namespace_labels: dict[str, LabelValue] = {}
    """Labels for the Namespaces that the app creates."""
    rolling_update: RollingUpdateSpec = Field(default_factory=RollingUpdateSpec)
    """The order, batch size and interval of a rollout."""
    on_failure: OnFailure = OnFailure.HALT
    """The policy for a failed target."""
    tolerance: CountOrPercentage | None = None
    """With `onFailure: continue`, the maximum number of failed targets, as a count or a percentage."""
    retire_timeout: Seconds = 300
    """Timeout in seconds for each delete and each delete hook."""
    revision_history_limit: Annotated[int, Field(ge=1)] = 10
    """The maximum number of revisions to retain."""
    rollback_to: Annotated[int, Field(ge=1)] | None = None
    """The number of a revision to deploy instead of `chart`, `answers`, `substitute` and `patches`."""

    @model_validator(mode="after")
    def _validate_tolerance(self) -> Self:
        if (self.on_failure is OnFailure.CONTINUE) != (self.tolerance is not None):
            raise ValueError("takes a tolerance with onFailure: continue, and only with that")
        return self
