"""Translates the patches and ignore rules of other tools."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tenantry.errors import TenantryError
from tenantry.helm.values import parse_set_value, parse_value_path, set_at_path
from tenantry.kube.deletion.guards import KEEP_ANNOTATION
from tenantry.kube.manifests.documents import Document, parse_values
from tenantry.kube.model.objects import Object, ObjectRef, get_annotations, get_labels, get_nested
from tenantry.migration.model import ImportedRelease, ImportedUnit, ImportResult
from tenantry.migration.spec_reader import SpecReader

FLUX_PREFIX = "kustomize.toolkit.fluxcd.io/"
SYNC_OPTIONS_ANNOTATION = "argocd.argoproj.io/sync-options"


def translate_target(target: SpecReader) -> Object:
    """Return the Kustomize `target` as that of a patch. Each pattern must match one value, or all."""
    target.reject_keys("annotationSelector")
    target.skip_keys("version")  # a render has one version of an object
    translated = {}
    for key in ("group", "kind", "namespace", "name"):
        if (pattern := target.get(key, "")) in ("", ".*"):
            continue
        if not re.fullmatch(r"([\w:.-]|\\\.)+", pattern):
            raise TenantryError(f"{target.path}.{key} is a regular expression, which cannot be translated")
        translated[key] = pattern.replace("\\", "")
    return translated | ({"labelSelector": selector} if (selector := target.get("labelSelector", "")) else {})


def add_patch(unit: ImportedUnit, content: Any, target: SpecReader | None = None) -> None:
    """Add the patch `content` to `unit`, or else a blocker. Without a `target`, it names its own object."""
    with unit.block_on_error():
        unit.settings.setdefault("patches", []).extend(_translate_patches(content, target))


def _translate_patches(content: Any, target: SpecReader | None) -> Iterator[Object]:
    """Yield the entries of `patches` for `content`, which can be YAML with several documents."""
    patches = (
        [value for _, value in parse_values(content.encode(), "a patch")]
        if isinstance(content, str)
        else [content]
    )
    for patch in filter(None, patches):
        selector = translate_target(target) if target and target.content else None
        if isinstance(patch, dict):
            metadata = dict(patch.get("metadata") or {})
            identity = {"kind": patch.get("kind")} | {
                key: metadata.pop(key, None) for key in ("name", "namespace")
            }
            selector = (
                {key: value for key, value in identity.items() if value} if selector is None else selector
            )
            patch = {
                key: value for key, value in patch.items() if key not in ("apiVersion", "kind", "metadata")
            }
            patch = ({"metadata": metadata} if metadata else {}) | patch
        if selector is None:
            raise TenantryError("a JSON patch has no target")
        if patch:  # Kustomize ignores a target that matches nothing
            yield {"target": selector, "optional": True, "patch": patch}


def exclude_objects(unit: ImportedUnit, targets: Iterable[Object]) -> None:
    """Add a patch to `unit` that removes the objects of each of `targets`."""
    for target in targets:
        patch = {"target": target, "optional": True, "patch": {"$patch": "delete"}}
        unit.settings.setdefault("patches", []).append(patch)


def add_ignore_rule(
    unit: ImportedUnit, selector: Object, pointers: Sequence[str], managers: Sequence[str] = ()
) -> None:
    """Add an `ignoreDifferences` entry to `unit`."""
    if "labelSelector" in selector or any(pointer in ("", "/", "/metadata") for pointer in pointers):
        raise TenantryError("an ignore rule for a label selector or a whole object cannot be translated")
    fields = {"jsonPointers": list(pointers), "managedFieldsManagers": list(managers)}
    if entry := {key: value for key, value in fields.items() if value}:
        unit.settings.setdefault("ignoreDifferences", []).append(selector | entry)


def parse_parameter(text: str, *, is_typed: bool) -> Any:
    """Return the scalar for `text`, which a tool passes to `helm --set` with commas and braces escaped."""
    unescaped = re.sub(r"(?s)\\(.)", r"\1", text)
    return parse_set_value(unescaped) if is_typed and not unescaped.startswith("{") else unescaped


def translate_annotations(unit: ImportedUnit, bodies: Iterable[Object], result: ImportResult) -> None:
    """Add the patches and rules to `unit` for those of `bodies` that opt out of being updated or deleted."""
    for body in bodies:
        ref, options = ObjectRef.from_object(body), get_labels(body) | get_annotations(body)
        target = {key: value for key, value in ref._asdict().items() if value}
        apply_policy, prune, reconcile = (
            str(options.get(FLUX_PREFIX + key)).lower() for key in ("ssa", "prune", "reconcile")
        )
        if apply_policy == "ignore" or reconcile == "disabled":
            exclude_objects(unit, [target])
            result.add_omission(unit.origin, f"{ref}, which Flux does not apply")
            continue
        if apply_policy == "ifnotpresent":
            add_ignore_rule(
                unit, target, [f"/{key}" for key in body if key not in ("apiVersion", "kind", "metadata")]
            )
        if prune == "disabled" or re.search(
            "(Prune|Delete)=(false|confirm)", str(options.get(SYNC_OPTIONS_ANNOTATION))
        ):
            add_patch(unit, {"metadata": {"annotations": KEEP_ANNOTATION}}, SpecReader(target))
            result.add_note(
                unit.origin, f"{ref} gets helm.sh/resource-policy: keep, so that it is never deleted"
            )


def set_value(unit: ImportedRelease, key: str, value: Any) -> None:
    """Set the flat `key` of the values of `unit` to `value`, which is typed, as `helm --set` does."""
    try:
        path = parse_value_path(key)
    except ValueError as error:
        raise TenantryError(f"it {error}") from None
    unit.values = set_at_path(set_at_path(unit.values, path, None), path, value)
    unit.integer_paths |= {path} if type(value) is int else set()


def list_objects(documents: Iterable[Document]) -> list[Object]:
    """Return those of `documents` that are Kubernetes objects."""
    fields = (("apiVersion",), ("kind",), ("metadata", "name"))
    return [body for body, _ in documents if all(isinstance(get_nested(body, *path), str) for path in fields)]
