"""Finds the pod templates in an object."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from policies.rule import iterate_entries
from tenantry.kube.model.objects import GroupKind, Object, ObjectRef, get_nested
from tenantry.kube.model.references import TEMPLATE_PATH_BY_KIND
from tenantry.kube.model.stages import BUILT_IN_GROUPS, WORKLOAD_KINDS


class PodTemplate(NamedTuple):
    path_prefix: str  # the path of the template, with a trailing dot unless it is empty
    template: Object

    def get_spec_field(self, *path: str) -> Any:
        """Return the value at `path` in the pod spec, or None if it is missing."""
        return get_nested(self.template, "spec", *path)

    def iterate_entries(self, *path: str) -> Iterator[tuple[str, Object]]:
        """Yield `(field_path, entry)` for each map in the list at `path` in the pod spec."""
        return iterate_entries(self.template, self.path_prefix.rstrip("."), "spec", *path)

    @property
    def containers(self) -> list[tuple[str, Object]]:
        field_names = ("containers", "initContainers", "ephemeralContainers")
        return [entry for field_name in field_names for entry in self.iterate_entries(field_name)]

    def iterate_security_settings(self, *path: str) -> Iterator[tuple[str, Any]]:
        """Yield `(field_path, value)` for `path` in the securityContext of the pod, then each container."""
        for parent_path, parent in ((f"{self.path_prefix}spec", self.get_spec_field()), *self.containers):
            yield (
                ".".join((parent_path, "securityContext", *path)),
                get_nested(parent, "securityContext", *path),
            )


def may_have_pods(kind: GroupKind) -> bool:
    """Return whether an object of `kind` can contain a pod template, as any custom resource can."""
    return kind in WORKLOAD_KINDS or kind == ("", "PodTemplate") or kind[0] not in BUILT_IN_GROUPS


def find_pod_templates(obj: Object) -> Iterator[PodTemplate]:
    """Yield each pod template in `obj`."""
    if ObjectRef.from_object(obj).group not in BUILT_IN_GROUPS:
        yield from _find_embedded_templates(obj, "")
    elif isinstance(
        template := get_nested(obj, *(path := TEMPLATE_PATH_BY_KIND.get(obj["kind"], ("spec", "template")))),
        dict,
    ):
        yield PodTemplate("".join(f"{key}." for key in path), template)


def _find_embedded_templates(value: Any, path_prefix: str) -> Iterator[PodTemplate]:
    """Yield each map with `spec.containers` in `value`, the part of a custom resource at `path_prefix`."""
    if isinstance(value, dict):
        if isinstance(get_nested(value, "spec", "containers"), list):
            yield PodTemplate(path_prefix, value)
        for key, child in value.items():
            yield from _find_embedded_templates(child, f"{path_prefix}{key}.")
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _find_embedded_templates(child, f"{path_prefix[:-1]}[{index}].")
