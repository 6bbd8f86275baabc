"""Selects the objects that patches target, and applies the patches in order."""

from collections.abc import Callable, Sequence
from typing import Any

import orjson
from msgspec import Struct, field

from tenantry.errors import TenantryError
from tenantry.kube.manifests.documents import Document
from tenantry.kube.manifests.normalize import normalize_object
from tenantry.kube.model.object_rules import ObjectSelector
from tenantry.kube.model.objects import Object, ObjectRef, get_labels, with_metadata
from tenantry.kube.model.selectors import SelectorTerm, format_label_selector, matches_terms
from tenantry.render.strategic_merge import StrategicMerger


class Patch(Struct, frozen=True, forbid_unknown_fields=True):
    """This is a stored format, as revisions contain it."""

    target: ObjectSelector = field(name="target")
    label_terms: list[SelectorTerm] = field(name="labels")
    # A strategic merge patch, or the operations of a JSON patch.
    content: dict[str, Any] | list[dict[str, Any]] = field(name="patch")
    is_optional: bool = field(name="optional", default=False)  # it may match no object

    __repr__ = object.__repr__  # the fields can contain secrets

    def matches_object(self, ref: ObjectRef, body: Object) -> bool:
        """Return whether the patch targets `body`, which is applied as `ref`."""
        return self.target.matches_ref(ref) and matches_terms(get_labels(body), self.label_terms)

    def describe_target(self) -> str:
        labels = f"labels {format_label_selector(self.label_terms)}" if self.label_terms else ""
        return ", ".join(filter(None, [str(self.target), labels])) or "any object"


async def apply_patches(
    document: Document,
    patches: Sequence[tuple[int, Patch]],
    merger: StrategicMerger,
    describe_patch: Callable[[int], str],
) -> Document | None:
    """Return `document`, normalized, after the indexed `patches`, or None if one of them deletes it.

    Raise TenantryError, with the result of `describe_patch` for its index, if a patch fails.
    """
    body, ref = document.body, ObjectRef.from_object(document.body)
    for index, patch in patches:
        try:
            patched = (
                _apply_json_patch(body, patch.content)
                if isinstance(patch.content, list)
                else await merger.merge_patch(body, patch.content)
            )
            if patched is None:
                return None
            if ObjectRef.from_object(normalize_object(body := patched, "the result")) != ref:
                raise TenantryError("a patch cannot change the group, kind, namespace or name")
        except TenantryError as error:
            raise TenantryError(
                f"{describe_patch(index)} cannot be applied to {ref} ({document.origin}): "
                f"{str(error).rstrip('.')}."
            ) from None
    return Document(normalize_object(body, document.origin), document.origin)


def _apply_json_patch(body: Object, operations: Sequence[Object]) -> Any:
    import jsonpatch  # only a stack with such a patch pays for the import

    # As in Kustomize, an operation can add the first label or annotation.
    empty_maps: Object = {key: {} for key in ("labels", "annotations") if not body["metadata"].get(key)}
    # Unlike a deep copy, this separates the fields that a YAML alias has made one object.
    result, operations = orjson.loads(orjson.dumps([with_metadata(body, **empty_maps), operations]))
    for index, operation in enumerate(operations):
        try:
            result = jsonpatch.apply_patch(result, [operation], in_place=True)
        except (
            jsonpatch.JsonPatchException,
            jsonpatch.JsonPointerException,
            LookupError,
            TypeError,
        ) as error:
            # The library's message quotes the object.
            is_test = isinstance(error, jsonpatch.JsonPatchTestFailed)
            cause = "the object has another value" if is_test else "the object has no such field or index"
            raise TenantryError(
                f"operation {index} ({operation['op']} {operation['path']}): {cause}"
            ) from None
    return result
