"""The `substitute` and `patches` of a unit."""

import re
from typing import Annotated, Any

import orjson
from pydantic import Field, PlainValidator

from components.framework.rule_specs import SelectorSpec
from components.selector import Selector, normalize_selector
from components.spec import LabelValue, Spec
from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import parse_values
from tenantry.render.patches import Patch

PatchContent = dict[str, Any] | list[dict[str, Any]]
OPERAND_BY_OPERATION = {
    "add": "value",
    "remove": "path",
    "replace": "value",
    "move": "from",
    "copy": "from",
    "test": "value",
}


def parse_patch(value: Any) -> PatchContent:
    """Return the patch `value`, which can be a string of YAML. Raise `ValueError` if it is invalid."""
    if isinstance(value, str):
        try:
            documents = [document for _, document in parse_values(value.encode(), "line") if document]
        except TenantryError as error:
            raise ValueError(f"cannot be parsed: {error}".rstrip(".")) from None
        value = documents[0] if len(documents) == 1 else None
    if not value or not isinstance(value, dict | list):
        raise ValueError("must be one map to merge, or one list of RFC 6902 operations")
    if isinstance(value, dict):
        if not isinstance(value.get("metadata", {}), dict) or {"op", "path"} <= value.keys():
            raise ValueError("is not part of an object. Write an RFC 6902 operation as an item of a list")
        if value.get("$patch", "delete") != "delete":
            raise ValueError(
                "can have only `$patch: delete` at its top level. Put `$patch: replace` in a field"
            )
        return value
    for index, operation in enumerate(value):
        _validate_operation(operation, index)
    return value


def _validate_operation(operation: Any, index: int) -> None:
    if not isinstance(operation, dict) or str(operation.get("op")) not in OPERAND_BY_OPERATION:
        raise ValueError(f"needs an op in item {index}, one of {', '.join(OPERAND_BY_OPERATION)}")
    for key in ("path", OPERAND_BY_OPERATION[operation["op"]]):
        if key not in operation:
            raise ValueError(f"needs the key {key} in item {index}")
        if key != "value" and not re.fullmatch(r"(/([^/~]|~[01])*)+", str(operation[key])):
            raise ValueError(f"needs a JSON pointer, such as /spec/replicas, as the {key} of item {index}")


class PatchTargetSpec(SelectorSpec):
    labels: dict[str, LabelValue] = {}
    """Labels that the objects have."""
    label_selector: (
        Annotated[
            Selector,
            PlainValidator(
                lambda value: Selector.model_validate(normalize_selector(value)),
                str | Selector | dict[str, LabelValue],
            ),
        ]
        | None
    ) = None
    """A selector that the objects' labels match."""


class PatchSpec(Spec):
    target: PatchTargetSpec
    """The objects to patch. Each value that is set must match exactly."""
    patch: Annotated[PatchContent, PlainValidator(parse_patch, PatchContent | str)] = Field(repr=False)
    """A map is a strategic merge patch, and a list is RFC 6902. A string is either one, as YAML."""
    optional: bool = False
    """The target may match no object, as one that only some clusters have."""

    def build_patch(self) -> Patch:
        selectors = [Selector(match_labels=self.target.labels), self.target.label_selector or Selector()]
        terms = [term for selector in selectors for term in selector.terms]
        # Python code can pass a tuple, or a subclass of str or int.
        return Patch(
            self.target.build_selector(), terms, orjson.loads(orjson.dumps(self.patch)), self.optional
        )


class TransformSpec(Spec):
    substitute: bool = False
    """Expand [variables](rendering.md#variables) in objects, answers, patches and file paths."""
    patches: list[PatchSpec] = []
    """[Patches](rendering.md#patches), applied in order."""

    def build_patches(self) -> list[Patch]:
        return [spec.build_patch() for spec in self.patches]
