"""The `tenantry:usageProfiles` section."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from components.clusters import ClusterChoice
from components.framework.apply_spec import ApplySpec
from components.framework.units import UnitSpec
from components.selector import Selector, normalize_selector
from components.spec import NonEmptyString, require_pattern
from tenantry.kube.model.selectors import SelectorTerm
from tenantry.state.tenant_namespaces import ORGANIZATION_LABEL

LABEL_VALUE_PATTERN = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
ProfileName = Annotated[
    str, require_pattern(LABEL_VALUE_PATTERN, "a profile's name: use up to 63 letters, digits, dots, - and _")
]
LabelKey = Annotated[
    str,
    require_pattern(rf"([a-z0-9.-]+/)?{LABEL_VALUE_PATTERN}", f"a label's key, such as {ORGANIZATION_LABEL}"),
]


class ProfileSpec(ApplySpec, UnitSpec):
    clusters: ClusterChoice
    """Cluster names, or a label selector."""
    organization_label: LabelKey | None = None
    """A Namespace with this label gets the profile. With no selector, `appuio.io/organization`."""
    namespace_selector: (
        Annotated[Selector, BeforeValidator(normalize_selector, str | Selector | dict[str, str])] | None
    ) = None
    """A Namespace that matches this selector also gets the profile."""
    resources: dict[NonEmptyString, dict[str, Any]] | None = Field(default=None, repr=False)
    """Objects of any namespaced kind. The key is the object's name."""
    manifest: NonEmptyString | dict[str, Any] | None = Field(default=None, repr=False)
    """Instead of `resources`: a ZoneUsageProfile, or the path of one. Its name becomes the profile's."""

    @model_validator(mode="after")
    def _validate_source_and_selector(self) -> Self:
        if bool(self.resources) == bool(self.manifest):
            raise ValueError("needs resources, or a ZoneUsageProfile as manifest, and not both")
        if self.namespace_selector and not self.namespace_selector.terms:
            raise ValueError("has an empty namespaceSelector, which would match kube-system too")
        return self

    @property
    def selectors(self) -> list[list[SelectorTerm]]:
        """The label selectors, of which a Namespace must match at least one."""
        label = self.organization_label or (None if self.namespace_selector else ORGANIZATION_LABEL)
        label_selectors: list[list[SelectorTerm]] = [[(label, "Exists", [])]] if label else []
        return label_selectors + ([self.namespace_selector.terms] if self.namespace_selector else [])
