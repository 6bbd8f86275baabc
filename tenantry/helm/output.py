"""Parses a release that Helm has rendered into objects and hooks."""

import re
from collections.abc import Iterable

import msgspec

from tenantry.kube.client.discovery import list_crd_resources
from tenantry.kube.manifests.documents import Document, parse_values, split_list
from tenantry.kube.model.objects import (
    CRD,
    HOOK_ANNOTATION,
    ApiResource,
    Object,
    ObjectRef,
    get_annotations,
    get_nested,
    with_metadata,
)

SOURCE_COMMENT_PATTERN = re.compile(r"(?m)^---\n# Source: (.*)\n")


class RenderOutput(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A stored format."""

    objects: list[Document] = msgspec.field(name="objects")
    hooks: list[Document] = msgspec.field(name="hooks")  # except test hooks


def parse_release(release: Object) -> list[Document]:
    """Return the objects and hooks of `release`, which is in Helm's format. They are not normalized.

    The origin of each document is its template. A post-renderer can remove that from the manifest.
    """
    parts = ["the manifest", *SOURCE_COMMENT_PATTERN.split(release.get("manifest", ""))]
    parts += (hook[key] for hook in release.get("hooks") or () for key in ("path", "manifest"))
    return [
        document
        for source, body in zip(parts[::2], parts[1::2], strict=True)
        for _, value in parse_values(body.encode(), source)
        for document in split_list(_add_hook_name(value), source)
    ]


def build_render_output(templates: Iterable[Document]) -> RenderOutput:
    """Return `templates`, divided into objects and hooks."""
    output, body_by_ref = RenderOutput([], []), dict[ObjectRef, Object]()
    for document in templates:
        if HOOK_ANNOTATION not in get_annotations(document.body):
            # Helm accepts an identical duplicate of an object.
            if body_by_ref.get(ref := ObjectRef.from_object(document.body)) != document.body:
                output.objects.append(document)
            body_by_ref[ref] = document.body
        elif not all(
            event.startswith("test") for event in parse_annotation_list(document.body, HOOK_ANNOTATION)
        ):
            output.hooks.append(document)
    return output


def list_defined_resources(documents: Iterable[Document]) -> set[ApiResource]:
    """Return the API resources that the CRDs among `documents` define."""
    return {api for body, _ in documents if body["kind"] == CRD[1] for api in list_crd_resources(body)}


def parse_annotation_list(body: Object, annotation: str) -> list[str]:
    """Return the lowercased items of the comma-separated `annotation` of `body`."""
    return get_annotations(body).get(annotation, "").lower().replace(",", " ").split()


def _add_hook_name(value: Object) -> Object:
    """Return `value` with a fixed name if it is a hook that has only a generateName.

    A hook is deleted before it runs again, so all its runs can use one name.
    """
    prefix = get_nested(value, "metadata", "generateName")
    is_unnamed_hook = (
        prefix
        and get_nested(value, "metadata", "annotations", HOOK_ANNOTATION)
        and not get_nested(value, "metadata", "name")
    )
    return with_metadata(value, name=f"{prefix}hook") if is_unnamed_hook else value
