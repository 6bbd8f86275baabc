"""Detects the values that a chart generates, such as passwords and certificates, by rendering it twice."""

from collections.abc import Sequence
from typing import Any

from tenantry.helm.output import RenderOutput
from tenantry.kube.manifests.documents import Document
from tenantry.kube.model.objects import ObjectRef, get_nested


def preserve_generated_values(old: RenderOutput, first: RenderOutput, second: RenderOutput) -> RenderOutput:
    """Return `first`, with the value from `old` wherever `first` and `second` differ."""
    return RenderOutput(
        _merge_documents(old.objects, first.objects, second.objects),
        _merge_documents(old.hooks, first.hooks, second.hooks),
    )


def _merge_documents(
    old: Sequence[Document], first: Sequence[Document], second: Sequence[Document]
) -> list[Document]:
    if len(first) != len(second):
        return list(first)
    by_name = {ObjectRef.from_object(body): body for body, _ in old}
    by_template = {(origin, body["kind"]): body for body, origin in old}
    merged = []
    for (first_body, origin), (second_body, _) in zip(first, second, strict=True):
        has_stable_name = ObjectRef.from_object(first_body) == ObjectRef.from_object(second_body)
        old_body = (
            by_name.get(ObjectRef.from_object(first_body))
            if has_stable_name
            else by_template.get((origin, first_body["kind"]))
        )
        merged.append(Document(_merge_value(old_body, first_body, second_body), origin))
    return merged


def _merge_value(old: Any, first: Any, second: Any) -> Any:
    if first == second or type(old) is not type(first):
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _merge_value(old.get(key), value, second.get(key)) for key, value in first.items()}
    if isinstance(first, list) and isinstance(second, list):
        names = [get_nested(item, "name") for item in first]
        # A live list can have items that other clients have added, so match items by name.
        if all(isinstance(name, str) for name in names) and names == [
            get_nested(item, "name") for item in second
        ]:
            old_items = {str(get_nested(item, "name")): item for item in old}
            old = list(map(old_items.get, names))
        return list(map(_merge_value, old, first, second)) if len(old) == len(first) == len(second) else first
    # Merge a multiline string line by line, except PEM data: two certificates have some lines in common.
    if isinstance(old, str) and isinstance(second, str) and "\n" in old and "-----BEGIN" not in old:
        line_lists = old.split("\n"), first.split("\n"), second.split("\n")
        if len({len(lines) for lines in line_lists}) == 1:
            return "\n".join(map(_merge_value, *line_lists))
    return old
