"""Label selectors, written as a string, a map of labels, or `matchLabels` and `matchExpressions`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from components.spec import LabelValue, Spec
from tenantry.kube.model.selectors import SelectorTerm, matches_terms, parse_label_selector


class Requirement(Spec):
    key: str
    """The label key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """The operator to apply to the label."""
    values: list[LabelValue] = []
    """The label values, for `In` and `NotIn`."""

    @model_validator(mode="after")
    def _validate_values_for_operator(self) -> Self:
        if bool(self.values) != self.operator.endswith("In"):
            raise ValueError("requires values with the operators In and NotIn, and allows none with others")
        return self


class Selector(Spec):
    match_labels: dict[str, LabelValue] = {}
    """Required labels and their values."""
    match_expressions: list[Requirement] = []
    """Requirements that must all match."""

    @property
    def terms(self) -> list[SelectorTerm]:
        equality_terms = [(key, "In", [value]) for key, value in self.match_labels.items()]
        return [*equality_terms, *((term.key, term.operator, term.values) for term in self.match_expressions)]

    def matches_labels(self, labels: Mapping[str, str]) -> bool:
        """Return whether `labels` satisfy every term of the selector."""
        return matches_terms(labels, self.terms)


def normalize_selector(selector: Any) -> Any:
    """Expand a `selector` such as `region=eu,!canary` or `{region: eu}`. Return others unchanged."""
    if isinstance(selector, str):
        return {
            "matchExpressions": [
                {"key": key, "operator": operator, "values": values}
                for key, operator, values in parse_label_selector(selector)
            ]
        }
    if isinstance(selector, dict) and not any(isinstance(value, dict | list) for value in selector.values()):
        return {"matchLabels": selector}
    return selector
