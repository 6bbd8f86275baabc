"""Converts Pulumi resources to the plain Kubernetes objects that rules check."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pulumi_policy import ResourceValidationArgs
from pulumi_policy.proxy import UnknownValueError

from tenantry.kube.diff.redaction import Redactor
from tenantry.kube.model.objects import GroupKind, Object, ObjectRef
from tenantry.state.encoding import decode_value
from tenantry.state.parser import DYNAMIC_TYPE_PREFIX

ObjectsByKind = dict[GroupKind, dict[ObjectRef, Object]]


@dataclass
class Subjects:
    """The objects to check on one cluster or workspace."""

    cluster: str
    workspace: str = ""
    objects: defaultdict[GroupKind, list[Object]] = field(default_factory=lambda: defaultdict(list))
    # Fields that are unknown in a preview. The update checks them before it writes.
    unknown_paths: Sequence[str] = ()
    is_patch: bool = False
    is_complete: bool = True

    def add_objects(self, objects: Sequence[Object]) -> "Subjects":
        """Index `objects` by kind, and return this instance."""
        for obj in objects:
            self.objects[ObjectRef.from_object(obj).group_kind].append(obj)
        return self


class SubjectReader:
    """Reads the objects of the Review, and of pulumi-kubernetes resources."""

    def __init__(self) -> None:
        # By cluster and workspace.
        self.known_objects: defaultdict[tuple[str, str], ObjectsByKind] = defaultdict(dict)
        self.redactor = Redactor()

    def read_resource(self, resource: ResourceValidationArgs) -> list[Subjects]:
        """Return the objects to check in `resource`, and add all its objects to `known_objects`."""
        subject_groups, skipped_groups = list(_read_kubernetes_resource(resource)), []
        if (
            resource.resource_type == f"{DYNAMIC_TYPE_PREFIX}Review"
        ):  # it has no inputs if `--target` skips its create
            props = resource.props
            for name, contents in props.get("sets", {}).items():
                subject_groups += _read_object_set(name.rpartition("@")[2], contents)
            for cluster, objects in decode_value(props["skippedSets"]) if "skippedSets" in props else ():
                skipped_groups.append(Subjects(cluster).add_objects(decode_value(objects)))
            self.redactor.add_secrets(decode_value(props["secrets"]) if "secrets" in props else ())
        for subjects in (
            subjects for subjects in (*skipped_groups, *subject_groups) if not subjects.is_patch
        ):
            for kind, objects in subjects.objects.items():
                self.redactor.add_objects(objects)
                known_objects = self.known_objects[subjects.cluster, subjects.workspace].setdefault(kind, {})
                known_objects.update((ObjectRef.from_object(obj), obj) for obj in objects)
        return subject_groups


def _read_object_set(cluster: str, contents: Mapping[str, str]) -> Iterator[Subjects]:
    objects, workspace_objects, policy_inputs = (
        contents.get(key, "") for key in ("objects", "inside", "about")
    )
    yield Subjects(cluster).add_objects(
        [*decode_value(objects), *(decode_value(policy_inputs) if policy_inputs else ())]
    )
    for path, bodies in decode_value(workspace_objects).items() if workspace_objects else ():
        yield Subjects(cluster, path).add_objects(bodies)


def _read_kubernetes_resource(resource: ResourceValidationArgs) -> Iterator[Subjects]:
    package, api_version, kind = (*resource.resource_type.split(":"), "", "")[:3]
    if package != "kubernetes" or not resource.provider:  # a component: its children are checked instead
        return
    unknown_paths: list[str] = []
    body = _unwrap_proxy(resource.props, "", unknown_paths)
    is_patch, kind = kind.endswith("Patch") and body.get("kind") != kind, kind.removesuffix("Patch")
    items = [(body, "")]
    if kind.endswith("List") and isinstance(body.get("items"), list):
        kind, items = (
            kind.removesuffix("List"),
            [(entry, f"items[{index}].") for index, entry in enumerate(body["items"])],
        )
    for item, path_prefix in ((item, path_prefix) for item, path_prefix in items if item):
        metadata = {key: value for key, value in (item.get("metadata") or {}).items() if value is not None}
        type_meta = {"apiVersion": api_version.removeprefix("core/"), "kind": kind}
        obj = item | type_meta | {"metadata": {"name": resource.name} | metadata}
        item_unknown_paths = [
            path.removeprefix(path_prefix) for path in unknown_paths if path.startswith(path_prefix)
        ]
        yield Subjects(
            resource.provider.name.rpartition("@")[2],
            unknown_paths=item_unknown_paths,
            is_patch=is_patch,
            is_complete=False,
        ).add_objects([obj])


def _unwrap_proxy(value: Any, parent_path: str, unknown_paths: list[str]) -> Any:
    """Return `value`, which is at `parent_path`, as plain data with None for each unknown value.

    Append their paths to `unknown_paths`. An uncaught UnknownValueError would make the whole rule advisory.
    """

    def unwrap_child(key: Any, path: str) -> Any:
        try:
            return _unwrap_proxy(value[key], path, unknown_paths)
        except UnknownValueError:
            unknown_paths.append(path)
            return None

    if isinstance(value, Mapping):
        return {key: unwrap_child(key, f"{parent_path}.{key}".lstrip(".")) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [unwrap_child(index, f"{parent_path}[{index}]") for index in range(len(value))]
    return value
